//! `outgate console`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use hyper::Method;

use super::control_args::{ControlArgs, NO_BODY};
use super::log::{announce_default_folder, signatures};
use super::{Failure, Outcome, policy_args};
use crate::config::console::ConsoleSettings;
use crate::config::{Overrides, Sources, values};
use crate::control::messages::{ConsoleLink, RunList};
use crate::server::ActivatedSockets;
use crate::server::console::{Listener, Logs};
use crate::store::Places;

#[derive(clap::Args)]
pub struct Args {
    /// A log file, a log folder, or a store's URL [default: exec's folder, $XDG_STATE_HOME/outgate]
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Where to listen [default: the policy's, or a free port on 127.0.0.1]
    #[arg(long, alias = "console", value_name = "ADDR", value_parser = values::listener)]
    listen: Option<SocketAddr>,
    /// A policy file, for the TLS and the tokens under its `console`
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check signatures against this public key, as `log verify` does
    #[arg(long, value_name = "PUBLIC")]
    key: Vec<PathBuf>,
    /// Serve nothing, and print a new login link for the console of a running `serve` or `exec`
    #[arg(long, conflicts_with_all = ["sources", "listen", "config", "key"])]
    link: bool,
    #[command(flatten)]
    control: ControlArgs,
}

pub fn run(Args { mut sources, listen, config, key, link, control }: Args) -> Outcome {
    if link {
        return print_link(&control);
    }
    if sources.is_empty() {
        sources.push(announce_default_folder()?);
    }
    let overrides = Overrides { console: listen, ..Overrides::default() };
    let written = policy_args::load(&Sources { config, overrides, ..Sources::default() })?.console;
    let settings = written.unwrap_or(ConsoleSettings {
        listen: ([127, 0, 0, 1], 0).into(),
        tls: None,
        tokens: Vec::new(),
    });
    let logs = Logs::of(Places::parse(&sources)?)?;
    let signatures = signatures(&key)?;
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Failure::no(format_args!("cannot start: {error}")))?;
    runtime.block_on(async {
        let listener = Listener::bind(&settings, &ActivatedSockets::default()).map_err(Failure::usage)?;
        let console = listener.showing(logs, signatures);
        tracing::info!("console on {}", console.link());
        console.serve_alone().await;
        Ok(ExitCode::SUCCESS)
    })
}

fn print_link(control: &ControlArgs) -> Outcome {
    let mut outcome = Err(Failure::no("no exec is running, and `outgate serve` needs --control PATH"));
    for (proxy, _) in control.gather::<RunList>("/v1/runs")? {
        match proxy.call::<ConsoleLink>(Method::POST, "/v1/console-link", NO_BODY) {
            Ok(link) => outcome = control.print(&link, |link| link.url.clone()),
            Err(error) => outcome = outcome.or(Err(error.into())),
        }
    }
    outcome
}
