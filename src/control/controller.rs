//! Lock, change, enforce, record.
//!
//! A command that takes access away holds even while the log or the store is failing. One that could
//! give access is refused then.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::command::{Command, Reply};
use super::error::{Error, ErrorKind};
use super::fleet::Fleet;
use super::host::{Host, Services};
use super::messages::{
    Answered, EnvironmentState, GrantState, Joined, QuestionState, ReplicaList, Started, Stopped,
};
use super::policy::{self, Reload};
use super::status::Status;
use super::{grants, pods, questions, runs};
use crate::audit::record::RunKind;
use crate::audit::{self, Action, Actor, Event, LogUnavailable, Totals, Why};
use crate::database::{DatabaseError, PATIENCE};
use crate::proxy::{DrainState, Listener, Party, Proxy};
use crate::state::{Run, RunError, Unsaved};
use crate::wire::Reason;

/// How long connections get to write their records once a shutdown has cut them.
const CUT_TIME: Duration = Duration::from_millis(500);

pub struct Controller {
    pub proxy: Arc<Proxy>,
    pub fleet: Option<Fleet>,
    /// Held for a whole command, so that the log tells commands in the order that they took effect.
    lock: tokio::sync::Mutex<()>,
    drain: Mutex<DrainState>,
    host: Mutex<Host>,
}

/// What a command has changed.
enum Change {
    Started {
        started: Started,
        bound: Option<IpAddr>,
    },
    Joined {
        joined: Joined,
        is_new: bool,
    },
    Stopped {
        run: Arc<Run>,
        unsaved: Unsaved,
    },
    Moved(Arc<Run>),
    /// Runs that nobody stopped.
    Ended(Why, Vec<(Arc<Run>, Unsaved)>),
    Suspension {
        env: Arc<str>,
        suspended: bool,
        unsaved: Unsaved,
    },
    Granted(GrantState),
    Revoked {
        run: Arc<Run>,
        grant: GrantState,
        unsaved: Unsaved,
    },
    Allowed(Answered),
    Denied(Arc<Run>, Answered),
    /// Nothing is left to record or to tell.
    Done,
    Draining,
    Reloaded,
    ShutDown(Why),
}

impl Controller {
    pub fn new(proxy: Arc<Proxy>, host: Host) -> Arc<Self> {
        let drain = Mutex::new(DrainState::Serving);
        let fleet = Fleet::of(&proxy);
        let controller =
            Self { proxy, fleet, lock: tokio::sync::Mutex::default(), drain, host: Mutex::new(host) };
        controller.update_guard(&controller.host.lock());
        Arc::new(controller)
    }

    /// Do not drop the future half way: a change would then stand without its record.
    pub async fn apply(&self, command: Command, by: &Actor) -> Result<Reply, Error> {
        let name = command.name();
        let is_shared = command.is_shared();
        let lock = self.lock.lock().await;
        let outcome = async {
            if is_shared {
                self.catch_up().await?;
            }
            let change = self.change(command, by).await?;
            self.enforce(&change);
            self.record(&change, by).await;
            self.complete(change).await
        };
        let reply = match outcome.await {
            Ok(reply) => reply,
            Err(error) => return Err(self.refuse(name, error, by).await),
        };
        drop(lock);
        match self.fleet.as_ref().filter(|_| is_shared) {
            Some(fleet) => self.spread(fleet, reply).await,
            None => Ok(reply),
        }
    }

    /// Takes up what other replicas have changed, and tells them how far this one is. Do not drop the future.
    pub async fn synchronize(&self) -> Result<(), RunError> {
        let Some(fleet) = self.fleet.as_ref().filter(|_| !self.has_shut_down()) else { return Ok(()) };
        let lock = timeout(PATIENCE, self.lock.lock()).await.or(Err(DatabaseError::Silent))?;
        self.catch_up().await?;
        drop(lock);
        let local = self.host.lock().local(&[]);
        fleet.beat(&self.proxy, local).await?;
        self.update_guard(&self.host.lock());
        Ok(())
    }

