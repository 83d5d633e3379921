//! The runs and suspensions that are in force in this process, with their records.
//!
//! Whether a change is a command's or another replica's, it comes in through [`Runs::take_up`] or
//! [`Runs::take_up_suspension`], and the higher version wins. Requests only read.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Mutex, RwLock};

use super::suspensions::{Hold, Suspensions};
use super::table::RunTable;
use super::{Account, Identity, InForce, NewRun, Questions, Run};
use crate::audit::record::{NewPolicy, RunKind};
use crate::audit::{
    Action, Actor, Event, FolderError, Journal, JournalError, LogUnavailable, StartMode, Totals, Why,
};
use crate::policy::RunRules;
use crate::store::{
    Change, Credentials, Kept, KeptRun, Owner, RunRow, RunSpec, Store, StoreError, StoredRun, Suspension,
    Usage, Version,
};
use crate::wire::{Reason, RunId};

pub const MAX_LIVE_RUNS: usize = 10_000;

pub struct Runs {
    pub questions: Questions,
    pub store: Arc<dyn Store>,
    table: RwLock<RunTable>,
    journal: Arc<Journal>,
    /// This is held while a change is put in force, so that an older one cannot overtake it.
    changing: Mutex<()>,
    ending: Mutex<BTreeMap<RunId, EndingRun>>,
}

/// A run that is refused, and whose chain has not been ended.
struct EndingRun {
    run: Arc<Run>,
    why: Why,
    /// The chain's end waits for the attempt to store the run's, since a crash between the two would revive the run.
    is_due: bool,
}

/// What a row has changed.
pub enum TakenUp {
    Nothing,
    Started(Arc<Run>),
    Changed(Arc<Run>),
    Ended(Arc<Run>),
    /// The store takes a run for live that has ended here.
    Revived,
}

/// What the policy gives a run in one environment.
pub struct RunPolicy<'a> {
    pub environment: Arc<str>,
    pub in_force: &'a InForce,
    /// Whether some environment serves clients that have no token.
    pub serves_tokenless: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("the run id {0} has been used; choose another, or leave it out")]
    Used(RunId),
    #[error("{0} is bound to the live run {1}; stop that run first")]
    Bound(IpAddr, RunId),
    #[error("{MAX_LIVE_RUNS} runs are live, which is the most; stop some first")]
    TooMany,
    #[error(
        "{0} runs are live, and the limit on open files leaves no room for another and its connections; \
         stop some, or raise `ulimit -Hn`"
    )]
    Descriptors(usize),
    #[error("the run {0} has ended")]
    Ended(RunId),
    #[error("there is no run of that id")]
    Unknown(RunId),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Log(#[from] LogUnavailable),
    #[error("a run on another replica has just taken that id or that address")]
    Taken,
}

