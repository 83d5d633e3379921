//! A replica among the others: what it tells them, what it knows of them, and waiting for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::messages::ReplicaState;
use super::questions;
use crate::audit::outbox::Outbox;
use crate::audit::{Action, Event, Totals, Why, sha256_hex};
use crate::database::{self, DatabaseError};
use crate::policy::Local;
use crate::proxy::Proxy;
use crate::state::{Run, RunError, SharedStore};
use crate::wire::RunId;

/// How long a command waits for the other replicas to take it up.
const PEER_TIME: Duration = Duration::from_secs(1);
/// How long a stop waits for the list of its run's chains. It outlasts a dead replica's fencing.
const CLOSING_TIME: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Fleet {
    pub store: SharedStore,
    pub outbox: Arc<Outbox>,
    /// The store's changes up to this revision are in force on this replica.
    followed: AtomicI64,
    /// Up to this revision, the `run_end` records that the changes called for have reached the store too.
    applied: AtomicI64,
    peers: ArcSwap<Vec<ReplicaState>>,
    /// The peers that were last seen to enforce another policy.
    differing: ArcSwap<Vec<String>>,
}

impl Fleet {
    pub(super) fn of(proxy: &Proxy) -> Option<Self> {
        let store = proxy.runs.storage.fleet()?.clone();
        let outbox = proxy.journal.outbox()?.clone();
        Some(Self {
            store,
            outbox,
            followed: AtomicI64::default(),
            applied: AtomicI64::default(),
            peers: ArcSwap::default(),
            differing: ArcSwap::default(),
        })
    }

    /// Gives the other replicas as they were at the last heartbeat.
    pub fn peers(&self) -> Arc<Vec<ReplicaState>> {
        self.peers.load_full()
    }

    pub fn differing(&self) -> usize {
        self.differing.load().len()
    }

    /// Takes up what has changed in the store. Gives the new revision, if there is one.
    pub(super) async fn follow(
        &self,
        proxy: &Proxy,
        ended: &mut Vec<(Arc<Run>, Why)>,
    ) -> Result<Option<i64>, RunError> {
        let snapshot = proxy.snapshot();
        let before = self.followed.load(Ordering::Relaxed);
        let mut revision = before;
        proxy.runs.follow(&self.store, &mut revision, |env| snapshot.run_policy(env), ended).await?;
        Ok((revision != before).then_some(revision))
    }

    /// Notes that `revision` is in force. Call it once each run that had ended by then has its `run_end`
    /// queued.
    pub(super) fn has_followed(&self, revision: i64) {
        self.followed.store(revision, Ordering::Relaxed);
    }

    /// Tells the store that this replica lives and how far it has followed, and learns of the others.
    pub(super) async fn beat(&self, proxy: &Proxy, local: Local) -> Result<(), DatabaseError> {
        let followed = self.followed.load(Ordering::Relaxed);
        if followed > self.applied.load(Ordering::Relaxed) && proxy.process.chain.flush().await.is_ok() {
            self.applied.fetch_max(followed, Ordering::Relaxed);
        }
        let own = self.describe(proxy, local);
        let applied = self.applied.load(Ordering::Relaxed);
        let about = json!(own).to_string();
        let peers = self.store.database.beat(&own.replica, applied, &about).await?;
        // A replica that has only just registered says nothing yet.
        let peers: Vec<ReplicaState> =
            peers.iter().filter_map(|about| serde_json::from_str(about).ok()).collect();
        let differing = peers.iter().filter(|peer| !peer.agrees_with(&own));
        self.report_differing(proxy, differing.map(|peer| peer.replica.clone()).collect());
        self.peers.store(Arc::new(peers));
        Ok(())
    }

    pub(super) fn describe(&self, proxy: &Proxy, Local { listeners, addresses }: Local) -> ReplicaState {
        let snapshot = proxy.snapshot();
        ReplicaState {
            replica: self.outbox.replica().to_string(),
            run: proxy.process.id().to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            rules: snapshot.rules_name().into(),
            key: proxy.journal.public_key().map(|key| key.to_string()),
            ca_sha256: snapshot.inspector.ca_pem().map(|pem| sha256_hex(pem.as_bytes())),
            connections: proxy.connections(),
            addresses,
            listeners,
            questions: proxy.questions().iter().map(|each| questions::describe(proxy, each)).collect(),
        }
    }

    /// Waits briefly for the other replicas to take up a change. One that does not answer in time has stopped
    /// its own traffic, or soon will.
    pub(super) async fn await_peers(&self) -> Result<(), DatabaseError> {
        let revision = self.followed.load(Ordering::Relaxed);
        let replica = self.outbox.replica();
        let mut patience = Patience::of(PEER_TIME);
        while !self.store.database.is_applied(&replica, revision).await? && patience.pause().await {}
        Ok(())
    }

    /// Waits until all the chains of a stopped run have ended and their list is written, and gives the run's
    /// totals.
    pub(super) async fn await_closing(&self, proxy: &Proxy, run: &RunId) -> Result<Totals, DatabaseError> {
        let database = &self.store.database;
        let mut patience = Patience::of(CLOSING_TIME);
        loop {
            database::close_runs(database, proxy.journal.key().map(Arc::as_ref)).await?;
            match database::totals_if_closed(database, run).await? {
                Some(totals) => return Ok(totals),
                None if patience.pause().await => {}
                None => return Err(DatabaseError::Unclosed),
            }
        }
    }

    /// Gives back every lease, and leaves. If that fails, the others take this replica for crashed.
    pub(super) async fn leave(&self, proxy: &Proxy) -> Result<(), DatabaseError> {
        let accounts =
            proxy.runs.live().into_iter().map(|run| run.account.clone()).chain(proxy.clients.accounts());
        self.store.leases.give_back(&Vec::from_iter(accounts.map(|account| account.quota.clone()))).await?;
        self.store.database.leave(&self.outbox.replica()).await
    }

    fn report_differing(&self, proxy: &Proxy, replicas: Vec<String>) {
        if *self.differing.swap(Arc::new(replicas.clone())) == replicas {
            return;
        }
        match replicas.join(", ").as_str() {
            "" => tracing::info!("all replicas enforce the same policy again"),
            names => {
                tracing::warn!("the policy differs from that of the replicas {names}; see `outgate replicas`")
            }
        }
        // After a shutdown has ended the chain, standard error alone tells of it.
        let _ = proxy.process.chain.append(Event::Control(&Action::PolicyDiffers { replicas: &replicas }));
    }
}

/// Pauses that grow, up to a deadline.
struct Patience {
    deadline: Instant,
    pause: Duration,
}

impl Patience {
    fn of(time: Duration) -> Self {
        Self { deadline: Instant::now() + time, pause: Duration::from_millis(2) }
    }

    /// Sleeps, each time for longer. Returns false once the deadline has passed.
    async fn pause(&mut self) -> bool {
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Instant::now() < self.deadline
    }
}
