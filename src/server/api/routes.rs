//! From an HTTP request to a command, and from its reply to JSON.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde::de::DeserializeOwned;

use crate::audit::Actor;
use crate::control::messages::{Allow, ConsoleLink, MoveRun};
use crate::control::{Controller, Error, ErrorKind};
use crate::server::http::{Response, ca_pem, json, problem, read_body, status_of};
use crate::server::reload::Reloader;
use crate::wire::RunId;

/// What the control socket and the console both serve.
pub struct Api {
    pub reloader: Arc<Reloader>,
    /// Makes a link with a one-time login, if there is a console on loopback.
    pub console_link: Option<Box<dyn Fn() -> String + Send + Sync>>,
}

impl Api {
    pub async fn answer(self: Arc<Self>, by: Actor, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let body = match read_body(body).await {
            Ok(body) => body,
            Err((status, why)) => return problem(status, why),
        };
        // The command runs in a task of its own, so that a client that leaves cannot stop it half way.
        let routed =
            tokio::spawn(async move { route(&self, &by, &head.method, head.uri.path(), &body).await });
        match routed.await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => problem(status_of(error.kind), error),
            Err(_) => {
                problem(StatusCode::INTERNAL_SERVER_ERROR, "the action crashed, which is a fault in outgate")
            }
        }
    }
}

async fn route(
    Api { reloader, console_link }: &Api,
    by: &Actor,
    method: &Method,
    path: &str,
    body: &[u8],
) -> Result<Response, Error> {
    let controller = &reloader.controller;
    let segments: Vec<_> = path.strip_prefix("/v1/").unwrap_or_default().split('/').collect();
    // A read first catches up with the store, so that every replica of a fleet gives the same answer.
    if method == Method::GET {
        controller.catch_up().await?;
    }
    let status = controller.status();
    match (method, &segments[..]) {
        (&Method::GET, ["runs"]) => Ok(json(StatusCode::OK, &status.runs().await?)),
        (&Method::GET, ["runs", id]) => Ok(json(StatusCode::OK, &status.run(&run_id(id)?).await?)),
        (&Method::GET, ["runs", id, "connections"]) => {
            Ok(json(StatusCode::OK, &status.connections(&run_id(id)?)?))
        }
        (&Method::POST, ["runs"]) => {
            let request = accept(controller, "run_start", parse(body), by).await?;
            Ok(json(StatusCode::CREATED, &controller.start_run(request, by).await?))
        }
        (&Method::DELETE, ["runs", id]) => {
            let id = accept(controller, "run_stop", run_id(id), by).await?;
            Ok(json(StatusCode::OK, &controller.stop_run(&id, by).await?))
        }
        (&Method::POST, ["runs", id, "move"]) => {
            let id = accept(controller, "run_move", run_id(id), by).await?;
            let MoveRun { env } = accept(controller, "run_move", parse(body), by).await?;
            Ok(json(StatusCode::OK, &controller.move_run(&id, &env, by).await?))
        }
        (&Method::POST, ["environments", name, "suspend"]) => {
            Ok(json(StatusCode::OK, &controller.suspend(name, by).await?))
        }
        (&Method::POST, ["environments", name, "resume"]) => {
            Ok(json(StatusCode::OK, &controller.resume(name, by).await?))
        }
        (&Method::GET, ["grants"]) => Ok(json(StatusCode::OK, &status.grants())),
        (&Method::POST, ["grants"]) => {
            let request = accept(controller, "grant", parse(body), by).await?;
            Ok(json(StatusCode::CREATED, &controller.add_grant(request, by).await?))
        }
        (&Method::DELETE, ["grants", id]) => {
            Ok(json(StatusCode::OK, &controller.revoke_grant(id, by).await?))
        }
        (&Method::GET, ["questions"]) => Ok(json(StatusCode::OK, &status.questions())),
        (&Method::POST, ["questions", id, "allow"]) => {
            let how = if body.is_empty() { Ok(Allow::default()) } else { parse(body) };
            let how = accept(controller, "ask_allow", how, by).await?;
            Ok(json(StatusCode::OK, &controller.allow(id, how, by).await?))
        }
        (&Method::POST, ["questions", id, "deny"]) => {
            Ok(json(StatusCode::OK, &controller.deny(id, by).await?))
        }
        (&Method::POST, ["console-link"]) => match console_link {
            Some(link) => Ok(json(StatusCode::OK, &ConsoleLink { url: link() })),
            None => Err(ErrorKind::NotFound
                .because("there is no console on loopback; start with --console 127.0.0.1:PORT")),
        },
        (&Method::POST, ["reload"]) => Ok(match reloader.clone().reload(by.clone()).await {
            Ok(reloaded) => json(StatusCode::OK, &reloaded),
            Err(failure) => problem(StatusCode::UNPROCESSABLE_ENTITY, failure),
        }),
        (&Method::GET, ["replicas"]) => match controller.replicas() {
            Some(replicas) => Ok(json(StatusCode::OK, &replicas)),
            None => {
                Err(ErrorKind::NotFound.because("this proxy has no `store`, and so is no fleet's replica"))
            }
        },
        (&Method::GET, ["ca.pem"]) => {
            ca_pem(&controller.proxy).map_err(|none| ErrorKind::NotFound.because(none))
        }
        (_, path) if is_route(path) => {
            let hint =
                "wrong method: GET reads, DELETE stops a run or revokes a grant, and POST does the rest";
            Ok(problem(StatusCode::METHOD_NOT_ALLOWED, hint))
        }
        _ => Err(ErrorKind::NotFound.because(
            "no such route; they start with /v1/runs, /v1/grants, /v1/questions, /v1/environments \
             and /v1/reload",
        )),
    }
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

fn is_route(path: &[&str]) -> bool {
    matches!(
        path,
        ["runs" | "grants" | "questions" | "reload" | "replicas" | "console-link"]
            | ["runs" | "grants", _]
            | ["runs", _, "move" | "connections"]
            | ["questions", _, "allow" | "deny"]
            | ["environments", _, "suspend" | "resume"]
    )
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        ErrorKind::Invalid.because("the body is not the JSON that this route takes").quoting(error)
    })
}

fn run_id(text: &str) -> Result<RunId, Error> {
    text.parse().map_err(|error| ErrorKind::Invalid.because(error))
}
