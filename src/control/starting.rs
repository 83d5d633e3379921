//! Starting a run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;

use super::controller::Controller;
use super::descriptors;
use super::error::{Error, ErrorKind};
use super::messages::{Confirmed, StartRun, Started};
use super::runs::{find_environment, parse_span, parse_ttl};
use super::withdrawal::Withdrawal;
use crate::audit::record::RunKind;
use crate::audit::{self, Action, Actor, Why};
use crate::state::{Run, RunError};
use crate::store::{
    Answers, Change, Effect, RunLease, RunRow, RunSpec, StoreError, StoredRun, Token, TokenHash,
};

const DEFAULT_TTL: Duration = Duration::from_hours(24);
const MAX_LABELS: usize = 64;
const MAX_LABEL_LEN: usize = 1024;

impl Controller {
    /// Also says whether the run is new, which it is not if the same start has been made before.
    pub async fn start_run(
        &self,
        mut request: StartRun,
        by: &Actor,
    ) -> Result<(Confirmed<Started>, bool), Error> {
        self.command("run_start", by, async {
            let chosen = request.token.take().map(|text| Token::chosen(&text)).transpose();
            let chosen = chosen.map_err(|problem| ErrorKind::Invalid.because(problem))?;
            if let Some(token) = &chosen
                && let Some(run) = self.started_before(&request, token).await?
            {
                let reply = self.describe_start(&run, token, Vec::new());
                return Ok((Confirmed { reply, unconfirmed: Vec::new() }, false));
            }
            let token = chosen.unwrap_or_else(Token::generate);
            let (stored, warnings) = self.check_start(request, token.hash())?;
            let (run, unconfirmed) = self.begin(stored, by).await?;
            Ok((Confirmed { reply: self.describe_start(&run, &token, warnings), unconfirmed }, true))
        })
        .await
    }

    /// Only the caller that started a run knows its token.
    async fn started_before(&self, request: &StartRun, token: &Token) -> Result<Option<Arc<Run>>, Error> {
        let id = request
            .id
            .as_ref()
            .ok_or_else(|| ErrorKind::Invalid.because("a start with a `token` needs an `id` too"))?;
        self.proxy.runs.store.catch_up().await?;
        let run = self.proxy.runs.find(id).ok().filter(|run| run.spec.token_sha256.is(token.hash().as_str()));
        let Some(run) = run else { return Ok(None) };
        let snapshot = self.proxy.snapshot();
        let environment = find_environment(&snapshot, &request.env)?;
        let (rules, _) = self.check_rules(&snapshot, &environment, request.rules.clone())?;
        let is_the_same = (&environment.name, rules, &request.labels)
            == (&run.environment(), run.rules(), &run.spec.labels)
            && request.client.map(|client| client.to_canonical()) == run.spec.client
            && request.lease.is_some() == run.lease().is_some();
        if !is_the_same {
            return Err(ErrorKind::Conflict.because(
                "the run is live, and is not as this start describes it; move it, or choose another id",
            ));
        }
        Ok(Some(run))
    }

    /// Turns a request into a run, if the proxy may start it, and gives the warnings about its rules.
    pub(super) fn check_start(
        &self,
        StartRun { env, id, ttl, client, labels, lease, rules, .. }: StartRun,
        token_sha256: TokenHash,
    ) -> Result<(StoredRun, Vec<String>), Error> {
        let proxy = &self.proxy;
        self.check_not_draining()?;
        if proxy.process.kind == RunKind::Exec {
            return Err(ErrorKind::Conflict.because("an exec has one run; start others on `outgate serve`"));
        }
        let snapshot = proxy.snapshot();
        let environment = find_environment(&snapshot, &env)?;
        let env = environment.name.clone();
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
        let (rules, warnings) = self.check_rules(&snapshot, &environment, rules)?;
        let length = lease.as_deref().map(|text| parse_span("lease", text)).transpose()?;
        let lease = length.map(|length| RunLease {
            length: started.duration_until(started + length),
            ends: started + length,
        });
        Ok((StoredRun { spec, env, answers: Answers { rules, lease, ..Answers::default() } }, warnings))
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
    fn describe_start(&self, run: &Run, token: &Token, mut warnings: Vec<String>) -> Started {
        let snapshot = self.proxy.snapshot();
        let listener = self.listeners().into_iter().next();
        if snapshot.run_policy(run.environment()).record(&run.spec, None).tokenless {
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