    /// For a replica that the others have given up for dead. They have closed its chains, so no flow may
    /// outlive its old name. Traffic must have been stopped.
    pub async fn rejoin(&self) -> Result<(), DatabaseError> {
        let _lock = self.lock.lock().await;
        let Some(fleet) = self.fleet.as_ref().filter(|_| !self.has_shut_down()) else { return Ok(()) };
        while self.proxy.has_flows() {
            crate::proxy::sweep(&self.proxy, DrainState::CutAll(Reason::LogUnavailable));
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        fleet.outbox.start_afresh();
        fleet.store.database.register(&fleet.outbox.replica()).await
    }

    /// Records that a request was refused. It is public for one that is too malformed to become a command.
    pub async fn refuse(&self, request: &str, error: Error, by: &Actor) -> Error {
        if !self.proxy.journal.is_failing() {
            self.write(&Action::Refused { request, error: &error.message, by }).await;
        }
        error
    }

    pub fn status(&self) -> Status<'_> {
        Status { proxy: &self.proxy, fleet: self.fleet.as_ref() }
    }

    /// None without a store.
    pub fn replicas(&self) -> Option<ReplicaList> {
        let fleet = self.fleet.as_ref()?;
        let local = self.host.lock().local(&[]);
        let own = fleet.describe(&self.proxy, local);
        Some(ReplicaList { replicas: [own].into_iter().chain(fleet.peers().iter().cloned()).collect() })
    }

    pub fn listeners(&self) -> Vec<Arc<Listener>> {
        self.host.lock().listeners.clone()
    }

    pub fn services(&self) -> Services {
        self.host.lock().services
    }

    pub fn is_stopping(&self) -> bool {
        *self.drain.lock() != DrainState::Serving
    }

    /// Ends the runs whose time is up, and sweeps the connections. Call it several times a second.
    pub fn tick(self: &Arc<Self>) {
        let now = audit::now();
        let live = self.proxy.runs.live();
        let expired: Vec<_> = live.iter().filter(|run| run.notice_expiry(now)).collect();
        if !expired.is_empty() {
            // Their connections are cut now, since a command that waits for the disk may hold the lock.
            for run in expired {
                self.sweep_run(run);
            }
            let controller = self.clone();
            tokio::spawn(async move { controller.apply(Command::ExpireRuns, &Actor::outgate()).await });
        }
        self.sweep();
    }

    /// Tells the guard which addresses this host has now.
    pub fn set_host_addresses(&self, addresses: Vec<IpAddr>) {
        let mut host = self.host.lock();
        host.addresses = addresses;
        self.update_guard(&host);
    }

    /// Returns once no connection is left.
    pub async fn drained(&self) {
        while self.proxy.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Call it under the lock.
    async fn catch_up(&self) -> Result<(), RunError> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        let mut ended = Vec::new();
        let followed = fleet.follow(&self.proxy, &mut ended).await;
        if !matches!(followed, Ok(None)) {
            self.sweep_all();
        }
        // If the log is failing, each `run_end` stays queued.
        join_all(ended.iter().map(|(run, why)| self.end_run(run, *why, None))).await;
        if let Some(revision) = followed? {
            fleet.has_followed(revision);
        }
        Ok(())
    }

    /// Waits until a change holds on every replica that answers.
    async fn spread(&self, fleet: &Fleet, reply: Reply) -> Result<Reply, Error> {
        // The change is in the store, so it holds whether or not this works.
        let _ = async {
            self.synchronize().await?;
            fleet.await_peers().await.map_err(RunError::from)
        }
        .await;
        let Reply::Stopped(Stopped { run, .. }) = reply else { return Ok(reply) };
        let totals = fleet.await_closing(&self.proxy, &run).await;
        Ok(Reply::Stopped(Stopped {
            run,
            totals: totals.map_err(|error| Error::after("the run is stopped", error))?,
        }))
    }

