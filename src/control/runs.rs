//! Ending runs, keeping them alive, and describing one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::controller::Controller;
use super::error::{Error, ErrorKind, RUN_ENDED};
use super::messages::{BudgetState, Confirmed, RunFilter, RunList, RunState, Stopped, StoppedList};
use super::withdrawal::Withdrawal;
use crate::audit::record::RunKind;
use crate::audit::{self, Actor, Why};
use crate::policy::Environment;
use crate::proxy::{PolicySnapshot, Proxy};
use crate::state::{Run, RunError};
use crate::store::{Budget, Budgets, Counter, RunSpec, Usage};
use crate::wire::RunId;

/// A command about many runs changes this many at a time.
const RUNS_AT_ONCE: usize = 32;
const MAX_TTL: Duration = Duration::from_hours(366 * 24);
const IDLE_EXPIRIES_AT_ONCE: usize = 250;

impl Controller {
    pub async fn stop_run(&self, id: &RunId, by: &Actor) -> Result<Confirmed<Stopped>, Error> {
        let runs = &self.proxy.runs;
        let stopping = self.command("run_stop", by, async {
            self.check_saved(
                "the run is stopped",
                |unsaved| matches!(unsaved, Withdrawal::Run { run, .. } if run.id() == id),
            )
            .await?;
            // The store is asked only if need be, since a stop must hold here while it is away.
            if let Err(RunError::Unknown(_)) = find_sandbox(&self.proxy, id) {
                runs.store.catch_up().await?;
            }
            let run = find_sandbox(&self.proxy, id)?;
            let taken =
                self.take_away(Withdrawal::Run { run: run.clone(), why: Why::Stopped, by: by.clone() }).await;
            let finished = runs.finish(&run, Why::Stopped).await;
            let unconfirmed = taken.map_err(|error| self.unsaved_error("the run is stopped", error))?;
            match finished {
                // In a fleet, the wait for the run's list outlasts a short outage.
                Err(RunError::Log(_)) if runs.store.is_shared() => Ok((run.chain.totals(), unconfirmed)),
                finished => {
                    Ok((finished.map_err(|error| Error::after("the run is stopped", error))?, unconfirmed))
                }
            }
        });
        let (own_totals, unconfirmed) = stopping.await?;
        let closed = runs.store.await_closing(id, own_totals).await;
        let closed = closed.map_err(|error| Error::after("the run is stopped", error))?;
        Ok(Confirmed {
            reply: Stopped { run: id.clone(), totals: closed.totals, incomplete: !closed.is_complete },
            unconfirmed,
        })
    }

    /// Stops every run that `filter` finds. It tries them all before it gives the first error.
    pub async fn stop_runs(&self, filter: &RunFilter, by: &Actor) -> Result<StoppedList, Error> {
        self.catch_up().await?;
        let stop = |run: Arc<Run>| async move { self.stop_run(run.id(), by).await };
        Ok(StoppedList { runs: for_each_live(sandboxes(&self.proxy, filter), stop).await? })
    }

    /// Renews a run's lease. The log does not tell of that, since it changes nothing of what the run may do.
    pub async fn renew_lease(&self, id: &RunId) -> Result<RunState, Error> {
        self.proxy.runs.store.catch_up().await?;
        self.renew(self.proxy.runs.find(id)?).await?;
        self.status().run(id).await
    }

    /// Renews the lease of every run that `filter` finds, and that has one.
    pub async fn renew_leases(&self, filter: &RunFilter) -> Result<RunList, Error> {
        self.proxy.runs.store.catch_up().await?;
        let leased = sandboxes(&self.proxy, filter).into_iter().filter(|run| run.lease().is_some());
        for_each_live(leased.collect(), |run| self.renew(run)).await?;
        self.status().runs(filter).await
    }

    /// Stores the end of a run that a tripwire has cut off, and has its chain ended.
    pub fn end_if_tripped(&self, run: &Arc<Run>) {
        if run.tripwire().is_some() {
            self.take_away_later(Withdrawal::Run {
                run: run.clone(),
                why: Why::Tripwire,
                by: Actor::outgate(),
            });
        }
    }

    /// Ends the runs whose time is up, and sweeps the connections. Call it several times a second.
    pub fn tick(&self) {
        let now = audit::now();
        let mut expired = self.proxy.runs.live();
        expired.retain(|run| !run.is_live(now) || run.lease().is_some_and(|lease| lease.ends <= now));
        expired.sort_by(|a, b| a.id().cmp(b.id()));
        // The others are refused already, and can wait for the next ticks.
        let (urgent, idle): (Vec<_>, Vec<_>) = expired
            .into_iter()
            .partition(|run| run.account.connections() > 0 || run.spec.client.is_some() || run.is_live(now));
        for run in urgent.into_iter().chain(idle.into_iter().take(IDLE_EXPIRIES_AT_ONCE)) {
            self.take_away_later(Withdrawal::Run { run, why: Why::Expired, by: Actor::outgate() });
        }
        self.end_grants_that_cannot_hold();
        self.sweep();
    }

