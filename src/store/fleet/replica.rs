//! What a replica's duties share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;

use super::database::{Cursor, Database, DatabaseError, Result, Seat};
use super::mirror::Mirror;
use super::retained::Retained;
use super::spacing::Spacing;
use super::timing::TERM;
use crate::audit::keys::SigningKey;
use crate::audit::outbox::{Duty, Outbox};
use crate::audit::{self, Action};
use crate::store::{Change, Quota, RunRow, StoreError, Suspension, Version};

pub struct Replica {
    pub(super) database: Arc<dyn Database>,
    pub(super) outbox: Arc<Outbox>,
    pub(super) key: Option<Arc<SigningKey>>,
    pub(super) standing: watch::Sender<Standing>,
    pub(super) mirror: Mutex<Mirror>,
    pub(super) retained: Mutex<Retained>,
    pub(super) contact: Mutex<Contact>,
    pub(super) turns: watch::Sender<Turns>,
    pub(super) turn_wanted: Notify,
    pub(super) beat_wanted: Notify,
    /// The store's changes up to this revision are in force here.
    pub(super) followed: AtomicU64,
    pub(super) applied: AtomicU64,
    pub(super) changes: Queue<PendingChange>,
    /// Starts wait for their turn behind this, in the order in which they came.
    pub(super) starting: tokio::sync::Mutex<()>,
    pub(super) due_quotas: Queue<Arc<Quota>>,
    pub(super) quotas: Mutex<Vec<Weak<Quota>>>,
    pub(super) lease_round: AtomicU64,
    /// This is held for a whole round of leases, since a claim must be settled before the next is made.
    pub(super) leasing: tokio::sync::Mutex<()>,
    pub(super) has_left: AtomicBool,
}

/// The proxy, as its replica sees it.
#[async_trait]
pub trait Enforcer: Send + Sync {
    /// Puts runs and suspensions in force, and cuts what they no longer allow.
    fn take_up(&self, runs: &[RunRow], suspensions: &[Suspension]);

    /// Tells that [`Replica::followed`] has risen. The proxy answers with [`Replica::has_applied`].
    fn has_followed(&self);

    /// Cuts every tunnel and request, and returns once none is left.
    async fn cut_every_flow(&self);

    /// Queues a record on the process's own chain.
    fn record(&self, action: &Action<'_>);
}

#[derive(Default)]
pub(super) struct Standing {
    /// This is `None` until the replica has made sure that the store has all that it once took.
    pub seat: Option<Seat>,
    /// Whether every other replica has done so too. Until then nothing is changed, leased or signed.
    pub is_settled: bool,
}

/// When the replica last heard from the store. Each instant is that of the question, and not of the answer.
#[derive(Default)]
pub(super) struct Contact {
    pub beat: Option<Instant>,
    pub followed: Option<Instant>,
    /// No heartbeat has failed or been late since then.
    pub steady_since: Option<Instant>,
    /// The store's clock showed at least this time at this instant.
    pub clock: Option<(Duration, Instant)>,
    pub cursor: Cursor,
    /// What the replica has put back after a failover lies below this revision.
    pub confirmed_at: Version,
    pub spacing: Spacing,
}

/// The looks that the replica takes at the store's changes.
#[derive(Default)]
pub(super) struct Turns {
    pub begun: u64,
    pub finished: u64,
    pub error: Option<DatabaseError>,
}

pub(super) struct PendingChange {
    pub change: Change,
    pub deadline: Instant,
    pub reply: oneshot::Sender<std::result::Result<Version, StoreError>>,
}

/// Work for one duty, which locks the receiver for as long as it runs.
pub(super) struct Queue<T> {
    pub sender: mpsc::UnboundedSender<T>,
    pub receiver: tokio::sync::Mutex<mpsc::UnboundedReceiver<T>>,
}

impl Replica {
    /// Makes a replica, which serves nothing until its [duties](Self::duties) run.
    pub fn new(database: Arc<dyn Database>, outbox: Arc<Outbox>, key: Option<Arc<SigningKey>>) -> Arc<Self> {
        let contact =
            Contact { cursor: Cursor { is_first: true, ..Cursor::default() }, ..Contact::default() };
        Arc::new(Self {
            database,
            outbox,
            key,
            standing: watch::Sender::default(),
            mirror: Mutex::default(),
            retained: Mutex::default(),
            contact: Mutex::new(contact),
            turns: watch::Sender::default(),
            turn_wanted: Notify::new(),
            beat_wanted: Notify::new(),
            followed: AtomicU64::default(),
            applied: AtomicU64::default(),
            changes: Queue::new(),
            starting: tokio::sync::Mutex::default(),
            due_quotas: Queue::new(),
            quotas: Mutex::default(),
            lease_round: AtomicU64::default(),
            leasing: tokio::sync::Mutex::default(),
            has_left: AtomicBool::default(),
        })
    }

