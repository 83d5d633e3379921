//! What every connection shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use jiff::Timestamp;

use super::PolicySnapshot;
use super::conn::{ConnectionHandle, Owner, Registry};
use super::counters::Counters;
use crate::audit::Journal;
use crate::policy::{Environment, Local};
use crate::state::{Account, Clients, Identity, Run, Runs};
use crate::wire::Reason;

pub struct Proxy {
    pub journal: Arc<Journal>,
    /// The process's own run, which records whatever belongs to no other.
    pub process: Arc<Run>,
    pub runs: Runs,
    pub clients: Clients,
    pub counters: Counters,
    pub(super) connections: Registry,
    pub(super) snapshot: ArcSwap<PolicySnapshot>,
    pub(super) local: ArcSwap<Local>,
    /// Goes up after each change that could refuse what was allowed before it.
    epoch: AtomicU64,
    /// How many connections the limit on open files leaves room for.
    capacity: AtomicUsize,
}

impl Proxy {
    pub fn new(
        snapshot: Arc<PolicySnapshot>,
        journal: Arc<Journal>,
        process: Arc<Run>,
        runs: Runs,
        clients: Clients,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal,
            process,
            runs,
            clients,
            counters: Counters::default(),
            connections: Registry::default(),
            snapshot: ArcSwap::new(snapshot),
            local: ArcSwap::default(),
            epoch: AtomicU64::new(0),
            capacity: AtomicUsize::new(usize::MAX),
        })
    }

    pub fn snapshot(&self) -> Arc<PolicySnapshot> {
        self.snapshot.load_full()
    }

    pub fn replace_snapshot(&self, snapshot: Arc<PolicySnapshot>) {
        self.snapshot.store(snapshot);
        self.revalidate();
    }

    pub fn local(&self) -> Arc<Local> {
        self.local.load_full()
    }

    pub fn replace_local(&self, local: Local) {
        self.local.store(Arc::new(local));
        self.revalidate();
    }

    /// Has the next sweep judge every open connection again. Call it after the change, not before.
    pub fn revalidate(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    pub fn connections(&self) -> usize {
        self.connections.count()
    }

    pub fn set_capacity(&self, connections: usize) {
        self.capacity.store(connections, Ordering::Relaxed);
    }

    pub(super) fn is_full(&self) -> bool {
        self.connections() >= self.capacity.load(Ordering::Relaxed)
    }

    /// Read it before the snapshot, so that a judgement never seems newer than it is.
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub(super) fn environment_of<'a>(
        &self,
        snapshot: &'a PolicySnapshot,
        connection: &ConnectionHandle,
        identity: &Identity,
        now: Timestamp,
    ) -> Result<&'a Arc<Environment>, Reason> {
        match identity {
            Identity::Run(run) if run.is_live(now) => {
                snapshot.config.policy.environment(&run.environment()).ok_or(Reason::ClientUnknown)
            }
            Identity::Run(_) | Identity::Ended(_) => Err(Reason::RunEnded),
            Identity::Address => match self.runs.identify(None, connection.peer.ip()) {
                Ok(Identity::Address) => self.environment_of_address(snapshot, connection),
                _ => Err(Reason::ClientBound),
            },
        }
    }

    pub(super) fn environment_of_address<'a>(
        &self,
        snapshot: &'a PolicySnapshot,
        connection: &ConnectionHandle,
    ) -> Result<&'a Arc<Environment>, Reason> {
        let policy = &snapshot.config.policy;
        match &*connection.listener.owner.read() {
            Owner::Run(run) => policy.environment(&run.environment()).ok_or(Reason::ClientUnknown),
            owner => policy.identify(connection.peer.ip(), owner.environment()),
        }
    }

    pub(super) fn check_not_suspended(&self, environment: &Environment) -> Result<(), Reason> {
        if self.runs.is_suspended(&environment.name) { Err(Reason::EnvironmentSuspended) } else { Ok(()) }
    }

    pub(super) fn check_log(&self) -> Result<(), Reason> {
        if self.journal.is_failing() { Err(Reason::LogUnavailable) } else { Ok(()) }
    }

    /// Counts a refusal that gets no record of its own.
    pub(super) fn suppress(&self, account: &Account, reason: Reason) {
        account.suppress(reason);
        self.counters.decided(reason);
        self.counters.suppressed.inc();
    }
}
