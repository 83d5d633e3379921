//! What the commands that control a running proxy share: finding it, and `--json`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;

use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::output::{answer, print_json};
use super::{Failure, Outcome};
use crate::control::messages::{Confirmed, RunList};
use crate::net::{Service, Trust};
use crate::proxy::inspect::Secret;
use crate::server::api::RuntimeFolder;
use crate::server::api::client::{CallError, Client};
use crate::wire::RunId;
use crate::wire::text::printable;

pub const NO_BODY: Option<&()> = None;

#[derive(clap::Args)]
pub struct ControlArgs {
    /// The proxy's control socket, or the URL of its console [default: the sockets of your running execs]
    #[arg(long, global = true, value_name = "PATH|URL")]
    control: Option<PathBuf>,
    /// The file with the token for that URL [default: the token in $OUTGATE_TOKEN]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// A root certificate for that URL, beside the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub ca: Vec<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl ControlArgs {
    /// Whether `--control` names the proxy. Otherwise the user's `exec`s are meant.
    pub fn is_named(&self) -> bool {
        self.control.is_some()
    }

    /// Makes a request that only the proxy which `--control` names can take.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, Failure> {
        let unnamed = || Failure::usage("add --control PATH, the socket that `outgate serve` was given");
        Ok(self.named()?.ok_or_else(unnamed)?.call(method, path, body)?)
    }

    /// Reads `path` from the named proxy, or else from each running `exec`.
    pub fn gather<T: DeserializeOwned + Send>(&self, path: &str) -> Result<Vec<(Client, T)>, Failure> {
        if let Some(client) = self.named()? {
            let answer = client.call(Method::GET, path, NO_BODY)?;
            return Ok(vec![(client, answer)]);
        }
        let sockets = RuntimeFolder::of_user().sockets().map_err(Failure::no)?;
        // All at once, so that those which are slow to answer do not add up.
        Ok(thread::scope(|scope| {
            let asked: Vec<_> =
                sockets.into_iter().map(|socket| scope.spawn(|| ask_exec(socket, path))).collect();
            asked.into_iter().filter_map(|thread| thread.join().ok()?).collect()
        }))
    }

    /// The named proxy, or else the `exec` whose answer to `list` has the thing that `what` describes.
    pub fn find<T: DeserializeOwned + Send>(
        &self,
        what: impl Display,
        list: &str,
        has_it: impl Fn(&T) -> bool,
    ) -> Result<Client, Failure> {
        if let Some(client) = self.named()? {
            return Ok(client);
        }
        let mut found: Vec<_> = self.gather(list)?.into_iter().filter(|(_, list)| has_it(list)).collect();
        if found.len() > 1 {
            let sockets: Vec<_> = found.iter().map(|(client, _)| client.to_string()).collect();
            let sockets = sockets.join(" or ");
            return Err(Failure::usage(format_args!("several execs have {what}; add --control {sockets}")));
        }
        let missing =
            || Failure::no(format_args!("no running exec has {what}; {}", where_execs_are_sought()));
        found.pop().map(|(client, _)| client).ok_or_else(missing)
    }

    /// The named proxy, or else the `exec` of this run.
    pub fn of_run(&self, id: &RunId) -> Result<Client, Failure> {
        self.find(format_args!("the run {id}"), "/v1/runs", |list: &RunList| {
            list.runs.iter().any(|each| each.run == *id)
        })
    }

    /// Prints `value` as JSON, or else as `text` words it.
    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Outcome {
        if self.json {
            print_json(value)?;
        } else {
            writeln!(io::stdout(), "{}", text(value))?;
        }
        Ok(answer(true))
    }

    /// Prints a command's reply, and names the replicas that have not confirmed it.
    pub fn print_confirmed<T: Serialize>(
        &self,
        confirmed: &Confirmed<T>,
        text: impl FnOnce(&T) -> String,
    ) -> Outcome {
        warn_of_unconfirmed(confirmed);
        self.print(confirmed, |confirmed| text(&confirmed.reply))
    }

    fn named(&self) -> Result<Option<Client>, Failure> {
        let is_url = |text: &&str| text.starts_with("http://") || text.starts_with("https://");
        let Some(url) = self.control.as_deref().and_then(Path::to_str).filter(is_url) else {
            return Ok(self.control.clone().map(Client::Named));
        };
        let console = Service::new(url, Trust::load(&self.ca).map_err(Failure::usage)?)
            .map_err(|problem| Failure::usage(format_args!("--control: the URL {problem}")))?;
        if !console.is_private() {
            return Err(Failure::usage(
                "--control: the token would cross the network in the clear; use https://",
            ));
        }
        let (token, from) = match &self.token_file {
            Some(path) => (Secret::from_file(path), path.display().to_string()),
            None => (Secret::from_variable("OUTGATE_TOKEN"), "OUTGATE_TOKEN".into()),
        };
        let token = token
            .map_err(|why| Failure::usage(format_args!("no token for the console from {from}: {why}")))?;
        Ok(Some(Client::Remote(console, token.reveal().to_owned().into())))
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE, _) => {
                Self::usage(error)
            }
            _ => Self::no(error),
        }
    }
}

/// The id of a grant or a question, which goes into a route.
pub fn id(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_plain.then(|| text.to_ascii_lowercase()).ok_or("an id has only letters and digits, as `list` shows it")
}

/// Says where `exec`s are sought, for a command that has found nothing.
pub fn where_execs_are_sought() -> String {
    let folder = RuntimeFolder::of_user();
    format!("execs are sought in {}, and `outgate serve` needs --control PATH", folder.path().display())
}

/// One `exec` that does not answer must not hide the others.
fn ask_exec<T: DeserializeOwned>(socket: PathBuf, path: &str) -> Option<(Client, T)> {
    /// A command that keeps asking says each thing once.
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let client = Client::Found(socket);
    match client.call(Method::GET, path, NO_BODY) {
        Ok(answer) => return Some((client, answer)),
        Err(CallError::Ended) => {}
        Err(error) if WARNED.lock().insert(error.to_string()) => tracing::warn!("{error}"),
        Err(_) => {}
    }
    None
}

pub fn warn_of_unconfirmed<T>(confirmed: &Confirmed<T>) {
    for replica in &confirmed.unconfirmed {
        let replica = printable(replica);
        tracing::warn!("the replica {replica} has not confirmed this, and may refuse traffic until it has");
    }
}
