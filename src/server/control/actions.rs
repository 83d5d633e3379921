//! What an operator can do. An action that takes access away holds even while the log is failing.
//! One that could give access is refused then.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;

use super::api::{EnvironmentState, RunList, RunState, StartRun, Started, Stopped};
use crate::audit::record::Action;
use crate::audit::{self, LogUnavailable, Why};
use crate::proxy::PolicySnapshot;
use crate::runs::{Run, RunError, StoreError, Terms, Token};
use crate::server::{Listening, Shared, housekeeping};
use crate::wire::RunId;
use crate::wire::text::printable;

const DEFAULT_TTL: Duration = Duration::from_hours(24);
const MAX_TTL: Duration = Duration::from_hours(366 * 24);
const MAX_LABELS: usize = 64;
const MAX_LABEL_LEN: usize = 1024;

pub(super) struct Refused {
    pub status: StatusCode,
    pub message: String,
    /// The message without what it quotes of the request, which could be a pasted token.
    pub recorded: String,
}

impl Shared {
    pub(super) fn list_runs(&self) -> RunList {
        let mut runs: Vec<_> = self.proxy.runs.live().iter().map(|run| self.state_of(run)).collect();
        runs.sort_by(|a, b| (a.started, &a.run).cmp(&(b.started, &b.run)));
        RunList { runs }
    }

    pub(super) fn show_run(&self, id: &RunId) -> Result<RunState, Refused> {
        Ok(self.state_of(&*self.proxy.runs.find(id)?))
    }

    pub(super) async fn start_run(&self, request: StartRun) -> Result<Started, Refused> {
        let snapshot = self.proxy.snapshot();
        let grant = snapshot.grant(self.open_environment(&snapshot, &request.env)?);
        let (started, token) = (audit::now(), Token::generate());
        let terms = Terms {
            id: request.id.unwrap_or_else(audit::new_run_id),
            token_sha256: token.hash(),
            started,
            expires: started + ttl(request.ttl.as_deref())?,
            client: request.client.map(|client| client.to_canonical()),
            labels: checked_labels(request.labels)?,
        };
        if terms.id == self.proxy.process.id {
            return Err(RunError::Used(terms.id).into());
        }
        let live = self.proxy.runs.count();
        if live >= housekeeping::most_runs() {
            return Err(RunError::Descriptors(live).into());
        }
        let mut warnings = Vec::new();
        if grant.to(&terms).tokenless {
            warnings.push(
                "a sandbox could drop its token and still be served, outside this run and its budgets; \
                 give every environment `clients: []`, or bind the sandbox's address with --client"
                    .to_owned(),
            );
        }
        let address = self.advertised(&snapshot, &mut warnings);
        let run = self.proxy.runs.start(terms, &grant).await?;
        if run.terms.client.is_some() {
            self.enforce();
        }
        self.note(&Action::RunStart { subject: run.id(), env: &request.env }).await;
        let proxy_url = format!("http://{}:{}@{address}", run.id(), token.reveal());
        Ok(Started {
            run: run.id().clone(),
            env: request.env,
            proxy_url,
            expires: run.terms.expires,
            warnings,
        })
    }

    pub(super) async fn stop_run(&self, id: &RunId) -> Result<Stopped, Refused> {
        let run = self.proxy.runs.find(id)?;
        let stored = self.proxy.runs.revoke(&run);
        self.enforce();
        self.note(&Action::RunStop { subject: id, env: &run.environment() }).await;
        let finished = self.finish(&run, Why::Stopped).await;
        let totals = stored
            .map_err(RunError::from)
            .and(finished)
            .map_err(|error| Refused::from(error).though("the run is stopped"))?;
        Ok(Stopped { run: id.clone(), totals })
    }

    pub(super) async fn move_run(&self, id: &RunId, environment: &str) -> Result<RunState, Refused> {
        let (run, snapshot) = (self.proxy.runs.find(id)?, self.proxy.snapshot());
        self.check_log()?;
        self.proxy.runs.move_run(&run, &snapshot.grant(find_environment(&snapshot, environment)?))?;
        self.enforce();
        self.note(&Action::RunMove { subject: id, env: environment }).await;
        let _stays_queued = run.chain.flush().await;
        Ok(self.state_of(&run))
    }

    pub(super) async fn set_suspended(
        &self,
        name: &str,
        suspended: bool,
    ) -> Result<EnvironmentState, Refused> {
        let runs = &self.proxy.runs;
        // One that a reload has removed can still be resumed.
        let env = if runs.is_suspended(name) {
            name.into()
        } else {
            find_environment(&self.proxy.snapshot(), name)?
        };
        if !suspended {
            self.check_log()?;
        }
        let stored = runs.set_suspended(&env, suspended);
        if runs.is_suspended(&env) == suspended {
            let action =
                if suspended { Action::EnvSuspend { env: &env } } else { Action::EnvResume { env: &env } };
            for run in runs.live().iter().filter(|run| run.environment() == env) {
                let _ended_meanwhile = run.chain.append("control", &action);
            }
            self.enforce();
            self.note(&action).await;
            self.proxy.journal.maintain();
        }
        match stored {
            Ok(()) => Ok(EnvironmentState { env: name.to_owned(), suspended }),
            Err(error) if suspended => Err(Refused::from(error)
                .though("the environment is suspended, and that is stored as soon as it can be")),
            Err(error) => Err(error.into()),
        }
    }