    /// Either makes the change, or fails and makes none.
    async fn change(&self, command: Command, by: &Actor) -> Result<Change, Error> {
        let proxy = &*self.proxy;
        let registry = &self.proxy.runs;
        // Once the chains have ended, nothing more could be recorded.
        if let (DrainState::CutAll(_), _)
        | (DrainState::Draining, Command::StartRun(_) | Command::Join { .. } | Command::Reload(_)) =
            (*self.drain.lock(), &command)
        {
            return Err(ErrorKind::Unavailable.because("the proxy is shutting down"));
        }
        Ok(match command {
            Command::StartRun(request) => Change::Started {
                bound: request.client,
                started: runs::start(proxy, request, self.listeners().into_iter().next()).await?,
            },
            Command::StopRun(id) => {
                let run = runs::find_sandbox(proxy, &id)?;
                Change::Stopped { unsaved: registry.revoke(&run, Why::Stopped).await?, run }
            }
            Command::MoveRun { .. } if proxy.process.kind == RunKind::Exec => {
                return Err(ErrorKind::Conflict
                    .because("an exec's sandbox was built for its environment; use `outgate grant add`"));
            }
            Command::MoveRun { run, env } => {
                let run = registry.find(&run)?;
                let snapshot = proxy.snapshot();
                self.check_log()?;
                registry
                    .move_run(&run, &snapshot.run_policy(runs::find_environment(&snapshot, &env)?))
                    .await?;
                Change::Moved(run)
            }
            Command::ExpireRuns => {
                let expired = registry.live().into_iter().filter(|run| !run.is_live(audit::now()));
                self.revoke_all(expired.collect(), Why::Expired).await?
            }
            Command::Join { pod, token } => {
                let (joined, is_new) = pods::join(proxy, &pod, token).await?;
                Change::Joined { joined, is_new }
            }
            Command::RecordProof { run, held, checks } => {
                let run = registry.find(&run)?;
                let recorded = pods::record_proof(proxy, &run, held, &checks).await;
                if held {
                    recorded.map(|()| Change::Done)?
                } else {
                    self.revoke_all(vec![run], Why::ProofFailed).await?
                }
            }
            Command::EndPods(ids) => {
                self.revoke_all(ids.iter().filter_map(|id| registry.find(id).ok()).collect(), Why::Exited)
                    .await?
            }
            Command::Suspend(name) => {
                let env = self.suspendable(&name)?;
                Change::Suspension { unsaved: registry.suspend(&env, by).await?, env, suspended: true }
            }
            Command::Resume(name) => {
                let env = self.suspendable(&name)?;
                self.check_log()?;
                registry.resume(&env).await?;
                Change::Suspension { env, suspended: false, unsaved: None }
            }
            Command::AddGrant(request) => Change::Granted(grants::add(proxy, request, by).await?),
            Command::RevokeGrant(id) => {
                let (run, grant) = grants::find(proxy, &id)?;
                Change::Revoked { unsaved: registry.revoke_grant(&run, &id).await?, run, grant }
            }
            Command::Allow { question, how } => {
                let question = self.find_question(&question).await?;
                Change::Allowed(questions::allow(proxy, question, how, by).await?)
            }
            Command::Deny { question } => {
                let (run, answered) = questions::deny(proxy, self.find_question(&question).await?).await?;
                Change::Denied(run, answered)
            }
            Command::ClaimApproval { run, question } => {
                questions::claim(proxy, &run, &question).await?;
                Change::Done
            }
            Command::Reload(reload) => {
                policy::announce(proxy, &reload.snapshot, by).await;
                self.swap(reload);
                Change::Reloaded
            }
            Command::Drain => {
                *self.drain.lock() = DrainState::Draining;
                Change::Draining
            }
            Command::ShutDown(why) => {
                let reason = if why == Why::Shutdown { Reason::Shutdown } else { Reason::RunEnded };
                *self.drain.lock() = DrainState::CutAll(reason);
                Change::ShutDown(why)
            }
        })
    }

    /// Judges the open connections that the change concerns again, and cuts those that are now refused.
    fn enforce(&self, change: &Change) {
        match change {
            // No open connection can hold a token that was made just now.
            Change::Started { bound: None, .. } | Change::Joined { .. } => {}
            Change::Started { bound: Some(address), .. } => {
                self.sweep_party(Party::Address(address.to_canonical()))
            }
            Change::Stopped { run, .. } | Change::Moved(run) | Change::Revoked { run, .. } => {
                self.sweep_run(run)
            }
            Change::Ended(_, runs) => runs.iter().for_each(|(run, _)| self.sweep_run(run)),
            // These take nothing from an open connection, but a request may be waiting for them.
            Change::Granted(_) | Change::Allowed(_) | Change::Denied(..) | Change::Done => {
                _ = self.proxy.next_epoch()
            }
            Change::Suspension { .. } | Change::Draining | Change::Reloaded | Change::ShutDown(_) => {
                self.sweep_all()
            }
        }
    }

