//! What a replica asks of the database. Each call is one transaction.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;

use crate::audit::outbox::Batch;
use crate::audit::{Totals, Why};
pub use crate::store::balance::Claim;
pub use crate::store::error::DatabaseError;
use crate::store::{Change, RunRow, Suspension, Usage, Version};
use crate::wire::RunId;

pub type Result<T> = std::result::Result<T, DatabaseError>;

/// A call that takes a [`Seat`] fails with `Rewound` if the seat's view is no longer the database's. One that
/// writes also fails with `Fenced` if the replica is not registered, unless it is recovering.
#[async_trait]
pub trait Database: Send + Sync {
    /// Tells a replica how the database stands. It begins a new timeline first if the database is on another
    /// server than before, or lacks something that the replica knows.
    async fn enter(&self, replica: &str, known: &Known) -> Result<Entry>;

    /// Reads those of the runs that the database has.
    async fn runs(&self, ids: &[RunId]) -> Result<Vec<RunRow>>;

    /// Puts back each run and suspension of which the database has an earlier version, or none.
    async fn restore(&self, seat: &Seat, repairs: &Repairs) -> Result<Restored>;

    /// Sets what the replica holds to each claim's floor, whatever the others hold.
    async fn restore_leases(&self, seat: &Seat, round: u64, claims: &[(String, Claim)]) -> Result<()>;

    /// Notes that the replica has nothing left to put back in this timeline, and registers it if `is_new`.
    /// It raises the revision, and gives that.
    async fn confirm(&self, seat: &Seat, is_new: bool, written: u64) -> Result<Version>;

    /// Notes that the replica lives. Its progress is stored only under the view in which it was made.
    async fn beat(&self, replica: &str, progress: Option<(&Seat, Progress)>) -> Result<()>;

    /// Stores what the replica says of itself, and gives what each other one says.
    async fn introduce(&self, replica: &str, about: &str) -> Result<Vec<String>>;

    /// Reads the next page of what has changed.
    async fn follow(&self, cursor: &Cursor) -> Result<News>;

    /// Returns when there may be something to follow.
    async fn changed(&self);

    /// Makes the changes in their order, unless the database's clock is past the deadline. It fails with `Rewound`
    /// if the revision is below `known`.
    async fn change(
        &self,
        seat: &Seat,
        known: Version,
        deadline: Deadline,
        changes: &[Change],
    ) -> Result<Vec<Outcome>>;

    /// Adds each batch to its chain, unless that has the lines already or was closed, and counts the lines added.
    /// A run that has its list takes only a chain that has allowed something.
    async fn append(&self, seat: &Seat, batches: &[Batch], holes: Holes) -> Result<u64>;

    /// Answers each account's claim with what is [granted](Claim::grant). A lower `round` never undoes a higher one.
    async fn lease(&self, seat: &Seat, round: u64, claims: &[(String, Claim)]) -> Result<Vec<Lease>>;

    async fn spent_elsewhere(&self, replica: &str, runs: &[RunId]) -> Result<HashMap<RunId, Usage>>;

    /// Removes the leases of past days, and those that were stored after their run had ended.
    async fn forget_old_leases(&self) -> Result<()>;

    async fn has_run(&self, run: &RunId) -> Result<bool>;

    /// Removes the replicas that have been silent for so long. One that had not confirmed the timeline leaves a gap.
    async fn fence(&self, seat: &Seat, silence: Duration) -> Result<()>;

    /// Finds some open chains of replicas that are no longer registered.
    async fn abandoned_chains(&self, seat: &Seat) -> Result<Vec<Abandoned>>;

    /// Ends the chain with these lines, unless it has changed since it was found.
    async fn close_chain(&self, seat: &Seat, chain: &Abandoned, lines: &[String]) -> Result<()>;

    /// Reads the run if it has ended, or without one some runs that are [`Closing::Ready`].
    async fn endings(&self, seat: &Seat, run: Option<&RunId>) -> Result<Vec<Ending>>;

    /// Stores each list, unless its run has one.
    async fn close_runs(&self, seat: &Seat, lists: &[SignedList]) -> Result<()>;

