//! What really happened in one simulation, whatever the replicas and the store say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use outgate::control::messages::Stopped;
use outgate::store::Credentials;
use parking_lot::Mutex;
use tokio::time::Instant;

pub const LOST_A_START: &str = "a failover lost a run's start";
pub const LOST_A_STOP: &str = "a failover lost a stop or a suspension";
pub const LOST_LINES: &str = "a failover lost lines";
pub const LOST_WITH_A_REPLICA: &str = "a replica was lost together with a failover";
pub const FENCED: &str = "a replica was fenced";
pub const PRUNED: &str = "a run was pruned";
pub const GIVING_FAILED: &str = "a command that gives failed for certain";
pub const GIVING_IN_DOUBT: &str = "a command that gives was not answered";
pub const UNCONFIRMED: &str = "a replica did not confirm a withdrawal";
pub const BUDGET_SPENT: &str = "a budget was used up";
pub const WHOLE_EXPORT: &str = "an export was whole";
pub const SITUATIONS: [&str; 11] = [
    LOST_A_START,
    LOST_A_STOP,
    LOST_LINES,
    LOST_WITH_A_REPLICA,
    FENCED,
    PRUNED,
    GIVING_FAILED,
    GIVING_IN_DOUBT,
    UNCONFIRMED,
    BUDGET_SPENT,
    WHOLE_EXPORT,
];

pub type Shared = Arc<Mutex<History>>;

pub struct History {
    start: Instant,
    pub story: Vec<String>,
    pub met: BTreeSet<&'static str>,
    /// Each entry is a promise, and how it was broken.
    pub broken: Vec<(&'static str, String)>,
    pub runs: BTreeMap<String, RunFacts>,
    /// A suspension has been reported as done, and no resumption can have taken effect since.
    pub is_suspended: bool,
    /// The operator's last word is a suspension, and every resumption since has failed.
    pub should_end_suspended: bool,
    /// A replica was ended, and took with it whatever it still had to undo or to store.
    pub lost_a_replica: bool,
    pub flows: u16,
}

#[derive(Default)]
pub struct RunFacts {
    /// This is set if the start was reported as done.
    pub credentials: Option<Credentials>,
    pub has_failed_to_start: bool,
    pub was_told_to_stop: bool,
    pub stopped: Option<Stopped>,
    pub grant: GrantFacts,
    /// The bytes that each flow has sent, by the number that its decision has as its port.
    pub sent: BTreeMap<u16, u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum GrantFacts {
    /// None was asked for, or the command failed for certain, or its revocation was reported as done.
    #[default]
    Absent,
    /// A command is under way, or has failed to revoke it.
    Changing,
    /// The command failed, and said that it would be undone.
    InDoubt,
    Given,
}

impl History {
    pub fn new() -> Shared {
        Arc::new(Mutex::new(Self {
            start: Instant::now(),
            story: Vec::new(),
            met: BTreeSet::new(),
            broken: Vec::new(),
            runs: BTreeMap::new(),
            is_suspended: false,
            should_end_suspended: false,
            lost_a_replica: false,
            flows: 0,
        }))
    }

    pub fn tell(&mut self, event: impl Display) {
        self.story.push(format!("{:6} {event}", self.start.elapsed().as_millis()));
    }

    pub fn meet(&mut self, situation: &'static str) {
        if self.met.insert(situation) {
            self.tell(situation);
        }
    }

    pub fn break_promise(&mut self, promise: &'static str, detail: impl Display) {
        if self.broken.iter().all(|(broken, _)| *broken != promise) {
            self.tell(format_args!("BROKEN: {promise}: {detail}"));
            self.broken.push((promise, detail.to_string()));
        }
    }

    /// Breaks a promise that no fleet can keep once a failover has lost what only an absent replica knew.
    pub fn break_unless_lost(&mut self, promise: &'static str, detail: impl Display) {
        if !self.met.contains(LOST_WITH_A_REPLICA) {
            self.break_promise(promise, detail);
        }
    }

    pub fn run(&mut self, id: &str) -> &mut RunFacts {
        self.runs.entry(id.into()).or_default()
    }
}
