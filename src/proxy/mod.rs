//! The path of a request.
//!
//! ```text
//! conversation  reads each head, and hands it to
//!   tunnel      for CONNECT, or
//!   forward     for any other method; both go through
//!     visit     admit -> permit -> dial -> open (the decision), or refuse
//! ```
//!
//! Each client connection has a [`line`], through which the `sweep` sees it and can cut it.

mod attempt;
mod body;
mod conversation;
mod counters;
mod exchange;
mod first_bytes;
mod flow;
mod forward;
mod head;
mod held;
pub mod inspect;
mod line;
mod proof;
mod reply;
mod setup;
mod standing;
mod sweep;
mod tunnel;
mod visit;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::net::TcpStream;

pub use counters::Counters;
pub use line::Owner;
pub use proof::{PROOF_HOST, Proof};
pub use setup::{Setup, SetupError};
pub use sweep::Pressure;

use crate::audit::{Chain, Journal};
use crate::policy::Local;
use crate::runs::{Clients, Runs};
use crate::wire::RunId;

/// What every connection shares.
pub struct Proxy {
    pub journal: Arc<Journal>,
    pub process: Process,
    pub runs: Runs,
    pub clients: Clients,
    pub counters: Counters,
    setup: ArcSwap<Setup>,
    local: ArcSwap<Local>,
    /// Goes up after each change that could refuse what was allowed before it.
    epoch: AtomicU64,
    lines: line::Lines,
    /// How many connections the limit on open files leaves room for.
    capacity: AtomicUsize,
}

/// The process's own run.
pub struct Process {
    pub id: RunId,
    pub chain: Arc<Chain>,
    pub sealed: Option<Seal>,
}

/// Under `exec`, every client is the one sandbox.
pub struct Seal {
    pub environment: String,
    pub expires: Option<Timestamp>,
    pub proof: Proof,
}

impl Proxy {
    pub fn new(
        setup: Arc<Setup>,
        journal: Arc<Journal>,
        process: Process,
        runs: Runs,
        clients: Clients,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal,
            process,
            runs,
            clients,
            counters: Counters::default(),
            setup: ArcSwap::new(setup),
            local: ArcSwap::default(),
            epoch: AtomicU64::new(0),
            lines: line::Lines::default(),
            capacity: AtomicUsize::new(usize::MAX),
        })
    }

    /// Serves a connection in a task of its own, so that a panic ends no other.
    pub fn accept(self: &Arc<Self>, stream: TcpStream, client: SocketAddr, listener: Arc<Owner>) {
        let client = SocketAddr::new(client.ip().to_canonical(), client.port());
        if let Some(visit) = visit::Visit::begin(self, client, listener) {
            tokio::spawn(conversation::serve(visit, stream));
        }
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setup.load_full()
    }

    pub fn replace_setup(&self, setup: Arc<Setup>) {
        self.setup.store(setup);
        self.reconsider();
    }

    pub fn local(&self) -> Arc<Local> {
        self.local.load_full()
    }

    pub fn replace_local(&self, local: Local) {
        self.local.store(Arc::new(local));
        self.reconsider();
    }

    /// Has the next sweep judge every open connection again. Call it after the change, not before.
    pub fn reconsider(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    pub fn connections(&self) -> usize {
        self.lines.len()
    }

    pub fn set_capacity(&self, connections: usize) {
        self.capacity.store(connections, Ordering::Relaxed);
    }

    /// Read it before the setup, so that a judgement never seems newer than it is.
    fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }
}