    /// Has the next sweep cut the runs whose time is up, and ends their chains when its turn comes.
    pub(in crate::server) fn end_expired_runs(self: &Arc<Self>) {
        let (runs, now) = (&self.proxy.runs, audit::now());
        let mut expired = runs.live();
        expired.retain(|run| run.notice_expiry(now));
        if expired.is_empty() {
            return;
        }
        self.proxy.revalidate();
        let shared = self.clone();
        tokio::spawn(async move {
            let (runs, _turn) = (&shared.proxy.runs, shared.turn.lock().await);
            for run in expired.iter().filter(|run| runs.find(run.id()).is_ok()) {
                let stored = runs.revoke(run).map_err(RunError::from);
                if let Err(error) = stored.and(shared.finish(run, Why::Expired).await) {
                    tracing::warn!("the run {} has expired, but {error}", run.id());
                }
            }
        });
    }

    async fn finish(&self, run: &Run, why: Why) -> Result<audit::Totals, RunError> {
        let finished = self.proxy.runs.finish(run, why).await;
        self.proxy.snapshot().inspector.forget(run.id());
        finished
    }

    /// If the log is failing, the record stays queued, and no traffic flows until it is written.
    async fn note(&self, action: &Action<'_>) {
        let _stays_queued = self.record("control", action).await;
    }

    fn check_log(&self) -> Result<(), RunError> {
        if self.proxy.journal.is_failing() { Err(LogUnavailable.into()) } else { Ok(()) }
    }

    fn open_environment(&self, snapshot: &PolicySnapshot, name: &str) -> Result<Arc<str>, Refused> {
        if self.is_stopping() {
            return Err(Refused::new(StatusCode::SERVICE_UNAVAILABLE, "the proxy is shutting down"));
        }
        let environment = find_environment(snapshot, name)?;
        if self.proxy.runs.is_suspended(&environment) {
            return Err(Refused::new(
                StatusCode::CONFLICT,
                format!("the environment {environment} is suspended; resume it first"),
            ));
        }
        Ok(environment)
    }

    fn advertised(&self, snapshot: &PolicySnapshot, warnings: &mut Vec<String>) -> String {
        snapshot.config.advertise.clone().unwrap_or_else(|| {
            let everywhere = Listening { address: (Ipv4Addr::UNSPECIFIED, 0).into(), environment: None };
            let first = self.listeners.lock().listening().into_iter().next().unwrap_or(everywhere);
            let address = first.local_address();
            if address != first.address {
                warnings.push(
                    "the proxy listens on every address, so the URL names loopback; set `advertise`"
                        .to_owned(),
                );
            }
            address.to_string()
        })
    }

    fn state_of(&self, run: &Run) -> RunState {
        let (Terms { id, started, expires, client, labels, .. }, env) =
            (run.terms.clone(), run.environment());
        let spent = run.account.ledger.spent();
        RunState {
            run: id,
            suspended: self.proxy.runs.is_suspended(&env),
            env: env.to_string(),
            started,
            expires,
            client,
            labels,
            connections: run.account.connections(),
            bytes_up: spent.up,
            bytes_down: spent.down,
        }
    }
}

impl Refused {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), recorded: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn quoting(self, detail: impl Display) -> Self {
        Self { message: format!("{}: {}", self.message, printable(&detail.to_string())), ..self }
    }

    fn though(self, done: &str) -> Self {
        Self::new(self.status, format_args!("{done}, but {}", self.message))
    }
}

impl From<RunError> for Refused {
    fn from(error: RunError) -> Self {
        let status = match error {
            RunError::Used(_) | RunError::Bound(..) | RunError::Ended(_) => StatusCode::CONFLICT,
            RunError::Unknown(ref id) => {
                return Self::new(StatusCode::NOT_FOUND, &error)
                    .quoting(format_args!("{id}; `outgate run list` shows the live ones"));
            }
            RunError::TooMany | RunError::Descriptors(_) => StatusCode::TOO_MANY_REQUESTS,
            RunError::Folder(_)
            | RunError::Journal(_)
            | RunError::Store(_)
            | RunError::Log(LogUnavailable) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        RunError::from(error).into()
    }
}

fn find_environment(snapshot: &PolicySnapshot, name: &str) -> Result<Arc<str>, Refused> {
    let policy = &snapshot.config.policy;
    policy.environment(name).map(|environment| environment.name.clone()).ok_or_else(|| {
        let names: Vec<_> = policy.environments.iter().map(|environment| &*environment.name).collect();
        let unknown = Refused::new(StatusCode::NOT_FOUND, "no such environment");
        unknown.quoting(format_args!("{name}; the policy has {}", names.join(", ")))
    })
}

fn ttl(text: Option<&str>) -> Result<Duration, Refused> {
    let parsed = text.map_or(Ok(DEFAULT_TTL), crate::config::values::duration);
    let ttl = parsed.map_err(|problem| Refused::invalid("bad ttl").quoting(problem))?;
    if ttl > MAX_TTL { Err(Refused::invalid("a ttl may be 366d at most")) } else { Ok(ttl) }
}

fn checked_labels(labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Refused> {
    let fits =
        |(key, value): (&String, &String)| !key.is_empty() && key.len().max(value.len()) <= MAX_LABEL_LEN;
    if labels.len() <= MAX_LABELS && labels.iter().all(fits) {
        return Ok(labels);
    }
    Err(Refused::invalid(format_args!(
        "a run may have {MAX_LABELS} labels, each with a name, and {MAX_LABEL_LEN} bytes in a name or a value"
    )))
}