    /// Gives the loops that must run for as long as the replica serves. They start no task of their own.
    pub fn duties(self: &Arc<Self>, enforcer: Arc<dyn Enforcer>) -> Vec<BoxFuture<'static, ()>> {
        vec![
            self.clone().keep_following(enforcer).boxed(),
            self.clone().keep_beating().boxed(),
            self.clone().keep_writing().boxed(),
            self.clone().keep_sending_changes().boxed(),
            self.clone().keep_leasing().boxed(),
            self.clone().keep_tidying().boxed(),
        ]
    }

    pub fn name(&self) -> Arc<str> {
        self.outbox.replica()
    }

    /// Stores what this replica says of itself, and gives what each other one says.
    pub async fn introduce(&self, about: &str) -> Result<Vec<String>> {
        self.database.introduce(&self.name(), about).await
    }

    /// Tells up to which revision the store's changes are in force here.
    pub fn followed(&self) -> Version {
        self.followed.load(Ordering::Acquire)
    }

    /// Notes that the store has the end of this replica's chain of each run that had ended by `revision`.
    pub fn has_applied(&self, revision: Version) {
        if self.applied.fetch_max(revision, Ordering::Relaxed) < revision {
            self.beat_wanted.notify_one();
        }
    }

    pub(super) fn seat(&self) -> Result<Seat> {
        self.standing.borrow().seat.clone().ok_or(DatabaseError::Recovering)
    }

    pub(super) fn settled_seat(&self) -> Result<Seat> {
        let standing = self.standing.borrow();
        standing.seat.clone().filter(|_| standing.is_settled).ok_or(DatabaseError::Recovering)
    }

    /// Passes on the outcome of a statement, and starts a recovery if it shows the seat to be void.
    pub(super) fn check<T>(&self, seat: &Seat, outcome: Result<T>) -> Result<T> {
        if let Err(DatabaseError::Fenced | DatabaseError::Rewound) = outcome {
            self.unseat(seat);
        }
        outcome
    }

    pub(super) fn unseat(&self, seat: &Seat) {
        self.standing.send_if_modified(|standing| standing.seat.take_if(|held| held == seat).is_some());
        self.turn_wanted.notify_one();
    }

    /// Takes in what the store has answered under `seat`. Once a recovery has begun that is too late: the answer
    /// may be from a server that has since been replaced, and the recovery would not put it back.
    pub(super) fn accept<T>(&self, seat: &Seat, take_in: impl FnOnce() -> T) -> Result<T> {
        let standing = self.standing.borrow();
        let is_seated = standing.seat.as_ref() == Some(seat);
        is_seated.then(take_in).ok_or_else(|| DatabaseError::Unanswered(DatabaseError::Rewound.to_string()))
    }

    /// Notes a contact with the store, and extends the term as far as the older of the two kinds allows.
    pub(super) fn note_contact(&self, note: impl FnOnce(&mut Contact)) {
        let mut contact = self.contact.lock();
        note(&mut contact);
        if let Some(older) = contact.beat.min(contact.followed) {
            self.outbox.term.extend_to(older + TERM);
        }
    }

    /// Stops or resumes new requests, and tells the operator.
    pub(super) fn report(&self, duty: Duty, error: Option<&DatabaseError>) {
        match (self.outbox.report(duty, error.is_some()), error) {
            _ if self.has_left.load(Ordering::Relaxed) => {}
            (true, Some(error)) => tracing::error!("traffic stops until the store is back: {error}"),
            (true, None) => tracing::info!("the store is back"),
            (false, _) => {}
        }
    }
}

impl<T> Queue<T> {
    fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver: receiver.into() }
    }
}

/// The present, by the monotonic clock and by the wall clock.
pub(super) fn now() -> (Instant, Timestamp) {
    (Instant::now(), audit::now())
}