    /// Writes an operator's action to the process's chain, and to those of the runs that it suspends or resumes.
    async fn record(&self, change: &Change, by: &Actor) {
        match change {
            Change::Started { started: Started { run, env, .. }, .. }
            | Change::Joined { joined: Joined { run, env, .. }, is_new: true } => {
                self.write(&Action::RunStart { subject: run, env, by }).await;
            }
            Change::Stopped { run, .. } => {
                self.write(&Action::RunStop { subject: run.id(), env: &run.environment(), by }).await;
            }
            Change::Moved(run) => {
                self.write(&Action::RunMove { subject: run.id(), env: &run.environment(), by }).await;
                // If the log is failing, the run's own record stays queued.
                let _ = run.chain.flush().await;
            }
            Change::Suspension { env, suspended, .. } => {
                let action =
                    if *suspended { Action::EnvSuspend { env, by } } else { Action::EnvResume { env, by } };
                self.proxy.runs.tell_runs_in(env, &action);
                self.write(&action).await;
                self.proxy.journal.maintain();
            }
            Change::Revoked { run, grant, .. } => {
                write(run, &Action::GrantRevoke { grant: &grant.id, by }).await
            }
            Change::Denied(run, Answered { host, port, .. }) => {
                write(run, &Action::AskDeny { host, port: *port, by }).await
            }
            // What gives access is on record before it takes effect.
            Change::Granted(_)
            | Change::Allowed(_)
            | Change::Joined { .. }
            | Change::Done
            | Change::Draining => {}
            Change::Reloaded => self.proxy.journal.maintain(),
            // The `run_end` of each chain tells of these.
            Change::Ended(..) | Change::ShutDown(_) => {}
        }
    }

    /// Ends the chains of what has been cut, and makes the reply.
    async fn complete(&self, change: Change) -> Result<Reply, Error> {
        Ok(match change {
            Change::Started { started, .. } => Reply::Started(started),
            Change::Joined { joined, .. } => Reply::Joined(joined),
            Change::Stopped { run, unsaved } => {
                let ended = self.end_run(&run, Why::Stopped, unsaved).await;
                let totals = ended.map_err(|error| Error::after("the run is stopped", error))?;
                Reply::Stopped(Stopped { run: run.id().clone(), totals })
            }
            Change::Moved(run) => Reply::Moved(self.status().run(run.id()).await?),
            Change::Ended(why, runs) => {
                for (run, unsaved) in runs {
                    if let Err(error) = self.end_run(&run, why, unsaved).await {
                        tracing::warn!("the run {} has ended, but {error}", run.id());
                    }
                }
                Reply::Done
            }
            Change::Suspension { env, suspended, unsaved } => {
                let done = "the environment is suspended, and that is stored as soon as it can be";
                unsaved.map_or(Ok(()), |error| Err(Error::after(done, error)))?;
                Reply::Environment(EnvironmentState { env: env.to_string(), suspended })
            }
            Change::Granted(grant) => Reply::Granted(grant),
            Change::Revoked { grant, unsaved, .. } => {
                unsaved.map_or(Ok(()), |error| {
                    Err(Error::after("the grant is revoked until the next start", error))
                })?;
                Reply::Revoked(grant)
            }
            Change::Allowed(answered) | Change::Denied(_, answered) => Reply::Answered(answered),
            Change::Done | Change::Draining | Change::Reloaded => Reply::Done,
            Change::ShutDown(why) => Reply::Stopped(Stopped {
                run: self.proxy.process.id().clone(),
                totals: self.end_all(why).await?,
            }),
        })
    }

    fn swap(&self, Reload { snapshot, listeners }: Reload) {
        let mut host = self.host.lock();
        host.listeners = listeners.iter().map(|(listener, _)| listener.clone()).collect();
        self.update_guard(&host);
        self.proxy.replace_snapshot(snapshot);
        for (listener, owner) in listeners {
            *listener.owner.write() = owner;
        }
    }

