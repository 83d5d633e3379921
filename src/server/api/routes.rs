//! From an HTTP request to a command, and from its reply to JSON.

use std::sync::Arc;

use clap::ValueEnum;
use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::description::{self, NoRoute, OPENAPI};
use super::query::Query;
use crate::audit::Actor;
use crate::control::messages::{Allow, ConsoleLink};
use crate::control::{Controller, Error, ErrorKind};
use crate::report::export::Format;
use crate::server::http::{Response, ca_pem, json, problem, read_body, refusal, respond};
use crate::server::logs::Logs;
use crate::server::records;
use crate::server::reload::Reloader;
use crate::wire::RunId;

/// Reading a run's log takes one of the few threads that traffic needs too.
const MAX_READERS: usize = 2;

/// What the control socket and the console both serve.
pub struct Api {
    pub reloader: Arc<Reloader>,
    /// Makes a link with a one-time login, if there is a console on loopback.
    console_link: Option<Box<dyn Fn() -> String + Send + Sync>>,
    logs: Option<Arc<Logs>>,
    readers: Semaphore,
}

impl Api {
    pub fn new(
        reloader: Arc<Reloader>,
        console_link: Option<Box<dyn Fn() -> String + Send + Sync>>,
    ) -> std::io::Result<Self> {
        let logs =
            Logs::of_proxy(&reloader.controller.proxy.snapshot().config).map_err(std::io::Error::other)?;
        Ok(Self { reloader, console_link, logs: logs.map(Arc::new), readers: Semaphore::new(MAX_READERS) })
    }

    pub async fn answer(self: Arc<Self>, by: Actor, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let body = match read_body(body).await {
            Ok(body) => body,
            Err((status, why)) => return problem(status, why),
        };
        // The command runs in a task of its own, so that a client that leaves cannot stop it half way.
        match tokio::spawn(async move { self.route(&by, &head, &body).await }).await {
            Ok(answer) => answer.unwrap_or_else(|error| refusal(&error)),
            Err(_) => {
                problem(StatusCode::INTERNAL_SERVER_ERROR, "the action crashed, which is a fault in outgate")
            }
        }
    }

    async fn route(&self, by: &Actor, head: &Parts, body: &[u8]) -> Result<Response, Error> {
        let (operation, subject) = match description::find(&head.method, head.uri.path()) {
            Ok(found) => found,
            Err(missing) => return Ok(no_route(missing)),
        };
        let query = Query::parse(head.uri.query().unwrap_or_default(), operation)?;
        match head.method {
            Method::GET => self.read(&operation.name, subject, &query).await,
            _ => self.change(&operation.name, subject, &query, body, by).await,
        }
    }

    async fn read(&self, operation: &str, subject: &str, query: &Query) -> Result<Response, Error> {
        let controller = &self.reloader.controller;
        // A read first catches up with the store, so that every replica of a fleet gives the same answer.
        controller.catch_up().await?;
        let status = controller.status();
        let of_run = query.one("run")?.map(run_id).transpose()?;
        let is_wanted = |run: &RunId| of_run.as_ref().is_none_or(|wanted| wanted == run);
        match operation {
            "listRuns" => ok(&status.runs(&query.run_filter()?).await?),
            "getRun" => ok(&status.run(&run_id(subject)?).await?),
            "listConnections" => ok(&status.connections(&run_id(subject)?)?),
            "getSummary" => ok(&self.read_log(subject, records::summary).await?),
            "getExport" => {
                let format = Format::from_str(query.one("format")?.unwrap_or("jsonl"), true)
                    .map_err(|_| ErrorKind::Invalid.because("`format` is jsonl, csv, html or ocsf"))?;
                let signatures = records::signatures_of(&controller.proxy.journal);
                self.read_log(subject, |logs, run| records::export(logs, signatures, run, format)).await
            }
            "listGrants" => {
                let mut list = status.grants(query.flag("used")?);
                list.grants.retain(|grant| is_wanted(&grant.run));
                ok(&list)
            }
            "listQuestions" => {
                let mut list = status.questions();
                list.requests.retain(|question| is_wanted(&question.run));
                ok(&list)
            }
            "listReplicas" => {
                match controller.replicas() {
                    Some(replicas) => ok(&replicas),
                    None => Err(ErrorKind::NotFound
                        .because("this proxy has no `store`, and so is no fleet's replica")),
                }
            }
            "getCa" => ca_pem(&controller.proxy).map_err(|none| ErrorKind::NotFound.because(none)),
            "getDescription" => Ok(respond(StatusCode::OK, "application/json", OPENAPI)),
            _ => unreachable!("the tests call every operation"),
        }
    }

