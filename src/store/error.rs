//! Why a store could not be used. No variant quotes a password.

use std::io;
use std::path::PathBuf;

use crate::audit::read::ReadError;
use crate::wire::RunId;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another outgate keeps its runs in {}; stop it, or give this one a log folder of its own", .0.display())]
    Locked(PathBuf),
    #[error("cannot use {}: {}; the log folder must be writable by this user, and have room", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("{} is damaged: {}; restore it, or delete it to give up what it held", .0.display(), .1)]
    Damaged(PathBuf, serde_json::Error),
    #[error("{} has version {}, which this outgate cannot read; use a newer one", .0.display(), .1)]
    Newer(PathBuf, u32),
    #[error("{} is missing, and the log no longer shows what it held; restore it, or remove its folder to start \
             with no runs or suspensions", .0.display())]
    LostSuspensions(PathBuf),
    #[error("{} is missing, though the log shows that the run {} is live; restore it, or move that run's files \
             out of the log folder to give the run up", .0.display(), .1)]
    LostRun(PathBuf, RunId),
    #[error("{} is missing, though the log shows that the run {} has spent of its budgets; restore it, or \
             create it empty to let them start afresh", .0.display(), .1)]
    LostSpending(PathBuf, RunId),
    #[error("some state is missing, and cannot be rebuilt from the log: {0}")]
    Log(#[from] ReadError),
    #[error("another command has changed that run, or taken its id or its address")]
    Conflict,
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

impl StoreError {
    /// Whether the store may have taken the change all the same.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self, Self::Database(DatabaseError::Unanswered(_)))
    }

    /// Turns the failure of another statement into that of a change which was never sent.
    pub fn made_certain(self) -> Self {
        if self.is_in_doubt() { DatabaseError::Refused(self.to_string()).into() } else { self }
    }
}

/// Why a fleet's database did not do as it was asked.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DatabaseError {
    /// The statement had no effect.
    #[error("{0}")]
    Refused(String),
    /// The statement may have been committed.
    #[error("{0}")]
    Unanswered(String),
    #[error("the store did not take the change in time, as happens when another program holds a lock there")]
    Late,
    #[error("the other replicas have given this one up for dead")]
    Fenced,
    #[error("the store has restarted, or has lost commits")]
    Rewound,
    #[error("this replica is not yet in step with the store")]
    Recovering,
    #[error("after a failover, the replica {0} has not yet written again what the store may have lost")]
    Unsettled(String),
    #[error("some replica has not ended its chain yet; the run's list follows once it has, or is fenced")]
    Unclosed,
}

impl DatabaseError {
    pub fn silent() -> Self {
        Self::Unanswered("the store did not answer in time".into())
    }
}
