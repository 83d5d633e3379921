//! `outgate serve`.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};

use super::output::answer;
use super::policy_args::{self, PolicyArgs};
use super::{Failure, Outcome, diagnostics};
use crate::audit::{self, Why};
use crate::config::{Config, Overrides, Sources, values};
use crate::server::{Launch, Listening, Server};
use crate::wire::{Host, RunId};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. May be repeated [default: 127.0.0.1:8888]
    #[arg(long, value_name = "ADDR", value_parser = values::listener)]
    listen: Vec<SocketAddr>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDR", value_parser = values::listener)]
    metrics: Option<SocketAddr>,
    /// Serve the control API on this Unix socket
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// The id of the process's own run
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Log to DIR/RUN.jsonl in place of standard output, and keep runs across restarts
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Sign the log with this key, from `outgate keygen`
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
}

struct Signals {
    reload: Signal,
    terminate: Signal,
    interrupt: Signal,
}

pub fn run(Args { listen, metrics, control, run, log_dir, key, policy }: Args) -> Outcome {
    let overrides = Overrides { listen, metrics, control, log_dir, key, report: false };
    let sources = Sources { overrides, ..policy.sources()? };
    let config = policy_args::load(&sources)?;
    let _flushes_on_drop = diagnostics::print_in_background();
    raise_descriptor_limit();
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Failure::no(format_args!("cannot start: {error}")))?;
    let outcome = runtime.block_on(serve(config, &sources, run));
    // A write to a stalled standard output may never return.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config, sources: &Sources, run: Option<RunId>) -> Outcome {
    let mut signals =
        Signals::listen().map_err(|error| Failure::no(format_args!("cannot handle signals: {error}")))?;
    print_warnings(&config);
    let (control, example) = (config.control.clone(), example_host(&config));
    let server = Server::start(Launch { config, run, labels: Default::default(), sealed: None })
        .await
        .map_err(Failure::usage)?;

    print_listeners(&server.listening());
    if let Some(address) = server.metrics_address() {
        info!("metrics on {address}");
    }
    if let Some(path) = control {
        info!("control on {}", path.display());
    }
    if io::stderr().is_terminal() {
        print_first_steps(&server, &example);
    }
    info!("ready");

    while signals.next_is_reload().await {
        reload(&server, sources).await;
    }
    info!("draining; signal again to stop at once");
    let stopped =
        server.stop_unless_hurried(Why::Shutdown, async { while signals.next_is_reload().await {} }).await;
    Ok(answer(stopped.inspect_err(|error| error!("the log has no end: {error}")).is_ok()))
}

async fn reload(server: &Server, sources: &Sources) {
    let before = server.listening();
    match server.reload(sources).await {
        Ok(setup) => {
            print_warnings(&setup.config);
            let mut added = server.listening();
            added.retain(|listening| !before.contains(listening));
            print_listeners(&added);
            info!("reloaded: policy {} is in force", setup.in_force.name);
        }
        Err(error) => error!("the reload failed, so the old policy stays in force:\n{error}"),
    }
}

impl Signals {
    fn listen() -> io::Result<Self> {
        // With a handler, passing the limit on a file's size is a failed write, not the end of the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            reload: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for a signal. False if it asks to stop.
    async fn next_is_reload(&mut self) -> bool {
        tokio::select! {
            biased;
            _ = self.terminate.recv() => false,
            _ = self.interrupt.recv() => false,
            _ = self.reload.recv() => true,
        }
    }
}

/// The usual soft limit of 1,024 is there for `select`, which nothing here uses.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _then_fewer_connections_fit = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn print_warnings(config: &Config) {
    for warning in config.lint(audit::now()) {
        warn!("{warning}");
    }
    if config.tls.ca.is_none() && config.policy.environments.iter().any(|each| !each.inspect.is_empty()) {
        warn!(
            "the inspection CA lives in memory, so clients must fetch /ca.pem after each start; set tls.ca to keep it"
        );
    }
}

fn print_listeners(listeners: &[Listening]) {
    for Listening { address, environment } in listeners {
        match environment {
            Some(environment) => info!("listening on {address} for {environment}"),
            None => info!("listening on {address}"),
        }
    }
}

fn print_first_steps(server: &Server, host: &str) {
    match server.log_path() {
        Some(path) => info!("logging to {}", path.display()),
        None => info!("logging to standard output"),
    }
    if let Some(address) = server.listening().first().map(Listening::local_address) {
        info!("try: curl -I --proxy http://{address} https://{host}/");
    }
}

/// A name that the policy allows, if it spells one out.
fn example_host(config: &Config) -> String {
    let rules = config.policy.environments.iter().flat_map(|environment| environment.allow.rules());
    let mut names = rules
        .filter(|rule| rule.ports.is_none())
        .filter_map(|rule| rule.pattern.to_string().parse::<Host>().ok());
    names.next().map_or("example.com".to_owned(), |host| host.to_string())
}
