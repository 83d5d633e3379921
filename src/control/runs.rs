//! Starting, moving and stopping a run, and describing one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;

use super::controller::Controller;
use super::descriptors;
use super::error::{Error, ErrorKind};
use super::messages::{BudgetState, Confirmed, RunState, StartRun, Started, Stopped};
use super::withdrawal::Withdrawal;
use crate::audit::record::RunKind;
use crate::audit::{self, Action, Actor, Why};
use crate::proxy::{PolicySnapshot, Proxy};
use crate::state::{Run, RunError};
use crate::store::{
    Answers, Budget, Budgets, Change, Counter, Effect, RunRow, RunSpec, StoreError, StoredRun, Token,
    TokenHash, Usage,
};
use crate::wire::RunId;

const DEFAULT_TTL: Duration = Duration::from_hours(24);
const MAX_TTL: Duration = Duration::from_hours(366 * 24);
const IDLE_EXPIRIES_AT_ONCE: usize = 250;
const MAX_LABELS: usize = 64;
const MAX_LABEL_LEN: usize = 1024;

impl Controller {
    /// Starts a run with a new token.
    pub async fn start_run(&self, request: StartRun, by: &Actor) -> Result<Confirmed<Started>, Error> {
        self.command("run_start", by, async {
            let token = Token::generate();
            let (run, unconfirmed) = self.begin(self.check_start(request, token.hash())?, by).await?;
            Ok(Confirmed { reply: self.describe_start(&run, &token), unconfirmed })
        })
        .await
    }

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

    /// A move may both give and take away. It is recorded first, and every replica is waited for.
    pub async fn move_run(&self, id: &RunId, env: &str, by: &Actor) -> Result<Confirmed<RunState>, Error> {
        self.command("run_move", by, async {
            let runs = &self.proxy.runs;
            if self.proxy.process.kind == RunKind::Exec {
                return Err(ErrorKind::Conflict
                    .because("an exec's sandbox was built for its environment; use `outgate grant add`"));
            }
            runs.store.catch_up().await?;
            let run = runs.find(id)?;
            let env = find_environment(&self.proxy.snapshot(), env)?;
            let turn = run.turn.lock().await;
            let moving = self.amend(&run, |stored| stored.env = env.clone());
            let action = Action::RunMove { subject: id, env: &env, by };
            let (version, ()) = self.give(&self.proxy.process, &action, moving, None).await?;
            drop(turn);
            // If the log is failing, the run's own record stays queued.
            let (unconfirmed, _) =
                join(runs.store.spread(version, Effect::TakesAway), run.chain.flush()).await;
            let reply =
                self.status().run(id).await.map_err(|error| Error::after("the run is moved", error))?;
            Ok(Confirmed { reply, unconfirmed })
        })
        .await
    }

    /// Ends the runs whose time is up, and sweeps the connections. Call it several times a second.
    pub fn tick(&self) {
        let now = audit::now();
        let mut expired = self.proxy.runs.live();
        expired.retain(|run| !run.is_live(now));
        expired.sort_by(|a, b| a.id().cmp(b.id()));
        // The others are refused already, and can wait for the next ticks.
        let (urgent, idle): (Vec<_>, Vec<_>) =
            expired.into_iter().partition(|run| run.account.connections() > 0 || run.spec.client.is_some());
        for run in urgent.into_iter().chain(idle.into_iter().take(IDLE_EXPIRIES_AT_ONCE)) {
            self.take_away_later(Withdrawal::Run { run, why: Why::Expired, by: Actor::outgate() });
        }
        self.sweep();
    }

    /// Turns a request into a run, if the proxy may start it.
    pub(super) fn check_start(
        &self,
        StartRun { env, id, ttl, client, labels }: StartRun,
        token_sha256: TokenHash,
    ) -> Result<StoredRun, Error> {
        let proxy = &self.proxy;
        self.check_not_draining()?;
        if proxy.process.kind == RunKind::Exec {
            return Err(ErrorKind::Conflict.because("an exec has one run; start others on `outgate serve`"));
        }
        let env = find_environment(&proxy.snapshot(), &env)?;
        if proxy.runs.is_suspended(&env) {
            return Err(ErrorKind::Conflict
                .because(format_args!("the environment {env} is suspended; resume it first")));
        }
        self.check_log()?;
        let started = audit::now();
        let expires = started + ttl.as_deref().map_or(Ok(DEFAULT_TTL), parse_ttl)?;
        let spec = RunSpec {
            id: id.unwrap_or_else(audit::new_run_id),
            token_sha256,
            started,
            expires: Some(expires),
            client: client.map(|client| client.to_canonical()),
            labels: check_labels(labels)?,
        };
        if spec.id == *proxy.process.id() {
            return Err(RunError::Used(spec.id).into());
        }
        if !descriptors::has_room_for_a_run(proxy) {
            return Err(RunError::Descriptors(proxy.runs.count()).into());
        }
        Ok(StoredRun { spec, env, answers: Answers::default() })
    }

