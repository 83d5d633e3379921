//! Access that has been taken away, and that the store may not know of yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::audit::{Actor, Why};
use crate::state::{Hold, Run};
use crate::store::StoredRun;

pub(super) enum Withdrawal {
    /// Nobody has stopped the run if `by` is outgate, so only its `run_end` tells of it.
    Run {
        run: Arc<Run>,
        why: Why,
        by: Actor,
    },
    /// The run has ended here, and the store has forgotten that.
    Revived(Box<StoredRun>),
    Grant {
        run: Arc<Run>,
        id: String,
        by: Actor,
    },
    Environment {
        hold: Hold,
        by: Actor,
    },
}

/// The withdrawals that are in force here, and are tried again until the store has them.
#[derive(Default)]
pub(super) struct Unsaved {
    /// This holds the number of the last withdrawal, and the withdrawals by their numbers.
    numbered: Mutex<(u64, BTreeMap<u64, Arc<Withdrawal>>)>,
    pub added: Notify,
}

impl Withdrawal {
    /// The command that would make it again, unless it follows by itself at the next start.
    pub fn command(&self) -> Option<String> {
        match self {
            Self::Run { why: Why::Expired | Why::Exited, .. } => None,
            Self::Run { run, .. } => Some(format!("run stop {}", run.id())),
            Self::Revived(run) => Some(format!("run stop {}", run.spec.id)),
            Self::Grant { id, .. } => Some(format!("grant revoke {id}")),
            Self::Environment { hold, .. } => Some(format!("env suspend {}", hold.env)),
        }
    }
}

impl Unsaved {
    pub fn add(&self, withdrawal: Withdrawal) {
        let (last, withdrawals) = &mut *self.numbered.lock();
        *last += 1;
        withdrawals.insert(*last, withdrawal.into());
        self.added.notify_one();
    }

    /// The oldest comes first.
    pub fn list(&self) -> Vec<(u64, Arc<Withdrawal>)> {
        self.numbered.lock().1.iter().map(|(number, withdrawal)| (*number, withdrawal.clone())).collect()
    }

    /// Returns false if another task was first.
    pub fn remove(&self, number: u64) -> bool {
        self.numbered.lock().1.remove(&number).is_some()
    }
}
