//! What the model database holds, and its transactions. Each mirrors a statement of `src/store/postgres`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use outgate::audit::Totals;
use outgate::audit::outbox::Batch;
use outgate::store::fleet::database::*;
use outgate::store::{Change, RunRow, StoredRun, Suspension, Version};
use outgate::wire::RunId;

/// It is small, so that the paging is put to the test.
const PAGE: usize = 3;

/// What is not in the tables, and so is not lost with them.
#[derive(Clone, Copy, Default)]
pub struct Server {
    /// This goes up with each failover.
    pub identity: u64,
    /// This goes up with each restart too.
    pub start: u64,
    pub clock: Duration,
}

#[derive(Clone, Default)]
pub struct Tables {
    revision: Version,
    timeline: String,
    server: u64,
    gap: Version,
    pruned: Version,
    /// Names are random, so rows that have one are kept in the order of their insertion.
    pub replicas: Vec<ReplicaRow>,
    pub runs: BTreeMap<RunId, Run>,
    pub suspensions: BTreeMap<Arc<str>, Suspension>,
    pub chains: Vec<Chain>,
    chains_begun: u64,
    /// By account, counter and replica.
    leases: BTreeMap<(String, String, String), LeaseRow>,
}

#[derive(Clone)]
pub struct ReplicaRow {
    pub name: String,
    timeline: String,
    progress: Progress,
    seen: Duration,
}

#[derive(Clone)]
pub struct Run {
    pub row: RunRow,
    revision: Version,
    pub list: Option<String>,
}

#[derive(Clone)]
pub struct Chain {
    run: RunId,
    id: String,
    number: u64,
    replica: String,
    seq: u64,
    totals: Totals,
    is_open: bool,
    pub lines: BTreeMap<u64, Arc<str>>,
}

#[derive(Clone)]
struct LeaseRow {
    held: u64,
    spent: u64,
    round: u64,
}

impl Tables {
    pub fn check_view(&self, server: Server, seat: &Seat) -> Result<()> {
        if *seat.view == self.view(server) { Ok(()) } else { Err(DatabaseError::Rewound) }
    }

    pub fn admit(&self, server: Server, seat: &Seat) -> Result<()> {
        self.check_view(server, seat)?;
        if seat.is_recovering || self.replica(&seat.replica).is_some() {
            Ok(())
        } else {
            Err(DatabaseError::Fenced)
        }
    }

    pub fn revision(&self) -> Version {
        self.revision
    }

    pub fn enter(&mut self, server: Server, name: &str, known: &Known) -> Entry {
        let written = self.replica(name).map(|replica| replica.progress.written);
        let has_lost = known.has_seen_loss || written.is_some_and(|written| written < known.written);
        if self.server != server.identity
            || self.revision < known.revision
            || (known.timeline.as_ref() == Some(&self.timeline) && has_lost)
        {
            self.server = server.identity;
            self.revision = (self.revision.max(known.revision) + 1).max(server.clock.as_micros() as u64);
            self.timeline = format!("{}/{}", server.identity, self.revision);
        }
        let replicas = self.replicas.iter().map(|replica| replica.name.clone()).collect();
        Entry {
            timeline: self.timeline.clone(),
            view: self.view(server),
            revision: self.revision,
            written,
            replicas,
        }
    }

    pub fn restore(&mut self, repairs: Repairs) -> Restored {
        let before = self.revision;
        let mut refused = Vec::new();
        for row in repairs.runs {
            match self.find(&row.run) {
                Some(stored) if !row.supersedes(&stored.row) => {}
                None if row.version <= self.pruned || self.runs.contains_key(&row.run.spec.id) => {
                    refused.push(row.run.spec.id)
                }
                _ => self.put(row),
            }
        }
        for suspension in repairs.suspensions {
            if suspension.version > self.suspensions.get(&suspension.env).map_or(0, |stored| stored.version) {
                self.revision += 1;
                self.suspensions.insert(suspension.env.clone(), suspension);
            }
        }
        self.gap = self.gap.max(repairs.gap);
        Restored { changes: self.revision - before, refused }
    }

    pub fn confirm(&mut self, server: Server, name: &str, written: u64) -> Version {
        if self.replica(name).is_none() {
            let row = ReplicaRow {
                name: name.into(),
                timeline: String::new(),
                progress: Progress::default(),
                seen: server.clock,
            };
            self.replicas.push(row);
        }
        let replica = self.replicas.iter_mut().find(|replica| replica.name == name).unwrap();
        replica.timeline = self.timeline.clone();
        replica.progress.written = written;
        replica.seen = server.clock;
        self.revision += 1;
        self.revision
    }

