//! Lock, change, enforce, record.
//!
//! A command that takes access away holds even while the log or the store is failing. One that could
//! give access is refused then.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::command::{Command, Reply};
use super::error::{Error, ErrorKind};
use super::messages::{
    Answered, ConnectionList, ConnectionState, EnvironmentState, GrantList, GrantState, QuestionList,
    RunList, RunState, Started, Stopped,
};
use super::policy::{self, Reload};
use super::{grants, questions, runs};
use crate::audit::record::RunKind;
use crate::audit::{self, Action, Actor, Event, LogUnavailable, Totals, Why};
use crate::policy::Local;
use crate::proxy::{DrainState, Listener, Proxy};
use crate::state::{Run, RunError, StoreError};
use crate::wire::{Reason, RunId, Target};

/// How long connections get to write their records once a shutdown has cut them.
const CUT_TIME: Duration = Duration::from_millis(500);

pub struct Controller {
    pub proxy: Arc<Proxy>,
    pub services: Services,
    /// Held for a whole command, so that the log tells commands in the order that they took effect.
    lock: tokio::sync::Mutex<()>,
    drain: Mutex<DrainState>,
    listeners: Mutex<Vec<Arc<Listener>>>,
}

/// Where the process listens, beside the proxy.
#[derive(Clone, Copy, Default)]
pub struct Services {
    pub metrics: Option<SocketAddr>,
    pub console: Option<SocketAddr>,
}

/// What a command has changed. Where there is a `stored`, the change holds even if that is an error.
enum Change {
    Started { started: Started, binds_address: bool },
    Stopped { run: Arc<Run>, stored: Result<(), StoreError> },
    Moved(Arc<Run>),
    Expired(Vec<(Arc<Run>, Result<(), StoreError>)>),
    Suspension { env: Arc<str>, suspended: bool, stored: Result<(), StoreError> },
    Granted(GrantState),
    Revoked { run: Arc<Run>, grant: GrantState, stored: Result<(), StoreError> },
    Allowed(Answered),
    Denied(Arc<Run>, Answered),
    Claimed,
    Reloaded,
    Draining,
    ShutDown(Why),
}

impl Controller {
    /// `listeners` are those in this host's network, and `addresses` are the host's.
    pub fn new(
        proxy: Arc<Proxy>,
        listeners: Vec<Arc<Listener>>,
        services: Services,
        addresses: Vec<IpAddr>,
    ) -> Arc<Self> {
        let (drain, listeners) = (Mutex::new(DrainState::Serving), Mutex::new(listeners));
        let controller = Self { proxy, services, lock: tokio::sync::Mutex::default(), drain, listeners };
        controller.set_host_addresses(addresses);
        Arc::new(controller)
    }