    async fn leave(&self, seat: &Seat) -> Result<()>;
}

/// What a replica's statements are conditional on.
#[derive(Clone, PartialEq)]
pub struct Seat {
    pub replica: Arc<str>,
    /// This names the timeline and the server's start, so it changes whenever commits may have been lost.
    pub view: Arc<str>,
    pub is_recovering: bool,
}

/// What becomes of a batch whose chain lacks the line before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Holes {
    /// It is stored. The earlier lines were acknowledged, so they are lost, and the chain will show that.
    Allowed,
    /// It is left out, since the earlier lines may still be on their way, and could not be added after it.
    Refused,
}

/// What a replica remembers of the database.
#[derive(Clone, Default)]
pub struct Known {
    /// This is `None` until the replica has first joined.
    pub timeline: Option<String>,
    pub revision: Version,
    /// A heartbeat has stored this as the last round of the replica's log.
    pub written: u64,
    /// A change has found a run to be missing, or older than the replica knew it.
    pub has_seen_loss: bool,
}

pub struct Entry {
    /// Within one timeline no commit is lost.
    pub timeline: String,
    pub view: String,
    pub revision: Version,
    /// The database has the replica's log up to this round. It is `None` if the replica is not registered.
    pub written: Option<u64>,
    pub replicas: Vec<String>,
}

#[derive(Clone)]
pub struct Repairs {
    pub runs: Vec<RunRow>,
    pub suspensions: Vec<Suspension>,
    /// The runs that had started by this revision may lack records.
    pub gap: Version,
}

pub struct Restored {
    pub changes: u64,
    /// These runs may have been pruned, or another has their address.
    pub refused: Vec<RunId>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The changes up to this revision are in force on the replica.
    pub followed: Version,
    /// Up to this revision, it has also ended its chains of the runs that have ended.
    pub applied: Version,
    /// This is the last round of its log that was committed.
    pub written: u64,
    /// This is `written` as an earlier heartbeat has stored it. A database that has less was rewound.
    pub written_before: u64,
}

#[derive(Clone, Default)]
pub struct Cursor {
    pub revision: Version,
    /// The first reading leaves out runs that ended long ago.
    pub is_first: bool,
    /// Without this, the chains of all runs that have no list are read.
    pub chains: Option<String>,
}

pub struct News {
    pub view: String,
    pub revision: Version,
    /// This is set if the page is full, to the revision after which the next one begins.
    pub continues_after: Option<Version>,
    /// This is the database's clock, as the time since 1970.
    pub time: Duration,
    pub gap: Version,
    pub runs: Vec<RunRow>,
    /// These are all that were ever suspended.
    pub suspensions: Vec<Suspension>,
    pub chains: Vec<BegunChain>,
    pub chains_cursor: String,
    pub replicas: Vec<Peer>,
}

#[derive(Deserialize)]
pub struct BegunChain {
    pub run: RunId,
    pub chain: String,
    pub replica: String,
}

#[derive(Clone, Deserialize)]
pub struct Peer {
    pub name: String,
    pub followed: Version,
    pub has_confirmed: bool,
    pub is_answering: bool,
}

#[derive(Clone, Copy)]
pub struct Deadline {
    /// This is by the database's clock.
    pub at: Duration,
    pub left: Duration,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Applied(Version),
    /// Nothing was changed. This is the version that the run has, if it is there.
    Found(Option<Version>),
}

pub struct Lease {
    pub granted: u64,
    pub spent_elsewhere: u64,
}

#[derive(Clone)]
pub struct Abandoned {
    pub run: RunId,
    pub chain: String,
    pub seq: u64,
    pub totals: Totals,
    pub last_line: String,
}

pub struct Ending {
    pub run: RunId,
    pub why: Why,
    pub first_version: Version,
    pub gap: Version,
    pub closing: Closing,
    /// Each chain comes with its last line, which is empty if the line is gone.
    pub chains: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    /// A chain is open, or some replica could still begin one.
    Waiting,
    Ready,
    Closed,
}

#[derive(Clone)]
pub struct SignedList {
    pub run: RunId,
    pub chain: String,
    pub line: String,
}