    pub fn beat(&mut self, server: Server, name: &str, progress: Option<(Seat, Progress)>) -> Result<()> {
        progress.iter().try_for_each(|(seat, _)| self.check_view(server, seat))?;
        let replica =
            self.replicas.iter_mut().find(|replica| replica.name == name).ok_or(DatabaseError::Fenced)?;
        replica.seen = server.clock;
        let Some((_, progress)) = progress else { return Ok(()) };
        let stored = &mut replica.progress;
        stored.followed = stored.followed.max(progress.followed);
        stored.applied = stored.applied.max(progress.applied);
        if stored.written < progress.written_before {
            return Err(DatabaseError::Rewound);
        }
        stored.written = stored.written.max(progress.written);
        Ok(())
    }

    pub fn follow(&self, server: Server, cursor: &Cursor) -> News {
        let mut runs: Vec<_> = self.runs.values().filter(|run| run.revision > cursor.revision).collect();
        runs.sort_by_key(|run| run.revision);
        runs.truncate(PAGE);
        let is_news = |chain: &&Chain| match &cursor.chains {
            Some(number) => chain.number > number.parse().unwrap(),
            None => self.runs.get(&chain.run).is_some_and(|run| run.list.is_none()),
        };
        let begun = |chain: &Chain| BegunChain {
            run: chain.run.clone(),
            chain: chain.id.clone(),
            replica: chain.replica.clone(),
        };
        let peer = |replica: &ReplicaRow| Peer {
            name: replica.name.clone(),
            followed: replica.progress.followed,
            has_confirmed: replica.timeline == self.timeline,
            is_answering: server.clock - replica.seen < Duration::from_secs(2),
        };
        News {
            view: self.view(server),
            revision: self.revision,
            continues_after: runs.get(PAGE - 1).map(|last| last.revision),
            time: server.clock,
            gap: self.gap,
            runs: runs.iter().map(|run| run.row.clone()).collect(),
            suspensions: self.suspensions.values().cloned().collect(),
            chains: self.chains.iter().filter(is_news).map(begun).collect(),
            chains_cursor: self.chains_begun.to_string(),
            replicas: self.replicas.iter().map(peer).collect(),
        }
    }

    pub fn change(&mut self, change: Change) -> Outcome {
        let version = self.revision + 1;
        let (run, ended, expected) = match change {
            Change::Start(run) if self.runs.contains_key(&run.spec.id) => return Outcome::Found(None),
            Change::Start(run) => {
                self.put(RunRow { run, version, first_version: version, ended: None });
                return Outcome::Applied(version);
            }
            Change::Suspend(ref env, ref by) | Change::Resume(ref env, ref by) => {
                let is_suspended = matches!(change, Change::Suspend(..));
                self.suspensions.insert(
                    env.clone(),
                    Suspension { env: env.clone(), is_suspended, by: by.clone(), version },
                );
                self.revision = version;
                return Outcome::Applied(version);
            }
            Change::Update(run, expected) => (run, None, Some(expected)),
            Change::End(run, why) => (run, Some(why), None),
        };
        match self.find(&run).map(|stored| stored.row.clone()) {
            Some(stored)
                if stored.ended.is_none() && expected.is_none_or(|expected| expected == stored.version) =>
            {
                let run = if ended.is_some() { stored.run } else { run };
                self.put(RunRow { run, version, first_version: stored.first_version, ended });
                Outcome::Applied(version)
            }
            found => Outcome::Found(found.map(|stored| stored.version)),
        }
    }

    pub fn append(&mut self, replica: &str, batch: Batch, holes: Holes) -> u64 {
        let stored = self.chains.iter().find(|chain| *chain.id == *batch.chain).map_or(0, |chain| chain.seq);
        if holes == Holes::Refused && stored + 1 != batch.first_seq {
            return 0;
        }
        if batch.totals.allowed == 0 && self.runs.get(&batch.run).is_some_and(|run| run.list.is_some()) {
            return 0;
        }
        if self.chains.iter().all(|chain| *chain.id != *batch.chain) {
            self.chains_begun += 1;
            self.chains.push(Chain {
                run: batch.run,
                id: batch.chain.to_string(),
                number: self.chains_begun,
                replica: replica.into(),
                seq: 0,
                totals: batch.totals,
                is_open: true,
                lines: BTreeMap::new(),
            });
        }
        let chain = self.chains.iter_mut().find(|chain| *chain.id == *batch.chain).unwrap();
        let before = chain.lines.len();
        if chain.is_open && chain.seq < batch.last_seq {
            chain.seq = batch.last_seq;
            chain.totals = batch.totals;
            chain.is_open = batch.ended.is_none();
            chain.lines.extend(
                (batch.first_seq..).zip(str::from_utf8(&batch.lines).unwrap().lines().map(Arc::from)),
            );
        }
        (chain.lines.len() - before) as u64
    }