    /// Do not drop the future half way: a change would then stand without its record.
    pub async fn apply(&self, command: Command, by: &Actor) -> Result<Reply, Error> {
        let _lock = self.lock.lock().await;
        let name = command.name();
        let outcome = async {
            let change = self.change(command, by).await?;
            self.enforce(&change);
            self.record(&change, by).await;
            self.complete(change).await
        };
        match outcome.await {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.refuse(name, error, by).await),
        }
    }

    /// Records that a request was refused. It is public for one that is too malformed to become a command.
    pub async fn refuse(&self, request: &str, error: Error, by: &Actor) -> Error {
        if !self.proxy.journal.is_failing() {
            self.write(&Action::Refused { request, error: &error.message, by }).await;
        }
        error
    }

    pub fn list_runs(&self) -> RunList {
        let mut runs: Vec<_> =
            runs::sandboxes(&self.proxy).iter().map(|run| runs::describe(&self.proxy, run)).collect();
        runs.sort_by(|a, b| (a.started, &a.run).cmp(&(b.started, &b.run)));
        RunList { runs }
    }

    pub fn show_run(&self, id: &RunId) -> Result<RunState, Error> {
        Ok(runs::describe(&self.proxy, &*runs::find_sandbox(&self.proxy, id)?))
    }

    /// The longest open first.
    pub fn list_connections(&self, id: &RunId) -> Result<ConnectionList, Error> {
        let mut flows = self.proxy.flows_of(runs::find(&self.proxy, id)?.id());
        flows.sort_by_key(|(_, age, _)| std::cmp::Reverse(*age));
        let describe =
            |(Target { host, port }, age, [bytes_up, bytes_down]): (Target, Duration, [u64; 2])| {
                ConnectionState { host, port, duration_ms: age.as_millis() as u64, bytes_up, bytes_down }
            };
        Ok(ConnectionList { connections: flows.into_iter().map(describe).collect() })
    }

    pub fn list_grants(&self) -> GrantList {
        GrantList { grants: grants::list(&self.proxy).into_iter().map(|(_, grant)| grant).collect() }
    }

    /// The oldest first.
    pub fn list_questions(&self) -> QuestionList {
        let mut requests: Vec<_> =
            self.proxy.questions().iter().map(|each| questions::describe(&self.proxy, each)).collect();
        requests.sort_by_key(|question| question.asked);
        QuestionList { requests }
    }

    pub fn listeners(&self) -> Vec<Arc<Listener>> {
        self.listeners.lock().clone()
    }

    pub fn is_stopping(&self) -> bool {
        *self.drain.lock() != DrainState::Serving
    }

    /// Ends the runs whose time is up, and sweeps the connections. Call it several times a second.
    pub fn tick(self: &Arc<Self>) {
        let now = audit::now();
        if self.proxy.runs.live().iter().filter(|run| run.notice_expiry(now)).count() > 0 {
            // Their connections are cut now, since a command that waits for the disk may hold the lock.
            self.proxy.revalidate();
            let controller = self.clone();
            tokio::spawn(async move { controller.apply(Command::ExpireRuns, &Actor::outgate()).await });
        }
        self.sweep();
    }

    /// Tells the guard which addresses this host has now.
    pub fn set_host_addresses(&self, addresses: Vec<IpAddr>) {
        self.update_guard(&self.listeners.lock(), addresses);
    }

    /// Returns once no connection is left.
    pub async fn drained(&self) {
        while self.proxy.connections() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Either makes the change, or fails and makes none.
    async fn change(&self, command: Command, by: &Actor) -> Result<Change, Error> {
        let (proxy, registry) = (&*self.proxy, &self.proxy.runs);
        // Once the chains have ended, nothing more could be recorded.
        if let (DrainState::CutAll(_), _)
        | (DrainState::Draining, Command::StartRun(_) | Command::Reload(_)) =
            (*self.drain.lock(), &command)
        {
            return Err(ErrorKind::Unavailable.because("the proxy is shutting down"));
        }
        Ok(match command {
            Command::StartRun(request) => Change::Started {
                binds_address: request.client.is_some(),
                started: runs::start(proxy, request, self.listeners().into_iter().next()).await?,
            },
            Command::StopRun(id) => {
                let run = runs::find_sandbox(proxy, &id)?;
                Change::Stopped { stored: registry.revoke(&run), run }
            }
            Command::MoveRun { .. } if proxy.process.kind == RunKind::Exec => {
                return Err(ErrorKind::Conflict
                    .because("an exec's sandbox was built for its environment; use `outgate grant add`"));
            }
            Command::MoveRun { run, env } => {
                let (run, snapshot) = (registry.find(&run)?, proxy.snapshot());
                self.check_log()?;
                registry.move_run(&run, &snapshot.run_policy(runs::find_environment(&snapshot, &env)?))?;
                Change::Moved(run)
            }
            Command::ExpireRuns => {
                let expired = registry.live().into_iter().filter(|run| !run.is_live(audit::now()));
                Change::Expired(expired.map(|run| (run.clone(), registry.revoke(&run))).collect())
            }
            Command::Suspend(name) => {
                let env = self.suspendable(&name)?;
                Change::Suspension { stored: registry.set_suspended(&env, true), env, suspended: true }
            }
            Command::Resume(name) => {
                let env = self.suspendable(&name)?;
                self.check_log()?;
                registry.set_suspended(&env, false)?;
                Change::Suspension { env, suspended: false, stored: Ok(()) }
            }
            Command::AddGrant(request) => Change::Granted(grants::add(proxy, request, by).await?),
            Command::RevokeGrant(id) => {
                let (run, grant) = grants::find(proxy, &id)?;
                Change::Revoked { stored: registry.revoke_grant(&run, &id), run, grant }
            }
            Command::Allow { question, how } => {
                let question = questions::find(self.list_questions().requests, &question)?;
                Change::Allowed(questions::allow(proxy, question, how, by).await?)
            }
            Command::Deny { question } => {
                let (run, answered) =
                    questions::deny(proxy, questions::find(self.list_questions().requests, &question)?)?;
                Change::Denied(run, answered)
            }
            Command::ClaimApproval { run, question } => {
                questions::claim(proxy, &run, &question)?;
                Change::Claimed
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

    /// Judges every open connection again, and cuts those that are now refused.
    fn enforce(&self, change: &Change) {
        // No open connection can hold a token that was made just now, and runs start often.
        if !matches!(change, Change::Started { binds_address: false, .. }) {
            self.proxy.revalidate();
            self.sweep();
        }
    }

    /// Writes an operator's action to the process's chain, and to those of the runs that it suspends or resumes.
    async fn record(&self, change: &Change, by: &Actor) {
        match change {
            Change::Started { started: Started { run, env, .. }, .. } => {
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
                for run in self.proxy.runs.live().iter().filter(|run| run.environment() == *env) {
                    // A live run's chain has ended only after a shutdown.
                    let _ = run.chain.append(Event::Control(&action));
                }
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
            Change::Granted(_) | Change::Allowed(_) | Change::Claimed => {}
            Change::Reloaded => self.proxy.journal.maintain(),
            // The `run_end` of each chain tells of these.
            Change::Expired(_) | Change::Draining | Change::ShutDown(_) => {}
        }
    }

    /// Ends the chains of what has been cut, and makes the reply.
    async fn complete(&self, change: Change) -> Result<Reply, Error> {
        Ok(match change {
            Change::Started { started, .. } => Reply::Started(started),
            Change::Stopped { run, stored } => {
                let ended = self.end_run(&run, Why::Stopped, stored).await;
                let totals = ended.map_err(|error| Error::after("the run is stopped", error))?;
                Reply::Stopped(Stopped { run: run.id().clone(), totals })
            }
            Change::Moved(run) => Reply::Moved(runs::describe(&self.proxy, &run)),
            Change::Expired(runs) => {
                for (run, stored) in runs {
                    if let Err(error) = self.end_run(&run, Why::Expired, stored).await {
                        tracing::warn!("the run {} has expired, but {error}", run.id());
                    }
                }
                Reply::Done
            }
            Change::Suspension { env, suspended, stored } => {
                let done = "the environment is suspended, and that is stored as soon as it can be";
                stored.map_err(|error| Error::after(done, error))?;
                Reply::Environment(EnvironmentState { env: env.to_string(), suspended })
            }
            Change::Granted(grant) => Reply::Granted(grant),
            Change::Revoked { grant, stored, .. } => {
                stored.map_err(|error| Error::after("the grant is revoked until the next start", error))?;
                Reply::Revoked(grant)
            }
            Change::Allowed(answered) | Change::Denied(_, answered) => Reply::Answered(answered),
            Change::Claimed | Change::Reloaded | Change::Draining => Reply::Done,
            Change::ShutDown(why) => Reply::Stopped(Stopped {
                run: self.proxy.process.id().clone(),
                totals: self.end_all(why).await?,
            }),
        })
    }

    fn swap(&self, Reload { snapshot, listeners }: Reload) {
        let mut current = self.listeners.lock();
        *current = listeners.iter().map(|(listener, _)| listener.clone()).collect();
        self.update_guard(&current, self.proxy.local().addresses.clone());
        self.proxy.replace_snapshot(snapshot);
        listeners.into_iter().for_each(|(listener, owner)| *listener.owner.write() = owner);
    }

    /// The proxy must never dial itself.
    fn update_guard(&self, listeners: &[Arc<Listener>], addresses: Vec<IpAddr>) {
        let listeners: Vec<_> = listeners
            .iter()
            .map(|each| each.address)
            .chain(self.services.metrics)
            .chain(self.services.console)
            .collect();
        let known = self.proxy.local();
        if (&known.listeners, &known.addresses) != (&listeners, &addresses) {
            self.proxy.replace_local(Local { listeners, addresses });
        }
    }

    async fn end_run(&self, run: &Run, why: Why, stored: Result<(), StoreError>) -> Result<Totals, RunError> {
        // `exec` ends its own chain, once it has ended the sandbox and proven it a last time.
        if run.kind == RunKind::Exec {
            run.chain.quiet().await;
            return Ok(run.chain.totals());
        }
        let ended = self.proxy.runs.finish(run, why).await;
        self.proxy.snapshot().inspector.forget(run.id());
        stored?;
        ended
    }

    /// Live runs stay in the store, and go on at the next start.
    async fn end_all(&self, why: Why) -> Result<Totals, LogUnavailable> {
        let proxy = &self.proxy;
        // Each chain waits for its own open requests in any case.
        let _ = tokio::time::timeout(CUT_TIME, self.drained()).await;
        proxy.runs.flush();
        // The flush at the end reports what could not be written here.
        join_all(proxy.runs.live().iter().map(|run| run.end_chain(Why::Shutdown))).await;
        proxy.clients.flush(&proxy.process.chain, audit::now());
        let totals = proxy.process.end_chain(why).await?;
        proxy.runs.forget_process();
        proxy.journal.flush().await.map(|()| totals)
    }

    /// An environment that a reload has removed can still be resumed.
    fn suspendable(&self, name: &str) -> Result<Arc<str>, Error> {
        match self.proxy.runs.is_suspended(name) {
            true => Ok(name.into()),
            false => runs::find_environment(&self.proxy.snapshot(), name),
        }
    }

    fn sweep(&self) {
        let drain = *self.drain.lock();
        crate::proxy::sweep(&self.proxy, drain);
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
