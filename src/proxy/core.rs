//! What every connection shares.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::PolicySnapshot;
use super::conn::{ConnectionHandle, ConnectionTable, Owner};
use super::counters::Counters;
use crate::audit::record::RunKind;
use crate::audit::{Event, Journal, LogUnavailable};
use crate::policy::{Environment, Local};
use crate::state::{Account, BodyMemory, Clients, Identity, Petitioner, Question, Repeated, Run, Runs};
use crate::wire::{Host, Reason, RunId, Target};

pub struct Proxy {
    pub journal: Arc<Journal>,
    /// The process's own run, which records whatever belongs to no other.
    pub process: Arc<Run>,
    pub runs: Runs,
    pub clients: Clients,
    pub counters: Counters,
    pub(super) body_memory: Arc<BodyMemory>,
    pub(super) connections: ConnectionTable,
    pub(super) snapshot: ArcSwap<PolicySnapshot>,
    pub(super) local: ArcSwap<Local>,
    /// Goes up after each change that could refuse what was allowed before it.
    epoch: AtomicU64,
    /// This is the epoch of the last change that could concern any connection.
    all_changed: AtomicU64,
    /// Wakes the requests that wait for an answer, whenever the epoch goes up.
    pub(super) changed: Notify,
    tripped: Mutex<Vec<Arc<Run>>>,
    has_tripped: Notify,
    /// How many connections the limit on open files leaves room for.
    capacity: AtomicUsize,
    /// Finds the name behind an address that `exec`'s capture handed out.
    stand_ins: OnceLock<FindName>,
}

/// Tells what a connection to an address is for. An address that stands in for no name is its own target.
pub type FindName = Box<dyn Fn(SocketAddr) -> Target + Send + Sync>;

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
            body_memory: BodyMemory::new(),
            connections: ConnectionTable::default(),
            snapshot: ArcSwap::new(snapshot),
            local: ArcSwap::default(),
            epoch: AtomicU64::new(0),
            all_changed: AtomicU64::new(0),
            changed: Notify::new(),
            tripped: Mutex::default(),
            has_tripped: Notify::new(),
            capacity: AtomicUsize::new(usize::MAX),
            stand_ins: OnceLock::new(),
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
        self.all_changed.fetch_max(self.next_epoch(), Ordering::AcqRel);
    }

    /// Has the requests that are still without a decision take up a change. It leaves open connections alone.
    pub fn next_epoch(&self) -> u64 {
        let epoch = self.epoch.fetch_add(1, Ordering::AcqRel) + 1;
        self.changed.notify_waiters();
        epoch
    }

    pub(super) fn all_changed(&self) -> u64 {
        self.all_changed.load(Ordering::Acquire)
    }

    /// Writes a record to the process's own run, and returns once it is stored.
    pub async fn record(&self, event: Event<'_>) -> Result<(), LogUnavailable> {
        let chain = &self.process.chain;
        chain.commit(chain.append(event).map_err(|_| LogUnavailable)?).await
    }

    pub fn connections(&self) -> usize {
        self.connections.count()
    }

    pub fn set_capacity(&self, connections: usize) {
        self.capacity.store(connections, Ordering::Relaxed);
    }

    /// Only the first call counts.
    pub fn set_stand_ins(&self, find_name: FindName) {
        self.stand_ins.get_or_init(|| find_name);
    }

    /// A client may look a name up itself, and hand the proxy the stand-in address that it got.
    pub(super) fn behind_stand_in(&self, target: Target) -> Target {
        match (&target.host, self.stand_ins.get()) {
            (&Host::Address(address), Some(find_name)) => find_name(SocketAddr::new(address, target.port)),
            _ => target,
        }
    }

    /// The open questions. Those that a change has settled, or that nobody asks any more, are closed first.
    pub fn questions(&self) -> Vec<Arc<Question>> {
        self.runs.questions.retain(|question| self.is_unsettled(question));
        self.runs.questions.list()
    }

    pub(super) fn is_unsettled(&self, question: &Question) -> bool {
        self.would_ask(&question.from, &question.target)
    }

    pub fn would_ask(&self, from: &Petitioner, target: &Target) -> bool {
        let Petitioner { run, client, .. } = from;
        let snapshot = self.snapshot.load();
        let Some(environment) = snapshot.environment_of(from) else { return false };
        let local = self.local.load();
        let now = crate::audit::now();
        let judge = snapshot.config.policy.judge(&environment, &local, now);
        let judge = client.map_or(judge, |client| judge.for_client(client));
        run.is_live(now)
            && !self.runs.is_suspended(&environment.name)
            && !run.was_denied(&from.question_id(target))
            && run.with_grants(|grants| judge.with_grants(grants).would_ask(target))
    }

    /// Waits until tripwires have ended some runs, and gives those.
    pub async fn tripped_runs(&self) -> Vec<Arc<Run>> {
        self.has_tripped.notified().await;
        std::mem::take(&mut self.tripped.lock())
    }

    pub(super) fn note_tripped(&self, run: Arc<Run>) {
        self.tripped.lock().push(run);
        self.has_tripped.notify_one();
    }

    /// In a fleet, a client without a run may come to any replica, and so has no one run to give a grant to.
    pub fn takes_grants(&self, run: &Run) -> bool {
        run.kind != RunKind::Process || !self.runs.store.is_shared()
    }

    /// The target and the bytes up and down of each open tunnel and request of a run.
    pub fn flows_of(&self, run: &RunId) -> Vec<(Target, Duration, [u64; 2])> {
        let mut flows = Vec::new();
        self.connections.for_each(|connection| {
            let state = connection.state.lock();
            if state.identity.as_ref().is_some_and(|identity| self.run_of(identity).id() == run) {
                flows.extend(
                    state.flows.iter().map(|flow| (flow.passage.target.clone(), flow.age(), flow.bytes())),
                );
            }
        });
        flows
    }

    pub fn has_flows(&self) -> bool {
        let mut found = false;
        self.connections.for_each(|connection| found |= !connection.state.lock().flows.is_empty());
        found
    }

    /// A client that belongs to no started run has the grants of the process's own.
    pub(super) fn run_of<'a>(&'a self, identity: &'a Identity) -> &'a Arc<Run> {
        if let Identity::Run(run) = identity { run } else { &self.process }
    }

    pub(super) fn is_full(&self) -> bool {
        self.connections() >= self.capacity.load(Ordering::Relaxed)
    }

    /// Read it before the snapshot, so that a judgement never seems newer than it is.
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub(super) fn environment_of(
        &self,
        snapshot: &PolicySnapshot,
        connection: &ConnectionHandle,
        identity: &Identity,
        now: Timestamp,
    ) -> Result<Arc<Environment>, Reason> {
        match identity {
            Identity::Run(run) if run.is_live(now) => {
                run.environment_under(&snapshot.config).ok_or(Reason::ClientUnknown)
            }
            Identity::Run(_) | Identity::Ended(_) => Err(Reason::RunEnded),
            Identity::Address => match self.runs.identify(None, connection.peer.ip()) {
                Ok(Identity::Address) => self.environment_of_address(snapshot, connection).cloned(),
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
        account.suppress(reason, None);
        self.counters.only_counted(reason);
    }

    /// The same for one that repeats a recorded refusal, so that its count can name the request.
    pub(super) fn suppress_repeat(&self, account: &Account, reason: Reason, repeated: Repeated) {
        account.suppress(reason, Some(repeated));
        self.counters.only_counted(reason);
    }
}
