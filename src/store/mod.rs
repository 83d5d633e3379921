//! Where a proxy keeps what must outlive it: runs, suspensions, and what has been spent of budgets.
//!
//! One proxy keeps them in its log [`Folder`]. A [`Replica`](fleet::Replica) of a fleet keeps them, and its log, in
//! [PostgreSQL](postgres). Everything above this module sees only the [`Store`].

mod answers;
mod balance;
mod change;
mod error;
pub mod fleet;
mod folder;
mod listing;
mod nowhere;
mod places;
pub mod postgres;
mod quota;
mod spec;
mod token;
mod usage;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

pub use answers::{Answers, Approval, MAX_GRANTS, RunLease};
use async_trait::async_trait;
pub use change::{Change, RunRow, StoredRun, Suspension, Version};
pub use error::{DatabaseError, StoreError};
pub use folder::{Folder, Kept, KeptRun};
pub use listing::{Facet, Listing, Search};
pub use nowhere::Nowhere;
pub use places::{Following, Places};
pub use quota::{PossibleMiss, Quota};
pub use spec::RunSpec;
pub use token::{Credentials, Token, TokenHash};
pub use usage::{Budget, Budgets, Counter, Usage};

use crate::audit::Totals;
use crate::wire::RunId;

/// A method's default is what it means for a store that keeps nothing and has one user.
#[async_trait]
pub trait Store: Send + Sync {
    /// Stores a change, and gives its version. After an error the change is not stored, unless the error
    /// [is in doubt](StoreError::is_in_doubt). Even then, it will not be stored later.
    async fn save(&self, change: Change) -> Result<Version, StoreError>;

    /// Notes that a run's log has been opened, and that its start is about to be saved.
    fn begin_run(&self, _run: &RunId) -> Result<(), StoreError> {
        Ok(())
    }

    /// Makes the quota that holds `owner` to its budgets.
    fn quota(&self, owner: Owner<'_>, spent: Usage) -> Arc<Quota>;

    /// Whether other proxies use it too.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether a started run has or had this id.
    async fn has_run(&self, _run: &RunId) -> Result<bool, StoreError> {
        Ok(false)
    }

    /// Returns once all that other replicas had changed before the call is in force here.
    async fn catch_up(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Waits for the other replicas to take up a change, and names those that have not confirmed it.
    async fn spread(&self, _version: Version, _effect: Effect) -> Vec<String> {
        Vec::new()
    }

    /// What each run has spent through other replicas, as of a second ago.
    async fn spent_elsewhere(&self, _runs: &[RunId]) -> Result<HashMap<RunId, Usage>, StoreError> {
        Ok(HashMap::new())
    }

    /// Notes that this process has written the end of an ended run's chain.
    async fn chain_ended(&self, _run: &RunId) -> Result<(), StoreError> {
        Ok(())
    }

    /// Waits until every chain of an ended run has ended. `own` are the totals of this process's chain.
    async fn await_closing(&self, _run: &RunId, own: Totals) -> Result<Closed, StoreError> {
        Ok(Closed { totals: own, is_complete: true })
    }

    /// Notes the process's own run, so that the next process continues it after a crash.
    fn begin_process(&self, _run: &RunId) -> Result<(), StoreError> {
        Ok(())
    }

    /// Notes that the process has ended its chains, and will make no more use of the store.
    async fn end_process(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Removes what is kept of a run that ended long ago, or of a client's past day.
    fn forget(&self, _owner: Owner<'_>) {}

    /// Does what is due by the clock. It may wait for the disk. Call it once a second.
    fn maintain(&self) {}
}

/// Whose budgets a quota counts.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Run(&'a RunId),
    Client(IpAddr),
}

/// What a change may do to a sandbox's access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// A replica that has not heard of it only refuses more, so it is not waited for long.
    Gives,
    /// Each replica is waited for until it has confirmed, or can pass no more traffic.
    TakesAway,
}

/// What all the chains of an ended run add up to.
pub struct Closed {
    pub totals: Totals,
    /// This is false if a crash or a failover may have cost records, so that the totals may be too low.
    pub is_complete: bool,
}
