//! Giving an answer, and putting questions and answers into words.

use std::path::Path;

use hyper::Method;

use crate::cli::control_args::NO_BODY;
use crate::cli::{Failure, grant};
use crate::config::append;
use crate::control::messages::{Allow, Answered, Confirmed, QuestionState};
use crate::server::api::client::Client;
use crate::state::Hints;
use crate::wire::Target;
use crate::wire::text::printable;

pub fn allow(
    proxy: &Client,
    id: &str,
    how: &Allow,
    list: Option<&Path>,
) -> Result<Confirmed<Answered>, Failure> {
    if let Some(list) = list {
        if how.downloads_only {
            return Err(Failure::usage(
                "--save would open the host for every request; add its preset to the policy",
            ));
        }
        check_list(list)?;
    }
    let answered: Confirmed<Answered> =
        proxy.call(Method::POST, &format!("/v1/questions/{id}/allow"), Some(how))?;
    if let Some(list) = list {
        let target = Target { host: answered.reply.host.clone(), port: answered.reply.port };
        append::add(list, vec![(target, Some("allowed when asked".into()))]).map_err(|error| {
            Failure::no(format_args!("it is allowed, but was not added to {list:?}: {error}"))
        })?;
    }
    Ok(answered)
}

pub fn deny(proxy: &Client, id: &str) -> Result<Confirmed<Answered>, Failure> {
    Ok(proxy.call(Method::POST, &format!("/v1/questions/{id}/deny"), NO_BODY)?)
}

pub fn check_list(list: &Path) -> Result<(), Failure> {
    let checked = match list.extension().is_some_and(|ending| ending == "yaml" || ending == "yml") {
        true => Err("it is a policy; name a list file, such as one under its `allowlists`".to_owned()),
        false => append::prepare(list).map_err(|error| error.to_string()),
    };
    checked.map_err(|problem| Failure::usage(format_args!("--save {list:?}: {problem}")))
}

pub fn target(question: &QuestionState) -> String {
    format!("{}:{}", question.host, question.port)
}

pub fn hints(question: &QuestionState) -> Vec<String> {
    let Hints { presets, uploads, looks_like, downloads_only } = &question.hints;
    let notes = [
        looks_like.as_ref().map(|name| format!("looks like {name}, which is allowed, and is not it")),
        uploads.clone(),
        (!presets.is_empty()).then(|| format!("in the preset {}", presets.join(", "))),
        downloads_only.then(|| "can be opened for downloads only".into()),
    ];
    notes.into_iter().flatten().map(|note| printable(&note).into_owned()).collect()
}

pub fn outcome(Answered { run, host, port, grant, .. }: &Answered, once: bool) -> String {
    let reach =
        if grant.as_ref().is_some_and(|grant| grant.downloads_only) { "download from" } else { "reach" };
    match grant {
        None => format!("{host}:{port} is refused to {run} until the run ends"),
        Some(_) if once => format!("{run} may {reach} {host}:{port} once"),
        Some(grant) => {
            format!("grant {}: {run} may {reach} {host}:{port} until {}", grant.id, grant::end(grant))
        }
    }
}
