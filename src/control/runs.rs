//! Checking a request for a run, and describing one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::descriptors;
use super::error::{Error, ErrorKind};
use super::messages::{BudgetState, RunState, StartRun, Started};
use crate::audit;
use crate::audit::record::RunKind;
use crate::proxy::{Listener, PolicySnapshot, Proxy};
use crate::state::{Budget, Budgets, Counter, Run, RunError, RunSpec, Token, TokenHash, Usage};
use crate::wire::RunId;

const DEFAULT_TTL: Duration = Duration::from_hours(24);
const MAX_TTL: Duration = Duration::from_hours(366 * 24);
const MAX_LABELS: usize = 64;
const MAX_LABEL_LEN: usize = 1024;

/// Starts a run with a new token. `listener` is the one that the run's URL names, unless the policy
/// advertises another address.
pub(super) async fn start(
    proxy: &Proxy,
    request: StartRun,
    listener: Option<Arc<Listener>>,
) -> Result<Started, Error> {
    let token = Token::generate();
    let snapshot = proxy.snapshot();
    let mut warnings = Vec::new();
    let run = begin(proxy, request, token.hash()).await?;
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
                "the proxy listens on every address, so the URL names loopback; set `advertise`".to_owned(),
            );
        }
        listener.map_or("127.0.0.1:0".to_owned(), |listener| listener.local_address().to_string())
    });
    Ok(Started {
        proxy_url: format!("http://{}:{}@{address}", run.id(), token.reveal()),
        run: run.id().clone(),
        env: run.environment().to_string(),
        expires: run.spec.expires.unwrap_or_default(),
        warnings,
    })
}

pub(super) async fn begin(
    proxy: &Proxy,
    StartRun { env, id, ttl, client, labels }: StartRun,
    token_sha256: TokenHash,
) -> Result<Arc<Run>, Error> {
    if proxy.process.kind == RunKind::Exec {
        return Err(ErrorKind::Conflict.because("an exec has one run; start others on `outgate serve`"));
    }
    let snapshot = proxy.snapshot();
    let policy = snapshot.run_policy(find_environment(&snapshot, &env)?);
    if proxy.runs.is_suspended(&policy.environment) {
        let suspended = format!("the environment {} is suspended; resume it first", policy.environment);
        return Err(ErrorKind::Conflict.because(suspended));
    }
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

    Ok(proxy.runs.start(spec, &policy).await?)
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
    let own =
        Some(proxy.process.clone()).filter(|own| own.kind == RunKind::Exec && own.is_live(audit::now()));
    proxy.runs.live().into_iter().chain(own).collect()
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