    fn update_guard(&self, host: &Host) {
        let local = host.local(&self.fleet.as_ref().map(Fleet::peers).unwrap_or_default());
        if *self.proxy.local() != local {
            self.proxy.replace_local(local);
        }
    }

    /// It may have opened on another replica since the last heartbeat.
    async fn find_question(&self, id: &str) -> Result<QuestionState, Error> {
        if let Some(fleet) = &self.fleet {
            let local = self.host.lock().local(&[]);
            fleet.beat(&self.proxy, local).await?;
        }
        questions::find(self.status().questions().requests, id)
    }

    /// A run that the store did not take now is tried again later, so only a failure of the first is an error.
    async fn revoke_all(&self, runs: Vec<Arc<Run>>, why: Why) -> Result<Change, RunError> {
        let mut revoked = Vec::new();
        for run in runs {
            match self.proxy.runs.revoke(&run, why).await {
                Ok(unsaved) => revoked.push((run, unsaved)),
                Err(error) if revoked.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(Change::Ended(why, revoked))
    }

    async fn end_run(&self, run: &Run, why: Why, unsaved: Unsaved) -> Result<Totals, RunError> {
        // `exec` ends its own chain, once it has ended the sandbox and proven it a last time.
        if run.kind == RunKind::Exec {
            run.chain.quiet().await;
            return Ok(run.chain.totals());
        }
        let ended = self.proxy.runs.finish(run, why).await;
        self.proxy.snapshot().inspector.forget(run.id());
        unsaved.map_or(ended, |error| Err(error.into()))
    }

    /// Live runs stay in the store, and go on at the next start.
    async fn end_all(&self, why: Why) -> Result<Totals, LogUnavailable> {
        let proxy = &self.proxy;
        // Each chain waits for its own open requests in any case.
        let _ = timeout(CUT_TIME, self.drained()).await;
        proxy.runs.flush();
        // The flush at the end reports what could not be written here.
        join_all(proxy.runs.live().iter().map(|run| run.end_chain(Why::Shutdown))).await;
        proxy.clients.flush(&proxy.process.chain, audit::now());
        let totals = proxy.process.end_chain(why).await?;
        proxy.runs.forget_process();
        proxy.journal.flush().await?;
        if let Some(fleet) = &self.fleet
            && let Err(error) = fleet.leave(proxy).await
        {
            tracing::warn!("this replica's leases stay taken: {error}");
        }
        Ok(totals)
    }

    /// An environment that a reload has removed can still be resumed.
    fn suspendable(&self, name: &str) -> Result<Arc<str>, Error> {
        match self.proxy.runs.is_suspended(name) {
            true => Ok(name.into()),
            false => runs::find_environment(&self.proxy.snapshot(), name),
        }
    }

    fn has_shut_down(&self) -> bool {
        matches!(*self.drain.lock(), DrainState::CutAll(_))
    }

    fn sweep(&self) {
        let drain = *self.drain.lock();
        crate::proxy::sweep(&self.proxy, drain);
    }

    fn sweep_all(&self) {
        self.proxy.revalidate();
        self.sweep();
    }

    /// The process's own run also stands for every client that has none.
    fn sweep_run(&self, run: &Arc<Run>) {
        if run.kind == RunKind::Run { self.sweep_party(Party::of_run(run)) } else { self.sweep_all() }
    }

    fn sweep_party(&self, party: Party) {
        let drain = *self.drain.lock();
        crate::proxy::sweep_party(&self.proxy, drain, party);
    }

    fn check_log(&self) -> Result<(), LogUnavailable> {
        if self.proxy.journal.is_failing() { Err(LogUnavailable) } else { Ok(()) }
    }

    async fn write(&self, action: &Action<'_>) {
        write(&self.proxy.process, action).await;
    }
}

async fn write(run: &Run, action: &Action<'_>) {
    if let Ok(receipt) = run.chain.append(Event::Control(action)) {
        // If the log is failing, the record stays queued, and no traffic flows until it is written.
        let _ = run.chain.commit(receipt).await;
    }
}