    /// In a fleet the run is stored before its `run_start` is written, since only the store knows whether its id is free. It
    /// names the replicas that have not confirmed the run.
    pub(super) async fn begin(
        &self,
        stored: StoredRun,
        by: &Actor,
    ) -> Result<(Arc<Run>, Vec<String>), Error> {
        let runs = &self.proxy.runs;
        let run = self.under_policy(&stored.env, |policy| {
            let reserved = runs.reserve(&stored, policy);
            let run = reserved.as_ref().ok().cloned();
            (reserved, run)
        })?;
        let undo = || {
            self.take_away_later(Withdrawal::Run {
                run: run.clone(),
                why: Why::Stopped,
                by: Actor::outgate(),
            })
        };
        let version = match runs.store.save(Change::Start(stored.clone())).await {
            Ok(version) => version,
            Err(error) if error.is_in_doubt() => {
                undo();
                return Err(Error::undone(error));
            }
            Err(error) => {
                runs.abandon(&run);
                return Err(if let StoreError::Conflict = error {
                    RunError::Taken.into()
                } else {
                    error.into()
                });
            }
        };
        run.chain.begin();
        if let Err(error) = run.chain.flush().await {
            undo();
            return Err(error.into());
        }
        self.take_up_run(&RunRow { run: stored, version, first_version: version, ended: None })?;
        // Binding an address takes from it the service that it had without a run.
        let effect = if run.spec.client.is_some() { Effect::TakesAway } else { Effect::Gives };
        let env = run.environment();
        let action = Action::RunStart { subject: run.id(), env: &env, by };
        let (unconfirmed, ()) = join(runs.store.spread(version, effect), self.write(&action)).await;
        Ok((run, unconfirmed))
    }

    /// The run's URL names the first listener, unless the policy advertises another address.
    fn describe_start(&self, run: &Run, token: &Token) -> Started {
        let snapshot = self.proxy.snapshot();
        let listener = self.listeners().into_iter().next();
        let mut warnings = Vec::new();
        if snapshot.run_policy(run.environment()).record(&run.spec).tokenless {
            warnings.push(
                "a sandbox could drop its token and still be served, outside this run and its budgets; \
                 give every environment `clients: []`, or bind the sandbox's address with --client"
                    .to_owned(),
            );
        }
        let address = snapshot.config.advertise.clone().unwrap_or_else(|| {
            if listener.as_ref().is_none_or(|listener| listener.address.ip().is_unspecified()) {
                warnings.push(
                    "the proxy listens on every address, so the URL names loopback; set `advertise`"
                        .to_owned(),
                );
            }
            listener.map_or("127.0.0.1:0".to_owned(), |listener| listener.local_address().to_string())
        });
        Started {
            proxy_url: format!("http://{}:{}@{address}", run.id(), token.reveal()),
            run: run.id().clone(),
            env: run.environment().to_string(),
            expires: run.spec.expires.unwrap_or_default(),
            warnings,
        }
    }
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

pub(super) fn sandboxes(proxy: &Proxy) -> Vec<Arc<Run>> {
    let own = Some(proxy.process.clone()).filter(|own| own.kind == RunKind::Exec);
    let now = audit::now();
    proxy.runs.live().into_iter().chain(own).filter(|run| run.is_live(now)).collect()
}

/// Gives a run's present state. `elsewhere` is what the run has spent through other replicas.
pub(super) fn describe(proxy: &Proxy, run: &Run, elsewhere: &Usage) -> RunState {
    let RunSpec { id, started, expires, client, labels, .. } = run.spec.clone();
    let env = run.environment();
    let here = run.account.quota.usage();
    let spent = |counter: &Counter| here.of(counter) + elsewhere.of(counter);
    let snapshot = proxy.snapshot();
    let limits = snapshot.config.policy.environment(&env).map(|environment| &environment.limits);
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
        connections: run.account.connections(),
        bytes_up: spent(&Counter::Up),
        bytes_down: spent(&Counter::Down),
    }
}

pub(super) fn find_environment(snapshot: &PolicySnapshot, name: &str) -> Result<Arc<str>, Error> {
    let policy = &snapshot.config.policy;
    policy.environment(name).map(|environment| environment.name.clone()).ok_or_else(|| {
        let names: Vec<_> = policy.environments.iter().map(|environment| &*environment.name).collect();
        let unknown = ErrorKind::NotFound.because("no such environment");
        unknown.quoting(format_args!("{name}; the policy has {}", names.join(", ")))
    })
}

pub(super) fn parse_ttl(text: &str) -> Result<Duration, Error> {
    let parsed = crate::config::values::duration(text);
    let ttl = parsed.map_err(|problem| ErrorKind::Invalid.because("bad ttl").quoting(problem))?;
    if ttl > MAX_TTL { Err(ErrorKind::Invalid.because("a ttl may be 366d at most")) } else { Ok(ttl) }
}

fn check_labels(labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Error> {
    let fits =
        |(key, value): (&String, &String)| !key.is_empty() && key.len().max(value.len()) <= MAX_LABEL_LEN;
    if labels.len() <= MAX_LABELS && labels.iter().all(fits) {
        return Ok(labels);
    }
    Err(ErrorKind::Invalid.because(format_args!(
        "a run may have {MAX_LABELS} labels, each with a name, and {MAX_LABEL_LEN} bytes in a name or a value"
    )))
}
