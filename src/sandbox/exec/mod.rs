//! One confined, proven and recorded run.
//!
//! ```text
//! outgate               the host's namespaces: the proxy, the log, every secret
//!  └─ netns helper      the sandbox's network namespace only: opens the sockets, runs the proofs
//!      └─ init          process 1 of the sandbox (with --image, Podman's container stands here)
//!          └─ COMMAND
//! ```
//!
//! The command cannot see the helper, which alone is given the proof's credentials.

mod channel;
mod container;
mod error;
mod files;
pub mod git_config;
pub mod held;
mod homes;
mod job;
mod netns_helper;
mod network;
mod own_program;
mod panics;
mod process;
mod sandbox;
mod search;
pub mod settings;
mod signals;
mod supervise;
mod sys;
mod terminal;
mod trust;
mod variables;

pub use error::Error;
pub use files::run_remover;
pub use homes::ProjectHome;
pub use job::{ContainerOptions, Home, Isolation, Job, Mount, ProcessOptions};
pub use network::{NetworkOptions, Publish};
pub use sandbox::NOT_FOUND;
pub use supervise::{Finished, HeldChange};

use std::io::Write;

use crate::config::ledger::Ledger;
use crate::server::{PolicyFiles, SingleRun};
use error::Context;
use files::Guards;
use held::Shield;
use network::Network;
use network::sockets::Role;
use sandbox::Prepared;
use signals::Signals;
use supervise::Supervisor;
use variables::Variables;

/// One sandbox's traffic does not need a thread for each core, and each one adds to the start-up time.
const PROXY_THREADS: usize = 2;

/// Runs the job to its end. An error means that the command did not run, or that the log is incomplete.
pub fn run(job: Job) -> Result<Finished, Error> {
    panics::contain(|| run_job(job))
}

fn run_job(job: Job) -> Result<Finished, Error> {
    let signals = Signals::catch_to_pass_on().context("signals cannot be caught")?;
    let mut guards = Guards::gather(&job)?;
    let mut trust = trust::Bundle::of(&job);
    trust.take_over(&mut guards.settings, process::OWN_FOLDER);
    let variables = Variables::passed_by(&job, trust.is_for_all)?;
    let environment = job.config.environment(Some(&job.environment)).context("the policy cannot be used")?;
    let network = Network::new(&job, environment)?;
    let mut shield = Shield::new(&job.ledger, job.run.as_str()).context("changes could not be held")?;
    let Prepared { sandbox, helper, mut sockets, watch } = match &job.isolation {
        Isolation::Process(options) => {
            process::prepare(&job, options, &guards, &mut shield, variables, &network.wanted)?
        }
        Isolation::Container(options) => {
            container::prepare(&job, options, &guards, &mut shield, variables, &network.wanted)?
        }
    };

    let runtime =
        crate::server::start_runtime(Some(PROXY_THREADS)).context("the proxy's threads cannot be started")?;
    let expires = job.ttl.and_then(|ttl| jiff::Timestamp::now().checked_add(ttl).ok());
    let Job { config, sources, control, run, labels, environment, .. } = job;
    // Only a reload starts to watch the files, since a user may have few watches and many runs.
    let files = PolicyFiles::new(sources, Vec::new());
    let listener =
        sockets.take(Role::Proxy).ok_or(Error::Unavailable("the listener was lost".into()))?.into();
    // The limit is raised only now that the sandbox exists, so that the sandbox keeps the user's own.
    crate::control::descriptors::raise_limit();
    let single_run = SingleRun { config, files, control, run, labels, environment, expires, listener };
    let server = runtime.block_on(single_run.start()).context("the proxy cannot start")?;
    if let Some(link) = &server.console_link {
        tracing::info!("console on {link}");
    }
    let services = runtime.block_on(network.start(sockets, &server)).context("the network cannot start")?;

    let supervisor = Supervisor {
        runtime: &runtime,
        server,
        services,
        sandbox,
        shield,
        helper,
        watch,
        signals,
        proofs: 0,
    };
    let finished = supervisor.run(trust, job.ttl, job.reprove);
    // A credential command or a look-up may still be under way, and nothing waits for its answer.
    runtime.shutdown_background();
    finished
}

/// Makes harmless what killed runs have left, and tells the user. This is said even under `--quiet`.
pub fn settle_abandoned(ledger: &Ledger) {
    for (run, settled) in held::settle_abandoned(ledger) {
        let message = match settled {
            Ok(settled) if settled.held.is_empty() => continue,
            Ok(_) => format!(
                "run {run} was killed, and what it left that could run is now held; see `outgate review {run}`"
            ),
            Err(error) => format!("error: run {run} left something that may still run by itself: {error}"),
        };
        // Standard error may be closed.
        let _ = writeln!(std::io::stderr(), "outgate: {message}");
    }
}

/// The `main` of the helper process. `channel` is an inherited descriptor.
pub fn run_netns_helper(channel: std::os::fd::RawFd) -> std::process::ExitCode {
    netns_helper::main(channel, process::init::main)
}