impl Runs {
    /// Takes up the runs and suspensions that a log folder has kept.
    pub async fn restore<'a>(
        journal: Arc<Journal>,
        store: Arc<dyn Store>,
        kept: Kept,
        policy: impl Fn(Arc<str>) -> RunPolicy<'a>,
    ) -> Result<Self, RunError> {
        let mut table = RunTable::default();
        for env in kept.suspended {
            table.suspensions.take_up(&Suspension {
                env,
                is_suspended: true,
                by: Actor::outgate(),
                version: 0,
            });
        }
        let runs = Self {
            questions: Questions::default(),
            store,
            table: RwLock::new(table),
            journal,
            changing: Mutex::default(),
            ending: Mutex::default(),
        };
        for (stored, kept) in kept.runs {
            match kept {
                KeptRun::Live { spent } => {
                    let run = runs.open(&stored, &policy(stored.env.clone()), StartMode::Resume, spent)?;
                    runs.table.write().add(run);
                    continue;
                }
                KeptRun::Ending => {
                    runs.journal.end_abandoned(&stored.spec.id).await?;
                    runs.store.save(Change::End(stored.clone(), Why::Expired)).await?;
                    runs.store.chain_ended(&stored.spec.id).await?;
                }
                KeptRun::Ended => {}
            }
            runs.retire(&stored.spec);
        }
        Ok(runs)
    }

    pub fn identify(&self, credentials: Option<&Credentials>, client: IpAddr) -> Result<Identity, Reason> {
        self.table.read().identify(credentials, client)
    }

    pub fn is_suspended(&self, environment: &str) -> bool {
        self.table.read().suspensions.contains(environment)
    }

    pub fn count(&self) -> usize {
        let table = self.table.read();
        table.live.len() + table.starting.len()
    }

    pub fn live(&self) -> Vec<Arc<Run>> {
        self.table.read().live.values().cloned().collect()
    }

    pub fn live_and_starting(&self) -> Vec<Arc<Run>> {
        let table = self.table.read();
        table.live.values().chain(table.starting.values()).cloned().collect()
    }

    pub fn find(&self, id: &RunId) -> Result<Arc<Run>, RunError> {
        let table = self.table.read();
        let missing = if table.knows(id) { RunError::Ended } else { RunError::Unknown };
        table.live.get(id).cloned().ok_or_else(|| missing(id.clone()))
    }

    /// Reserves a new run's id and address, and opens its chain. Follow it with [`take_up`](Self::take_up) once the
    /// run is stored, or else with [`abandon`](Self::abandon) or [`revoke`](Self::revoke).
    pub fn reserve(&self, stored: &StoredRun, policy: &RunPolicy<'_>) -> Result<Arc<Run>, RunError> {
        let _changing = self.changing.lock();
        self.check_room_for(&stored.spec)?;
        let run = match self.open(stored, policy, StartMode::Fresh, Usage::default()) {
            Err(FolderError::Used(_)) => return Err(RunError::Used(stored.spec.id.clone())),
            opened => opened?,
        };
        self.store.begin_run(run.id()).inspect_err(|_| self.abandon(&run))?;
        self.table.write().starting.insert(run.id().clone(), run.clone());
        Ok(run)
    }

    /// Gives up a run that the store has not taken.
    pub fn abandon(&self, run: &Run) {
        self.table.write().stop_starting(&run.spec);
        // The chain is ended, so that the log stays whole.
        let _ = run.chain.try_end(Why::Stopped, None);
    }

    /// Brings a run in line with its row. `policy` is that of the row's environment.
    pub fn take_up(&self, row: &RunRow, policy: &RunPolicy<'_>) -> Result<TakenUp, RunError> {
        let _changing = self.changing.lock();
        let spec = &row.run.spec;
        let (known, has_ended) = {
            let table = self.table.read();
            (table.get(spec).cloned(), table.has_ended(spec))
        };
        Ok(match (known, row.ended) {
            (known, Some(why)) => {
                match &known {
                    Some(run) => self.end(run, why),
                    None if has_ended => {}
                    None => self.retire(spec),
                }
                self.let_chain_end(&spec.id);
                known.map_or(TakenUp::Nothing, TakenUp::Ended)
            }
            (None, None) if has_ended => TakenUp::Revived,
            (None, None) => {
                let run = self.open(&row.run, policy, StartMode::Resume, Usage::default())?;
                run.version.store(row.version, Ordering::Release);
                self.table.write().add(run.clone());
                TakenUp::Started(run)
            }
            (Some(run), None) => {
                let is_newer = self.update(&run, &row.run, row.version, policy);
                let mut table = self.table.write();
                match table.stop_starting(spec) {
                    Some(_) => {
                        table.add(run.clone());
                        TakenUp::Started(run)
                    }
                    None if is_newer => TakenUp::Changed(run),
                    None => TakenUp::Nothing,
                }
            }
        })
    }

    /// Stores a change to a run's environment or answers, and gives the row that is to be put in force. The caller
    /// must have the run's turn.
    pub async fn amend<T>(
        &self,
        run: &Run,
        change: impl Fn(&mut StoredRun) -> T,
    ) -> Result<(RunRow, T), RunError> {
        loop {
            let (mut stored, version) = {
                let _changing = self.changing.lock();
                (run.stored(), run.version())
            };
            stored.answers.drop_expired(crate::audit::now());
            let outcome = change(&mut stored);
            let saved = match run.kind {
                RunKind::Run => self.store.save(Change::Update(stored.clone(), version)).await,
                // A process's own run ends with the process, and so is not stored.
                RunKind::Process | RunKind::Exec => Ok(version + 1),
            };
            match saved {
                Ok(version) => {
                    return Ok((RunRow { run: stored, version, first_version: 0, ended: None }, outcome));
                }
                Err(StoreError::Conflict) => self.store.catch_up().await.map_err(StoreError::made_certain)?,
                Err(error) => return Err(error.into()),
            }
            if run.version() == version {
                return Err(RunError::Ended(run.id().clone()));
            }
        }
    }

    /// Puts a row from [`amend`](Self::amend) in force, for a process's own run too.
    pub fn take_up_amendment(&self, run: &Run, row: &RunRow, policy: &RunPolicy<'_>) {
        let _changing = self.changing.lock();
        self.update(run, &row.run, row.version, policy);
    }

    /// Takes a grant away, whatever the store says.
    pub fn revoke_grant(&self, run: &Run, id: &str) {
        let _changing = self.changing.lock();
        run.revoke_grant(id);
    }

    /// Refuses the run from now on, whatever the store says.
    pub fn revoke(&self, run: &Arc<Run>, why: Why) {
        let _changing = self.changing.lock();
        self.end(run, why);
    }

    /// Lets the run's chain be ended. Call it after trying to store the run's end, whether or not that worked.
    pub fn let_chain_end(&self, id: &RunId) {
        self.ending.lock().entry(id.clone()).and_modify(|ending| ending.is_due = true);
    }

    /// Lists the runs that [`finish`](Self::finish) is due for.
    pub fn due_to_finish(&self) -> Vec<(Arc<Run>, Why)> {
        self.ending
            .lock()
            .values()
            .filter(|ending| ending.is_due)
            .map(|ending| (ending.run.clone(), ending.why))
            .collect()
    }

    /// Ends the chain of a revoked run, once its connections have been cut. It may be called twice.
    pub async fn finish(&self, run: &Run, why: Why) -> Result<Totals, RunError> {
        // `exec` ends its own chain, once it has ended the sandbox and proven it a last time.
        if run.kind == RunKind::Exec {
            run.chain.quiet().await;
            return Ok(run.chain.totals());
        }
        // If the log is failing, `run_end` stays queued.
        let ended = run.end_chain(why).await;
        self.ending.lock().remove(run.id());
        let totals = ended?;
        self.store.chain_ended(run.id()).await?;
        Ok(totals)
    }

    /// Suspends an environment, whatever the store says, until the hold is released.
    pub fn hold(&self, hold: &Hold, by: &Actor) {
        self.change_suspensions(&hold.env, by, |suspensions| suspensions.hold(hold.clone()));
    }

    pub fn is_held(&self, hold: &Hold) -> bool {
        self.table.read().suspensions.is_held(hold)
    }

    pub fn release(&self, hold: &Hold, by: &Actor) {
        self.change_suspensions(&hold.env, by, |suspensions| suspensions.release(hold));
    }

    /// Returns true if that has suspended or resumed the environment.
    pub fn take_up_suspension(&self, suspension: &Suspension) -> bool {
        let is_news = self.table.read().suspensions.is_news(suspension);
        is_news
            && self.change_suspensions(&suspension.env, &suspension.by, |suspensions| {
                suspensions.take_up(suspension)
            })
    }

    /// Writes each run's `suppressed` counts, and stores its spending. Call it once a second.
    pub fn flush(&self) {
        for run in self.live() {
            run.account.flush(&run.chain, None);
        }
    }

    /// Stores the id of the process's own run, so that the next process continues it after a crash.
    pub fn remember_process(&self, process: &Run) -> Result<(), RunError> {
        self.store.begin_process(process.id())?;
        // Each process repeats the suspensions, so that they can be rebuilt from its log alone.
        for env in self.table.read().suspensions.stored() {
            let action = Action::EnvStillSuspended { env };
            process.chain.append(Event::Control(&action)).map_err(|_| LogUnavailable)?;
        }
        Ok(())
    }

    /// Returns false if the run has this version already, or a later one.
    fn update(&self, run: &Run, stored: &StoredRun, version: Version, policy: &RunPolicy<'_>) -> bool {
        if version <= run.version() {
            return false;
        }
        run.version.store(version, Ordering::Release);
        if run.differs_by_a_move(stored) {
            run.record_move(&stored.env, policy.record(&run.spec, stored.answers.rules.as_ref()));
        }
        let before = run.answers();
        run.set_terms(stored.env.clone(), stored.answers.clone());
        self.questions.settle(&before, &run.answers());
        true
    }

    fn end(&self, run: &Arc<Run>, why: Why) {
        run.end();
        if !self.table.read().has_ended(&run.spec) {
            self.retire(&run.spec);
            if run.kind == RunKind::Run {
                self.ending
                    .lock()
                    .insert(run.id().clone(), EndingRun { run: run.clone(), why, is_due: false });
            }
        }
    }

    /// Each run in the environment hears of a resumption before it is served again, and of a suspension after.
    fn change_suspensions(&self, env: &str, by: &Actor, change: impl FnOnce(&mut Suspensions)) -> bool {
        let _changing = self.changing.lock();
        let mut suspensions = self.table.read().suspensions.clone();
        let was_suspended = suspensions.contains(env);
        change(&mut suspensions);
        let is_suspended = suspensions.contains(env);
        if was_suspended && !is_suspended {
            self.tell_runs_in(env, &Action::EnvResume { env, by });
        }
        self.table.write().suspensions = suspensions;
        if is_suspended && !was_suspended {
            self.tell_runs_in(env, &Action::EnvSuspend { env, by });
        }
        was_suspended != is_suspended
    }

    fn tell_runs_in(&self, environment: &str, action: &Action<'_>) {
        for run in self.live().iter().filter(|run| *run.environment() == *environment) {
            // The error is ignored, since a live run's chain has ended only if the process is shutting down.
            let _ = run.chain.append_if_begun(Event::Control(action));
        }
    }

    fn check_room_for(&self, spec: &RunSpec) -> Result<(), RunError> {
        let table = self.table.read();
        if table.knows(&spec.id) || table.starting.contains_key(&spec.id) {
            return Err(RunError::Used(spec.id.clone()));
        }
        if let Some(client) = spec.client {
            let starting =
                || table.starting.values().find(|run| run.spec.client == Some(client)).map(|run| run.id());
            if let Some(holder) = table.holder(client).or_else(starting) {
                return Err(RunError::Bound(client, holder.clone()));
            }
        }
        if table.live.len() + table.starting.len() >= MAX_LIVE_RUNS { Err(RunError::TooMany) } else { Ok(()) }
    }

    fn open(
        &self,
        StoredRun { spec, env, answers }: &StoredRun,
        policy: &RunPolicy<'_>,
        start_mode: StartMode,
        spent: Usage,
    ) -> Result<Arc<Run>, FolderError> {
        let account = Account::new(self.store.quota(Owner::Run(&spec.id), spent));
        let policy = policy.record(spec, answers.rules.as_ref());
        let run = NewRun {
            spec: spec.clone(),
            kind: RunKind::Run,
            environment: Some(env.clone()),
            policy,
            listen: None,
        };
        let (run, _) = run.begin(&self.journal, start_mode, account)?;
        run.set_terms(env.clone(), answers.clone());
        Ok(run)
    }

    fn retire(&self, spec: &RunSpec) {
        let forgotten = self.table.write().retire(spec);
        if let Some(forgotten) = forgotten {
            self.store.forget(Owner::Run(&forgotten));
        }
    }
}

impl<'a> RunPolicy<'a> {
    /// Gives the policy as one run's log records it. `tokenless` says that the run's sandbox could leave out
    /// the token and be served outside the run.
    pub fn record(&self, spec: &RunSpec, rules: Option<&'a Arc<RunRules>>) -> NewPolicy<'a> {
        NewPolicy {
            rules,
            tokenless: self.serves_tokenless && spec.client.is_none(),
            ..self.in_force.record()
        }
    }
}
