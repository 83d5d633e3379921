//! `outgate run join`: a pod's init container gets the pod's run, and proves its boundary.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use hyper::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::control_args::ControlArgs;
use super::output::answer;
use super::probe::Checks;
use super::{Failure, Outcome};
use crate::config::{text, values};
use crate::control::messages::{Join, Joined};
use crate::net::trust_folder::{self, JAVA_OPTIONS};
use crate::net::{Service, Trust};
use crate::sandbox::client_variables;
use crate::server::api::client::{CallError, Client};
use crate::store::{Token, TokenHash};

const TOKEN_FILE: &str = "/var/run/secrets/outgate/token";
const DEFAULT_PORT: u16 = 8888;
const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(
    after_help = "--token-file is the pod's projected service-account token [default: /var/run/secrets/outgate/token]."
)]
pub struct Args {
    /// outgate's join listener, such as http://10.96.0.88:8889
    #[arg(long, value_name = "URL")]
    url: String,
    /// A folder that the job shares. It gets `env`, for a shell to source, and `proxy-url`
    #[arg(long, value_name = "DIR", default_value = "/run/outgate")]
    out: PathBuf,
    /// How long outgate may be out of reach, and how long the network may take to enforce its policy
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    wait: Duration,
    #[command(flatten)]
    checks: Checks,
}

pub fn run(Args { url, out, wait, checks }: Args, control: &ControlArgs) -> Outcome {
    let service = Service::new(&url, Trust::load(&control.ca).map_err(Failure::usage)?)
        .map_err(|problem| Failure::usage(format_args!("--url {problem}")))?;
    let path = control.token_file.as_deref().unwrap_or(Path::new(TOKEN_FILE));
    let identity = text::read_utf8(path).map_err(|error| {
        Failure::usage(format_args!(
            "cannot read {}: {error}; mount a projected service-account token there",
            path.display()
        ))
    })?;
    let host = service.host().clone();
    let outgate = Client::Remote(service, identity.trim().to_owned().into());
    let unwritable = |error| {
        Failure::usage(format_args!("cannot write to {}: {error}; mount an emptyDir there", out.display()))
    };

    let token = own_token(&out).map_err(unwritable)?;
    let join = || {
        call::<Joined>(
            &outgate,
            "/v1/join",
            &Join { token_sha256: TokenHash::of(&token), proves_anew: true },
            wait,
        )
    };
    let mut joined = join()?;
    if joined.node.is_empty() {
        // The kubelet may not have reported the pod's status yet.
        sleep(PAUSE);
        joined = join()?;
    }
    let address =
        joined.advertise.clone().unwrap_or_else(|| format!("{host}:{}", joined.port.unwrap_or(DEFAULT_PORT)));
    let proxy_url = format!("http://{}:{token}@{address}", joined.run);

    let probe = checks.through(proxy_url.parse().map_err(Failure::usage)?);
    let deadline = Instant::now() + wait;
    let mut report = probe.run_in_pod(&joined.node);
    while !report.held && Instant::now() < deadline {
        sleep(PAUSE);
        report = probe.run_in_pod(&joined.node);
    }
    let Joined { run, env, expires, .. } = &joined;
    let summary =
        json!({"run": run, "env": env, "expires": expires, "held": report.held, "checks": report.checks});
    control.print(&summary, |_| format!("run: {run}\nenv: {env}\n{}", report.to_string().trim_end()))?;
    call::<()>(&outgate, "/v1/proof", &report, wait)?;
    if report.held {
        hand_over(&out, &joined, &proxy_url).map_err(unwritable)?;
    }
    Ok(answer(report.held))
}

/// It is kept before it is used, so that an init container that starts again has the same one.
fn own_token(folder: &Path) -> io::Result<String> {
    let path = folder.join("token");
    if fs::metadata(&path).is_ok_and(|kept| kept.len() > 0) {
        return fs::read_to_string(&path);
    }
    let token = Token::generate().reveal().to_owned();
    fs::create_dir_all(folder)?;
    fs::write(&path, &token).map(|()| token)
}

/// Calls a route of the join listener. It may try again, since both routes are safe to repeat.
fn call<T: DeserializeOwned>(
    outgate: &Client,
    path: &str,
    body: &impl Serialize,
    wait: Duration,
) -> Result<T, Failure> {
    let deadline = Instant::now() + wait;
    loop {
        match outgate.call(Method::POST, path, Some(body)) {
            Err(
                CallError::Remote(..)
                | CallError::Refused(StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS, _),
            ) if Instant::now() < deadline => sleep(PAUSE),
            outcome => return Ok(outcome?),
        }
    }
}

/// `env` comes last, so a job that finds it finds everything.
fn hand_over(folder: &Path, joined: &Joined, proxy_url: &str) -> io::Result<()> {
    let mut variables = client_variables::for_proxy(proxy_url, "localhost,127.0.0.1,::1", &joined.run);
    if let Some(ca) = &joined.ca {
        variables.extend(trust_folder::write(&std::path::absolute(folder)?, Some(ca), joined.roots.clone())?);
    }
    fs::write(folder.join("proxy-url"), format!("{proxy_url}\n"))?;
    let mut env = File::create(folder.join("env"))?;
    variables.iter().try_for_each(|(name, value)| {
        // The job may have options of its own for Java.
        let kept = if name == JAVA_OPTIONS { format!(r#""${{{name}:+${name} }}""#) } else { String::new() };
        writeln!(env, "export {name}={kept}'{}'", value.replace('\'', r"'\''"))
    })
}
