//! One sealed, proven and recorded run.
//!
//! ```text
//! outgate               the host's namespaces: the proxy, the log, every secret
//!  └─ warden            the sandbox's network namespace only: opens the listener, runs the proofs
//!      └─ init          process 1 of the sandbox (with --image, Podman's container stands here)
//!          └─ COMMAND
//! ```
//!
//! The command cannot see the warden, which alone is given the proof's credentials.

mod channel;
mod container;
mod error;
mod files;
pub mod learn;
mod process;
mod secrets;
mod signals;
mod supervise;
mod sys;
mod trust;
mod variables;
pub mod warden;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::TcpListener;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde::Serialize;

pub use container::{ContainerOptions, Findings, Mount};
pub use error::Error;
pub use process::ProcessOptions;

use super::UNAVAILABLE;
use super::probe::Check;
use crate::audit::{Totals, Why};
use crate::config::Config;
use crate::server::{Launch, Sealed, Server};
use crate::wire::RunId;
use error::Context;
use files::{Guards, Watch};
use signals::Signals;
use supervise::Supervisor;
use variables::Variables;
use warden::Warden;

/// The exit status when `--ttl` ran out, as with timeout(1).
pub const EXPIRED: u8 = 124;
/// The exit statuses for a program that cannot be run, and for one that is missing, as in a shell.
const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// One sandbox's traffic does not need a thread for each core, and each one adds to the start-up time.
const PROXY_THREADS: usize = 2;

pub struct Job {
    /// Its log settings name a folder.
    pub config: Config,
    pub environment: String,
    pub run: RunId,
    pub labels: BTreeMap<String, String>,
    /// The program and its arguments. Never empty.
    pub command: Vec<OsString>,
    pub isolation: Isolation,
    pub pass_env: Vec<String>,
    pub hide: Vec<PathBuf>,
    pub learn: Option<PathBuf>,
    pub ttl: Option<Duration>,
    pub reprove: Option<Duration>,
}

pub enum Isolation {
    Process(ProcessOptions),
    Container(ContainerOptions),
}

/// How a run went.
#[derive(Serialize)]
pub struct Finished {
    pub run: RunId,
    pub status: u8,
    pub why: Why,
    pub log: Option<PathBuf>,
    pub totals: Totals,
    /// How many proofs held.
    pub proofs: usize,
    /// What stopped the sandbox from starting or holding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    pub not_enforced: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<Findings>,
    /// The key press that ended the command. See [`Finished::pass_on_key_press`].
    #[serde(skip)]
    key_press: Option<Signal>,
}

/// A place for the command, with no way out but the warden's listener.
trait Sandbox {
    /// Completes the sandbox. The command does not run yet.
    fn furnish(&mut self, trust_bundle: Option<String>) -> Result<Furnished, Error>;
    fn start(&mut self) -> Result<(), Error>;
    /// Becomes readable when [`Sandbox::advance`] has something to do.
    fn events(&self) -> Option<BorrowedFd<'_>>;
    /// Deals with what has happened, without waiting. Once it gives an exit, no process is left.
    fn advance(&mut self) -> Result<Option<Exit>, Error>;
    /// Passes on a signal that outgate received.
    fn signal(&mut self, signal: Signal);
    /// Ends every process, and returns when they are gone.
    fn kill(&mut self);
    /// Searches what the command left behind.
    fn search(&self) -> Option<Findings> {
        None
    }
}

/// A sandbox whose network is ready.
struct Prepared {
    sandbox: Box<dyn Sandbox>,
    warden: Warden,
    listener: TcpListener,
    watch: Watch,
}

struct Furnished {
    /// What was set up, for the log. It names variables, and never holds their values.
    description: serde_json::Value,
    not_enforced: Vec<String>,
    /// Checks on powers that a process can lose and never regain, so that the first proof settles them.
    checks: Vec<Check>,
}

#[derive(Clone, Copy)]
struct Exit {
    status: u8,
    key_press: Option<Signal>,
}

/// Runs the job to its end. An error means that the command did not run, or that the log is incomplete.
pub fn run(job: Job) -> Result<Finished, Error> {
    let signals = Signals::catch().context("signals cannot be caught")?;
    let guards = Guards::gather(&job)?;
    let trust = trust::Bundle::needed_by(&job);
    let variables = Variables::passed_by(&job)?;
    let Prepared { sandbox, warden, listener, watch } = match &job.isolation {
        Isolation::Process(options) => process::prepare(&job, options, &guards, variables, trust.is_some())?,
        Isolation::Container(options) => {
            container::prepare(&job, options, &guards, variables, trust.is_some())?
        }
    };

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(PROXY_THREADS).enable_all().build();
    let runtime = runtime.context("the proxy's threads cannot be started")?;
    let expires = job.ttl.and_then(|ttl| jiff::Timestamp::now().checked_add(ttl).ok());
    let sealed = Some(Sealed { listener, environment: job.environment, expires });
    let launch = Launch { config: job.config, run: Some(job.run), labels: job.labels, sealed };
    let server = runtime.block_on(Server::start(launch)).context("the proxy cannot start")?;

    let supervisor = Supervisor { runtime: &runtime, server, sandbox, warden, watch, signals, proofs: 0 };
    let finished = supervisor.run(trust, job.ttl, job.reprove);
    // A credential command or a look-up may still be under way, and nothing waits for its answer.
    runtime.shutdown_background();
    finished
}

impl Finished {
    /// While the command holds the terminal, Ctrl-C reaches it alone. If that ended it, the script or
    /// pipeline that outgate is part of must get the signal too, as it would without outgate.
    pub fn pass_on_key_press(&self) {
        if let Some(signal) = self.key_press {
            signals::die_with_group(signal);
        }
    }
}

/// How a shell reports a process that `signal` ended.
fn killed_by(signal: i32) -> u8 {
    128u8.saturating_add(u8::try_from(signal).unwrap_or(u8::MAX))
}