    async fn change(
        &self,
        operation: &str,
        subject: &str,
        query: &Query,
        body: &[u8],
        by: &Actor,
    ) -> Result<Response, Error> {
        let controller = &self.reloader.controller;
        match operation {
            "startRun" => {
                let request = accept(controller, "run_start", parse(body), by).await?;
                let (started, is_new) = controller.start_run(request, by).await?;
                Ok(json(if is_new { StatusCode::CREATED } else { StatusCode::OK }, &started))
            }
            "stopRun" => ok(&controller
                .stop_run(&accept(controller, "run_stop", run_id(subject), by).await?, by)
                .await?),
            "stopRuns" => ok(&controller
                .stop_runs(&accept(controller, "run_stop", query.labelled_runs(), by).await?, by)
                .await?),
            "moveRun" => {
                let id = accept(controller, "run_move", run_id(subject), by).await?;
                let request = accept(controller, "run_move", parse(body), by).await?;
                ok(&controller.move_run(&id, request, by).await?)
            }
            "renewLease" => ok(&controller.renew_lease(&run_id(subject)?).await?),
            "renewLeases" => ok(&controller.renew_leases(&query.labelled_runs()?).await?),
            "suspendEnvironment" => ok(&controller.suspend(subject, by).await?),
            "resumeEnvironment" => ok(&controller.resume(subject, by).await?),
            "addGrant" => {
                let request = accept(controller, "grant", parse(body), by).await?;
                Ok(json(StatusCode::CREATED, &controller.add_grant(request, by).await?))
            }
            "revokeGrant" => ok(&controller.revoke_grant(subject, by).await?),
            "allowQuestion" => {
                let how = if body.is_empty() { Ok(Allow::default()) } else { parse(body) };
                ok(&controller.allow(subject, accept(controller, "ask_allow", how, by).await?, by).await?)
            }
            "denyQuestion" => ok(&controller.deny(subject, by).await?),
            "makeConsoleLink" => match &self.console_link {
                Some(link) => ok(&ConsoleLink { url: link() }),
                None => Err(ErrorKind::NotFound
                    .because("there is no console on loopback; start with --console 127.0.0.1:PORT")),
            },
            "reload" => match self.reloader.clone().reload(by.clone()).await {
                Ok(reloaded) => ok(&reloaded),
                Err(failure) => Ok(problem(StatusCode::UNPROCESSABLE_ENTITY, failure)),
            },
            _ => unreachable!("the tests call every operation"),
        }
    }

    async fn read_log<T, F: Future<Output = std::io::Result<T>>>(
        &self,
        run: &str,
        read: impl FnOnce(Arc<Logs>, RunId) -> F,
    ) -> Result<T, Error> {
        let run = run_id(run)?;
        let proxy = &self.reloader.controller.proxy;
        let logs = self.logs.clone().ok_or_else(|| {
            ErrorKind::Conflict.because("the log goes only to standard output; give the proxy --log-dir DIR")
        })?;
        if run != *proxy.process.id() && !proxy.runs.store.has_run(&run).await? {
            return Err(ErrorKind::NotFound.because("there is no run of that id"));
        }
        if let Ok(live) = proxy.runs.find(&run) {
            live.chain.flush().await?;
        }
        let _turn = self.readers.acquire().await;
        read(logs, run)
            .await
            .map_err(|error| ErrorKind::Unavailable.because("the run's log cannot be read").quoting(error))
    }
}

fn ok(reply: &impl Serialize) -> Result<Response, Error> {
    Ok(json(StatusCode::OK, reply))
}

fn no_route(missing: NoRoute) -> Response {
    let NoRoute::Method(methods) = missing else {
        return problem(StatusCode::NOT_FOUND, "no such route; GET /v1/openapi.json lists them");
    };
    let methods = methods.join(", ");
    let mut response =
        problem(StatusCode::METHOD_NOT_ALLOWED, format_args!("wrong method: this route takes {methods}"));
    response
        .headers_mut()
        .insert(ALLOW, HeaderValue::try_from(methods).expect("a method's name fits a field"));
    response
}

/// Records the refusal of a request that is too malformed to become the command `name`.
async fn accept<T>(
    controller: &Controller,
    name: &str,
    parsed: Result<T, Error>,
    by: &Actor,
) -> Result<T, Error> {
    match parsed {
        Ok(request) => Ok(request),
        Err(malformed) => Err(controller.refuse(name, malformed, by).await),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        ErrorKind::Invalid.because("the body is not the JSON that this route takes").quoting(error)
    })
}

fn run_id(text: &str) -> Result<RunId, Error> {
    text.parse().map_err(|error| ErrorKind::Invalid.because(error))
}