    async fn renew(&self, run: Arc<Run>) -> Result<(), Error> {
        if run.lease().is_none() {
            return Err(ErrorKind::Conflict.because("the run has no lease; give it `lease` at its start"));
        }
        let _before_shutdown = self.commands.read().await;
        let _turn = run.turn.lock().await;
        let renewing = self.amend(&run, |stored| {
            stored.answers.lease.iter_mut().for_each(|lease| lease.ends = audit::now() + lease.length);
        });
        Ok(renewing.await.map(drop)?)
    }
}

/// A run that has ended meanwhile is no error.
async fn for_each_live<T, F: Future<Output = Result<T, Error>>>(
    runs: Vec<Arc<Run>>,
    command: impl Fn(Arc<Run>) -> F,
) -> Result<Vec<T>, Error> {
    let commands: Vec<_> = runs.into_iter().map(command).collect();
    let outcomes: Vec<_> = stream::iter(commands).buffered(RUNS_AT_ONCE).collect().await;
    outcomes
        .into_iter()
        .filter(|outcome| !outcome.as_ref().is_err_and(|error| error.code == Some(RUN_ENDED)))
        .collect()
}

/// Finds a started run, or the process's own.
pub(super) fn find(proxy: &Proxy, id: &RunId) -> Result<Arc<Run>, RunError> {
    match &proxy.process {
        own if own.id() != id => proxy.runs.find(id),
        own if own.is_live(audit::now()) => Ok(own.clone()),
        _ => Err(RunError::Ended(id.clone())),
    }
}

/// Finds a run that can be shown, stopped and suspended, which the own run of `serve` cannot.
pub(super) fn find_sandbox(proxy: &Proxy, id: &RunId) -> Result<Arc<Run>, RunError> {
    if proxy.process.kind == RunKind::Exec { find(proxy, id) } else { proxy.runs.find(id) }
}

pub(super) fn sandboxes(proxy: &Proxy, RunFilter { labels, env, phase }: &RunFilter) -> Vec<Arc<Run>> {
    let own = Some(proxy.process.clone()).filter(|own| own.kind == RunKind::Exec);
    let now = audit::now();
    let is_wanted = |run: &Arc<Run>| {
        run.is_live(now)
            && labels.iter().all(|(key, value)| run.spec.labels.get(key) == Some(value))
            && env.as_deref().is_none_or(|env| *run.environment() == *env)
            && (phase.is_none() || run.rules().is_some_and(|rules| rules.phase == *phase))
    };
    proxy.runs.live().into_iter().chain(own).filter(is_wanted).collect()
}

/// Gives a run's present state. `elsewhere` is what the run has spent through other replicas.
pub(super) fn describe(proxy: &Proxy, run: &Run, elsewhere: &Usage) -> RunState {
    let RunSpec { id, started, expires, client, labels, .. } = run.spec.clone();
    let env = run.environment();
    let here = run.account.quota.usage();
    let spent = |counter: &Counter| here.of(counter) + elsewhere.of(counter);
    let environment = run.environment_under(&proxy.snapshot().config);
    let limits = environment.as_ref().map(|environment| &environment.limits);
    let describe = |Budget { counter, bytes }| {
        let host = if let Counter::Host(key) = &counter { Some(key.to_string()) } else { None };
        BudgetState { limit: counter.limit(), host, bytes, used: spent(&counter) }
    };
    RunState {
        run: id,
        budgets: limits.into_iter().flat_map(Budgets::all).map(describe).collect(),
        suspended: proxy.runs.is_suspended(&env),
        env: env.to_string(),
        started,
        expires,
        client,
        labels,
        rules: run.rules(),
        lease_ends: run.lease().map(|lease| lease.ends),
        connections: run.account.connections(),
        bytes_up: spent(&Counter::Up),
        bytes_down: spent(&Counter::Down),
    }
}

pub(super) fn find_environment(snapshot: &PolicySnapshot, name: &str) -> Result<Arc<Environment>, Error> {
    let policy = &snapshot.config.policy;
    policy.environment(name).cloned().ok_or_else(|| {
        let names: Vec<_> = policy.environments.iter().map(|environment| &*environment.name).collect();
        let unknown = ErrorKind::NotFound.because("no such environment");
        unknown.quoting(format_args!("{name}; the policy has {}", names.join(", ")))
    })
}

pub(super) fn parse_ttl(text: &str) -> Result<Duration, Error> {
    parse_span("ttl", text)
}

pub(super) fn parse_span(key: &str, text: &str) -> Result<Duration, Error> {
    let parsed = crate::config::values::duration(text);
    let span =
        parsed.map_err(|problem| ErrorKind::Invalid.because(format_args!("bad {key}")).quoting(problem))?;
    if span > MAX_TTL {
        Err(ErrorKind::Invalid.because(format_args!("a {key} may be 366d at most")))
    } else {
        Ok(span)
    }
}
