//! `outgate serve`.

use std::io::{self, IsTerminal};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};

use super::output::answer;
use super::policy_args::{PolicyArgs, warn_of_ignored_proxy};
use super::{Failure, Outcome, diagnostics};
use crate::audit::{Actor, Why};
use crate::config::{self, Config, Overrides, values};
use crate::control::Services;
use crate::net;
use crate::server::{self, ActivatedSockets, PolicyFiles, Server, Service};
use crate::wire::{Host, RunId};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. May be repeated [default: 127.0.0.1:8888]
    #[arg(long, value_name = "ADDR", value_parser = values::listener)]
    listen: Vec<SocketAddr>,
    /// Also serve clients that know of no proxy: answer their DNS with this address, and listen on its ports 80 and 443
    #[arg(long, value_name = "IP", value_parser = values::own_address)]
    transparent: Option<IpAddr>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDR", value_parser = values::listener)]
    metrics: Option<SocketAddr>,
    /// Serve the control API on this Unix socket
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Serve the console here, such as 127.0.0.1:8890
    #[arg(long, value_name = "ADDR", value_parser = values::listener)]
    console: Option<SocketAddr>,
    /// The id of the process's own run
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Log to DIR/RUN.jsonl in place of standard output, and keep runs across restarts
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Be a replica of the fleet that shares this PostgreSQL, such as postgres://outgate@db/outgate
    #[arg(long, value_name = "URL", conflicts_with = "log_dir")]
    store: Option<String>,
    /// Sign the log with this key, from `outgate keygen`
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Keep the roots that sandboxes must trust in this folder, for them to mount at the same path
    #[arg(long, value_name = "DIR")]
    trust_dir: Option<PathBuf>,
    /// Reload whenever the policy file or a list changes
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

struct Signals {
    reload: Signal,
    terminate: Signal,
    interrupt: Signal,
}

pub fn run(
    Args {
        listen,
        transparent,
        metrics,
        control,
        console,
        run,
        log_dir,
        store,
        key,
        trust_dir,
        watch,
        policy,
    }: Args,
) -> Outcome {
    let activated = ActivatedSockets::take().map_err(Failure::usage)?;
    let cannot_start = |error| Failure::no(format_args!("cannot start: {error}"));
    let runtime = crate::server::start_runtime(None).map_err(cannot_start)?;
    // SIGHUP would end the process until it has a handler, and a large policy takes a while to load.
    let hangup = runtime.block_on(async { signal(SignalKind::hangup()) }).map_err(cannot_start)?;

    let mut sources = policy.sources(None)?;
    sources.overrides = Overrides {
        listen,
        transparent,
        metrics,
        control,
        console,
        log_dir,
        store,
        key,
        hands_over_ca: trust_dir.is_some(),
        ..sources.overrides
    };
    sources.search_with(super::registries::quietly);
    let _diagnostics = diagnostics::print_in_background();
    let (config, versions) = config::load_with_versions(&sources);
    let mut config = config.map_err(Failure::usage)?;
    activated.fill_in(&mut config, &mut sources.overrides).map_err(Failure::usage)?;
    let service =
        Service { config, run, files: PolicyFiles::new(sources, versions), watch, trust_dir, activated };

    crate::control::descriptors::raise_limit();
    let outcome = runtime.block_on(serve(service, hangup));
    // A write to a stalled standard output may never return.
    runtime.shutdown_background();
    outcome
}

async fn serve(service: Service, hangup: Signal) -> Outcome {
    let mut signals = Signals::listen(hangup)
        .map_err(|error| Failure::no(format_args!("cannot handle signals: {error}")))?;
    let config = &service.config;
    server::warnings(config).iter().for_each(|warning| warn!("{warning}"));
    config.notes.iter().for_each(|note| info!("{note}"));
    warn_of_ignored_proxy(config);
    refuse_own_parent(config)?;
    let control = config.control.clone();
    let store = config.store.clone();
    let example = example_host(config);
    let (server, reloader) = service.start().await.map_err(Failure::usage)?;

    server.controller.listeners().iter().for_each(|listener| info!("{listener}"));
    let Services { metrics, join, .. } = server.controller.services();
    if let Some(address) = metrics {
        info!("metrics on {address}");
    }
    if let Some(address) = join {
        info!("pods join on {address}");
    }
    if let Some((fleet, store)) = server.controller.fleet.as_ref().zip(store) {
        info!("replica {} of {store}", fleet.replica.name());
    }
    if let Some(path) = control {
        info!("control on {}", path.display());
    }
    if let Some(link) = &server.console_link {
        info!("console on {link}");
    }
    if io::stderr().is_terminal() {
        print_first_steps(&server, &example);
    }
    info!("ready");

    while signals.next_is_reload().await {
        tokio::spawn(reloader.clone().reload(Actor::outgate()));
    }
    info!("draining; signal again to stop at once");
    let second_signal = async { while signals.next_is_reload().await {} };
    let deadline =
        tokio::time::timeout(server.controller.proxy.snapshot().config.timeouts.drain, second_signal);
    let stopped = server.drain_and_stop(Why::Shutdown, deadline).await;
    Ok(answer(stopped.inspect_err(|error| error!("the log has no end: {error}")).is_ok()))
}

impl Signals {
    fn listen(reload: Signal) -> io::Result<Self> {
        // With a handler, passing the limit on a file's size is a failed write, not the end of the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            reload,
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

/// It happens with `--parent env` in a shell whose variables are meant for outgate's clients.
fn refuse_own_parent(config: &Config) -> Result<(), Failure> {
    let Some(parent) = &config.policy.parent else { return Ok(()) };
    let address = match &parent.url.address.host {
        Host::Address(address) => *address,
        Host::Name(name) if name.as_str() == "localhost" => Ipv4Addr::LOCALHOST.into(),
        Host::Name(_) => return Ok(()),
    };
    if config.local(net::own_addresses()).listens_on(address, parent.url.address.port) {
        let url = &parent.url;
        return Err(Failure::usage(format_args!(
            "the parent proxy {url} is where outgate itself would listen; change one of them"
        )));
    }
    Ok(())
}

fn print_first_steps(server: &Server, host: &str) {
    match server.log_path() {
        Some(path) => info!("logging to {}", path.display()),
        None if server.controller.fleet.is_some() => info!("logging to the store"),
        None => info!("logging to standard output"),
    }
    if let Some(address) = server.controller.listeners().first().map(|listener| listener.local_address()) {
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
