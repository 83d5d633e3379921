//! What a replica remembers of the store. It puts back from this what a failover has lost, and it checks a run's
//! chains against this before it signs their list. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::database::{Known, News, Peer};
use super::pacing::Pacing;
use super::timing::KEPT_FOR;
use crate::store::{Change, RunRow, StoredRun, Suspension, Version};
use crate::wire::RunId;

#[derive(Default)]
pub(super) struct Mirror {
    pub known: Known,
    /// The runs that had started by this revision may lack records.
    pub gap: Version,
    /// These are the other replicas, as of the last look.
    pub peers: Vec<Peer>,
    pub pacing: Pacing,
    runs: BTreeMap<RunId, MirroredRun>,
    suspensions: BTreeMap<Arc<str>, Suspension>,
}

struct MirroredRun {
    row: RunRow,
    witness: Witness,
    ended_at: Option<Instant>,
}

/// What this replica has itself seen of a run.
#[derive(Clone, Default)]
pub(super) struct Witness {
    /// This is when it first saw the run live, if it ever did.
    pub since: Option<Timestamp>,
    /// Each chain that has begun, and the replica that writes it.
    pub chains: BTreeMap<String, String>,
}

/// Where the store differs from the mirror.
#[derive(Default)]
pub(super) struct Difference {
    /// The store has an earlier version of these runs.
    pub outdated: Vec<RunRow>,
    pub missing: Vec<RunRow>,
}

impl Mirror {
    /// Takes in a page of changes. `is_first` leaves out the runs that had ended before this replica started.
    pub fn take_runs(&mut self, rows: &[RunRow], is_first: bool, now: (Instant, Timestamp)) {
        for row in rows.iter().filter(|row| !is_first || row.ended.is_none()) {
            self.merge(row.clone(), now);
        }
    }

    /// Takes in the rest of the news, once every page of runs is in.
    pub fn take_news(&mut self, news: &News, own_name: &str) {
        self.known.revision = self.known.revision.max(news.revision);
        self.gap = self.gap.max(news.gap);
        self.peers = news.replicas.iter().filter(|peer| peer.name != own_name).cloned().collect();
        for begun in &news.chains {
            if let Some(run) = self.runs.get_mut(&begun.run) {
                run.witness.chains.entry(begun.chain.clone()).or_insert_with(|| begun.replica.clone());
            }
        }
        news.suspensions.iter().cloned().for_each(|suspension| self.merge_suspension(suspension));
    }

    /// Takes in a change of this replica's own, so that it can be put back before it has been followed.
    pub fn take_change(&mut self, change: Change, version: Version, now: (Instant, Timestamp)) {
        self.known.revision = self.known.revision.max(version);
        let (run, ended) = match change {
            Change::Start(run) | Change::Update(run, _) => (run, None),
            Change::End(run, why) => (run, Some(why)),
            Change::Suspend(env, by) => {
                return self.merge_suspension(Suspension { env, is_suspended: true, by, version });
            }
            Change::Resume(env, by) => {
                return self.merge_suspension(Suspension { env, is_suspended: false, by, version });
            }
        };
        let first_version = self.row_of(&run).map_or(version, |row| row.first_version);
        self.merge(RunRow { run, version, first_version, ended }, now);
    }

    /// The version of the live run that `change` would update or end.
    pub fn version_before(&self, change: &Change) -> Option<Version> {
        let (Change::Update(run, _) | Change::End(run, _)) = change else { return None };
        self.row_of(run).filter(|row| row.ended.is_none()).map(|row| row.version)
    }

    /// The version with which the store has the run's end, if this replica has seen that.
    pub fn end_of(&self, run: &StoredRun) -> Option<Version> {
        self.row_of(run).filter(|row| row.ended.is_some()).map(|row| row.version)
    }

    pub fn run_ids(&self) -> Vec<RunId> {
        self.runs.keys().cloned().collect()
    }

    pub fn suspensions(&self) -> Vec<Suspension> {
        self.suspensions.values().cloned().collect()
    }

    pub fn witness(&self, run: &RunId) -> Witness {
        self.runs.get(run).map(|run| run.witness.clone()).unwrap_or_default()
    }

    /// Compares every run with the store's row of it. Each list comes in the order of the versions.
    pub fn compare(&self, stored: &[RunRow]) -> Difference {
        let stored: BTreeMap<_, _> = stored.iter().map(|row| (&row.run.spec.id, row)).collect();
        let mut rows: Vec<_> = self.runs.values().map(|run| &run.row).collect();
        rows.sort_by_key(|row| row.version);
        let mut difference = Difference::default();
        for own in rows {
            match stored.get(&own.run.spec.id).filter(|stored| stored.run.spec.is_same_run(&own.run.spec)) {
                Some(stored) if own.supersedes(stored) => difference.outdated.push(own.clone()),
                Some(_) => {}
                None => difference.missing.push(own.clone()),
            }
        }
        difference
    }

    pub fn remove(&mut self, run: &RunId) {
        self.runs.remove(run);
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.runs.retain(|_, run| run.ended_at.is_none_or(|ended| now - ended < KEPT_FOR));
    }

    fn row_of(&self, run: &StoredRun) -> Option<&RunRow> {
        self.runs.get(&run.spec.id).map(|known| &known.row).filter(|row| row.run.spec.is_same_run(&run.spec))
    }

    fn merge(&mut self, row: RunRow, (instant, time): (Instant, Timestamp)) {
        let ended_at = row.ended.map(|_| instant);
        match self
            .runs
            .get_mut(&row.run.spec.id)
            .filter(|known| known.row.run.spec.is_same_run(&row.run.spec))
        {
            Some(known) if row.supersedes(&known.row) => {
                known.row = row;
                known.ended_at = ended_at;
            }
            Some(_) => {}
            None => {
                self.pacing.note_start(instant);
                let witness = Witness { since: row.ended.is_none().then_some(time), ..Witness::default() };
                self.runs.insert(row.run.spec.id.clone(), MirroredRun { row, witness, ended_at });
            }
        }
    }

    fn merge_suspension(&mut self, suspension: Suspension) {
        if self.suspensions.get(&suspension.env).is_none_or(|known| known.version < suspension.version) {
            self.suspensions.insert(suspension.env.clone(), suspension);
        }
    }
}