    pub fn lease(&mut self, replica: &str, round: u64, account: &str, claim: &Claim) -> Lease {
        let counter = claim.counter.to_string();
        let mut held_elsewhere = 0;
        let mut spent_elsewhere = 0;
        for ((.., other), lease) in
            self.leases.iter().filter(|(key, _)| key.0 == account && key.1 == counter && key.2 != replica)
        {
            held_elsewhere += lease.held;
            spent_elsewhere += if self.replica(other).is_some() { lease.spent } else { lease.held };
        }
        let granted = claim.grant(held_elsewhere);
        self.hold(replica, round, account, claim, granted);
        Lease { granted, spent_elsewhere }
    }

    pub fn hold(&mut self, replica: &str, round: u64, account: &str, claim: &Claim, held: u64) {
        let key = (account.into(), claim.counter.to_string(), replica.into());
        if self.leases.get(&key).is_none_or(|lease| lease.round < round) {
            self.leases.insert(key, LeaseRow { held, spent: claim.spent, round });
        }
    }

    /// Says of each replica that it has removed whether that had confirmed the timeline.
    pub fn fence(&mut self, server: Server, silence: Duration) -> Vec<bool> {
        let dead = self.replicas.extract_if(.., |replica| server.clock - replica.seen > silence);
        let had_confirmed: Vec<_> = dead.map(|replica| replica.timeline == self.timeline).collect();
        if had_confirmed.contains(&false) {
            self.gap = self.revision;
        }
        had_confirmed
    }

    pub fn abandoned_chains(&self) -> Vec<Abandoned> {
        let abandoned =
            self.chains.iter().filter(|chain| chain.is_open && self.replica(&chain.replica).is_none());
        let describe = |chain: &Chain| Abandoned {
            run: chain.run.clone(),
            chain: chain.id.clone(),
            seq: chain.seq,
            totals: chain.totals,
            last_line: chain.lines[&chain.seq].to_string(),
        };
        abandoned.map(describe).collect()
    }

    pub fn close_chain(&mut self, found: &Abandoned, lines: Vec<String>) {
        if let Some(chain) = self
            .chains
            .iter_mut()
            .find(|chain| chain.id == found.chain && chain.seq == found.seq && chain.is_open)
        {
            chain.lines.extend((chain.seq + 1..).zip(lines.into_iter().map(Arc::from)));
            chain.seq += 2;
            chain.is_open = false;
        }
    }

    pub fn endings(&self) -> impl Iterator<Item = Ending> {
        self.runs.iter().filter_map(|(id, run)| {
            let chains = || self.chains.iter().filter(|chain| chain.run == *id);
            let is_ready = self.replicas.iter().all(|replica| replica.progress.applied >= run.revision)
                && chains().all(|chain| !chain.is_open);
            Some(Ending {
                run: id.clone(),
                why: run.row.ended?,
                first_version: run.row.first_version,
                gap: self.gap,
                closing: match (&run.list, is_ready) {
                    (Some(_), _) => Closing::Closed,
                    (None, true) => Closing::Ready,
                    (None, false) => Closing::Waiting,
                },
                chains: chains()
                    .map(|chain| (chain.id.clone(), chain.lines[&chain.seq].to_string()))
                    .collect(),
            })
        })
    }

    pub fn close_run(&mut self, list: SignedList) {
        if let Some(run) = self.runs.get_mut(&list.run).filter(|run| run.row.ended.is_some()) {
            run.list.get_or_insert(list.line);
            self.leases.retain(|(account, ..), _| *account != format!("run {}", list.run));
        }
    }

    /// Removes the runs that have their list, and gives the export of each.
    pub fn prune(&mut self) -> Vec<(RunId, String)> {
        let closed: Vec<_> = self
            .runs
            .iter()
            .filter(|(_, run)| run.list.is_some())
            .map(|(id, _)| (id.clone(), self.export(id)))
            .collect();
        for (id, _) in &closed {
            self.pruned = self.pruned.max(self.runs.remove(id).unwrap().revision);
            self.chains.retain(|chain| chain.run != *id);
        }
        closed
    }

    pub fn export(&self, run: &RunId) -> String {
        let lines = self
            .chains
            .iter()
            .filter(|chain| chain.run == *run)
            .flat_map(|chain| chain.lines.values().map(Arc::as_ref));
        lines
            .chain(self.runs.get(run).and_then(|run| run.list.as_deref()))
            .flat_map(|line| [line, "\n"])
            .collect()
    }

    pub fn replica(&self, name: &str) -> Option<&ReplicaRow> {
        self.replicas.iter().find(|replica| replica.name == name)
    }

    fn view(&self, server: Server) -> String {
        format!("{} {}", self.timeline, server.start)
    }

    fn find(&self, run: &StoredRun) -> Option<&Run> {
        self.runs.get(&run.spec.id).filter(|stored| stored.row.run.spec.is_same_run(&run.spec))
    }

    fn put(&mut self, row: RunRow) {
        self.revision += 1;
        self.runs.insert(row.run.spec.id.clone(), Run { row, revision: self.revision, list: None });
    }
}
