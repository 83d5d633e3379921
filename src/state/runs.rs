//! Starting, moving and ending runs, with their records and their stored state.
//!
//! The caller does one such thing at a time. Requests only read.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::store::{Stage, StoredRun};
use super::table::RunTable;
use super::{
    Account, Answers, Credentials, Identity, InForce, NewRun, Questions, Run, RunSpec, Storage, StoreError,
    Usage,
};
use crate::audit::Actor;
use crate::audit::record::{NewPolicy, RunKind};
use crate::audit::{
    Action, Chain, Event, FolderError, Journal, JournalError, LogUnavailable, Receipt, StartMode, Totals, Why,
};
use crate::database::DatabaseError;
use crate::wire::{Reason, RunId};

pub const MAX_LIVE_RUNS: usize = 10_000;

pub struct Runs {
    pub questions: Questions,
    pub(super) table: RwLock<RunTable>,
    journal: Arc<Journal>,
    pub storage: Storage,
    suspensions_unsaved: Mutex<bool>,
}

/// The error of a change that is in force, but could not be stored.
pub type Unsaved = Option<StoreError>;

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
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error("a run on another replica has just taken that id or that address")]
    Taken,
}

impl Runs {
    /// Takes up the runs and suspensions that a log folder holds.
    pub async fn restore<'a>(
        journal: Arc<Journal>,
        storage: Storage,
        policy: impl Fn(Arc<str>) -> RunPolicy<'a>,
    ) -> Result<Self, RunError> {
        let runs = Self {
            questions: Questions::default(),
            table: RwLock::default(),
            journal,
            storage: storage.clone(),
            suspensions_unsaved: Mutex::default(),
        };
        let Some(store) = storage.folder() else { return Ok(runs) };
        runs.table.write().suspended = store.suspended()?;
        for (StoredRun { spec, env, answers }, stage) in store.runs()? {
            if stage == Stage::Live && Some(crate::audit::now()) < spec.expires {
                let spent = store.run_usage(&spec.id)?;
                let (run, _) = runs.open(spec, &policy(env), StartMode::Resume, spent)?;
                run.set_answers(answers);
                runs.table.write().add(run);
                continue;
            }
            if stage != Stage::Ended {
                runs.journal.end_abandoned(&spec.id).await?;
                store.advance_run(&spec.id, stage, Stage::Ended)?;
            }
            runs.retire(&spec);
        }
        Ok(runs)
    }

    pub fn identify(&self, credentials: Option<&Credentials>, client: IpAddr) -> Result<Identity, Reason> {
        self.table.read().identify(credentials, client)
    }

    pub fn is_suspended(&self, environment: &str) -> bool {
        self.table.read().suspended.contains(environment)
    }

    pub fn count(&self) -> usize {
        self.table.read().live.len()
    }

    pub fn live(&self) -> Vec<Arc<Run>> {
        self.table.read().live.values().cloned().collect()
    }

    pub fn find(&self, id: &RunId) -> Result<Arc<Run>, RunError> {
        let table = self.table.read();
        let missing = if table.knows(id) { RunError::Ended } else { RunError::Unknown };
        table.live.get(id).cloned().ok_or_else(|| missing(id.clone()))
    }

    /// Starts a run. It is served only once its `run_start` is written.
    pub async fn start(&self, spec: RunSpec, policy: &RunPolicy<'_>) -> Result<Arc<Run>, RunError> {
        self.check_room_for(&spec)?;
        if let Some(fleet) = self.storage.fleet()
            && !fleet.insert(&spec, &policy.environment).await?
        {
            return Err(RunError::Taken);
        }
        let (run, receipt) = match self.open(spec.clone(), policy, StartMode::Fresh, Usage::default()) {
            Err(FolderError::Used(_)) => return Err(RunError::Used(spec.id)),
            opened => opened?,
        };
        let stored = self.save(&run, &policy.environment, Answers::default()).map_err(RunError::from);
        if let Err(error) = stored.and(run.chain.commit(receipt).await.map_err(RunError::from)) {
            // The start has failed, so nobody gets the token. The chain is ended, so that the log stays
            // whole.
            let _ = run.chain.try_end(Why::Stopped);
            // The error is ignored, since the run may never have been stored.
            let _ = self.advance(&run, Stage::Live, Stage::Ended);
            if let Some(fleet) = self.storage.fleet() {
                // If this fails too, the run ends when its time is up.
                let _ = fleet.end(run.id(), Why::Stopped).await;
            }
            self.retire(&RunSpec { client: None, ..spec });
            return Err(error);
        }
        self.table.write().add(run.clone());
        Ok(run)
    }

    pub async fn move_run(&self, run: &Run, policy: &RunPolicy<'_>) -> Result<(), RunError> {
        if let Some(fleet) = self.storage.fleet()
            && !fleet.set_environment(run.id(), &policy.environment).await?
        {
            return Err(RunError::Ended(run.id().clone()));
        }
        self.save(run, &policy.environment, run.answers())?;
        run.move_to(policy.environment.clone(), policy.record(&run.spec), Chain::append)
            .map_err(|_| RunError::Ended(run.id().clone()))
    }

    /// Stores a change to the run's answers, and then puts it in force.
    pub async fn amend<T>(&self, run: &Run, change: impl Fn(&mut Answers) -> T) -> Result<T, RunError> {
        let amended = |answers| amended(answers, &change);
        let (answers, outcome) = match self.storage.fleet() {
            Some(fleet) => {
                fleet.amend(run.id(), amended).await?.ok_or_else(|| RunError::Ended(run.id().clone()))?
            }
            None => amended(run.answers()),
        };
        self.save(run, &run.environment(), answers.clone())?;
        self.set_answers(run, answers);
        Ok(outcome)
    }

    /// Takes a grant away, even if a log folder cannot store that.
    pub async fn revoke_grant(&self, run: &Run, id: &str) -> Result<Unsaved, RunError> {
        let remove = |answers: &mut Answers| answers.grants.retain(|grant| grant.id != id);
        if self.storage.fleet().is_some() {
            return self.amend(run, remove).await.map(|()| None);
        }
        let (answers, ()) = amended(run.answers(), remove);
        self.set_answers(run, answers.clone());
        Ok(self.save(run, &run.environment(), answers).err())
    }

    /// Refuses the run from now on, even if a log folder cannot store that. Call [`finish`](Self::finish)
    /// next.
    pub async fn revoke(&self, run: &Run, why: Why) -> Result<Unsaved, RunError> {
        if let Some(fleet) = self.storage.fleet() {
            fleet.end(run.id(), why).await?;
        }
        run.end();
        self.retire(&run.spec);
        Ok(self.advance(run, Stage::Live, Stage::Ending).err())
    }

    /// Ends the chain of a revoked run, once its connections have been cut.
    pub async fn finish(&self, run: &Run, why: Why) -> Result<Totals, RunError> {
        let totals = run.end_chain(why).await?;
        self.advance(run, Stage::Ending, Stage::Ended)?;
        Ok(totals)
    }

    /// A suspension holds even if a log folder cannot store it.
    pub async fn suspend(&self, environment: &Arc<str>, by: &Actor) -> Result<Unsaved, RunError> {
        if let Some(fleet) = self.storage.fleet() {
            fleet.set_suspended(environment, Some(by)).await?;
        }
        Ok(self.set_suspended(environment, true).err())
    }

    pub async fn resume(&self, environment: &Arc<str>) -> Result<(), RunError> {
        if let Some(fleet) = self.storage.fleet() {
            fleet.set_suspended(environment, None).await?;
        }
        Ok(self.set_suspended(environment, false)?)
    }

    fn set_suspended(&self, environment: &Arc<str>, suspend: bool) -> Result<(), StoreError> {
        let mut unsaved = self.suspensions_unsaved.lock();
        let mut suspended = self.table.read().suspended.clone();
        match suspend {
            true => suspended.insert(environment.clone()),
            false => suspended.remove(environment),
        };
        let stored = self.storage.folder().map_or(Ok(()), |store| store.set_suspended(suspended.clone()));
        if suspend || stored.is_ok() {
            self.table.write().suspended = suspended;
            *unsaved = stored.is_err();
        }
        stored
    }

    /// Writes each run's `suppressed` counts, and saves what is unsaved. Call it once a second.
    pub fn flush(&self) {
        for run in self.live() {
            run.account.flush(&run.chain, None);
        }
        let mut unsaved = self.suspensions_unsaved.lock();
        if let Some(store) = self.storage.folder().filter(|_| *unsaved) {
            let suspended = self.table.read().suspended.clone();
            *unsaved = store.set_suspended(suspended).is_err();
        }
    }

    /// Stores the id of the process's own run, so that the next process continues it after a crash.
    pub fn remember_process(&self, process: &Run) -> Result<(), RunError> {
        if let Some(store) = self.storage.folder() {
            store.set_process_run(Some(process.id()))?;
        }
        // Each process repeats the suspensions, so that they can be rebuilt from its log alone.
        for env in &self.table.read().suspended {
            let action = Action::EnvStillSuspended { env };
            process.chain.append(Event::Control(&action)).map_err(|_| LogUnavailable)?;
        }
        Ok(())
    }

    /// Notes that the process has ended its own chain, so that the next one does not continue it.
    pub fn forget_process(&self) {
        if let Some(Err(error)) = self.storage.folder().map(|store| store.set_process_run(None)) {
            tracing::warn!("{error}");
        }
    }

    fn check_room_for(&self, spec: &RunSpec) -> Result<(), RunError> {
        let table = self.table.read();
        if table.knows(&spec.id) {
            return Err(RunError::Used(spec.id.clone()));
        }
        if let Some((client, holder)) = spec.client.and_then(|client| Some((client, table.holder(client)?))) {
            return Err(RunError::Bound(client, holder.clone()));
        }
        if table.live.len() >= MAX_LIVE_RUNS {
            return Err(RunError::TooMany);
        }
        if self.journal.is_failing() { Err(LogUnavailable.into()) } else { Ok(()) }
    }

    pub(super) fn open(
        &self,
        spec: RunSpec,
        policy: &RunPolicy<'_>,
        start_mode: StartMode,
        spent: Usage,
    ) -> Result<(Arc<Run>, Receipt), FolderError> {
        let account = Account::new(spent, self.storage.for_run(&spec.id));
        let environment = Some(policy.environment.clone());
        let policy = policy.record(&spec);
        let run = NewRun { spec, kind: RunKind::Run, environment, policy, listen: None };
        run.begin(&self.journal, start_mode, account)
    }

    pub(super) fn retire(&self, spec: &RunSpec) {
        let forgotten = self.table.write().retire(spec);
        if let Some((store, forgotten)) = self.storage.folder().zip(forgotten) {
            store.forget_run(&forgotten);
        }
    }

    pub(super) fn set_answers(&self, run: &Run, answers: Answers) {
        let old = run.answers();
        run.set_answers(answers.clone());
        self.questions.settle(&old, &answers);
    }

    /// Stores a started run in the log folder. A process's own run ends with the process, and so is not
    /// stored.
    fn save(&self, run: &Run, environment: &Arc<str>, answers: Answers) -> Result<(), StoreError> {
        let Some(store) = self.storage.folder().filter(|_| run.kind == RunKind::Run) else { return Ok(()) };
        store.save_run(&StoredRun { spec: run.spec.clone(), env: environment.clone(), answers })
    }

    fn advance(&self, run: &Run, from: Stage, to: Stage) -> Result<(), StoreError> {
        self.storage.folder().map_or(Ok(()), |store| store.advance_run(run.id(), from, to))
    }
}

fn amended<T>(mut answers: Answers, change: impl Fn(&mut Answers) -> T) -> (Answers, T) {
    answers.drop_expired(crate::audit::now());
    let outcome = change(&mut answers);
    (answers, outcome)
}

impl<'a> RunPolicy<'a> {
    /// Gives the policy as one run's log records it. `tokenless` says that the run's sandbox could leave out
    /// the token and be served outside the run.
    pub fn record(&self, spec: &RunSpec) -> NewPolicy<'a> {
        NewPolicy { tokenless: self.serves_tokenless && spec.client.is_none(), ..self.in_force.record() }
    }
}
