//! From an HTTP request to a command, and from its reply to JSON.

use std::fmt::Display;
use std::sync::Arc;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::audit::Actor;
use crate::control::messages::{MoveRun, Problem};
use crate::control::{Command, Error, ErrorKind, Reply};
use crate::server::http::{REQUEST_TIME, Response, ca_pem, respond};
use crate::server::reload::Reloader;
use crate::wire::RunId;

const MAX_BODY: usize = 64 * 1024;

pub(super) async fn answer(reloader: Arc<Reloader>, by: Actor, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let body = match tokio::time::timeout(REQUEST_TIME, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return problem(StatusCode::PAYLOAD_TOO_LARGE, "a request's body may have 64 KiB");
        }
        _ => return problem(StatusCode::BAD_REQUEST, "the request's body did not arrive whole"),
    };
    // In a task of its own, so that a client that leaves cannot stop a command half way.
    let routed =
        tokio::spawn(async move { route(&reloader, &by, &head.method, head.uri.path(), &body).await });
    match routed.await {
        Ok(Ok(response)) => response,
        Ok(Err(error)) => problem(status_of(error.kind), error),
        Err(_) => {
            problem(StatusCode::INTERNAL_SERVER_ERROR, "the action crashed, which is a fault in outgate")
        }
    }
}

async fn route(
    reloader: &Arc<Reloader>,
    by: &Actor,
    method: &Method,
    path: &str,
    body: &[u8],
) -> Result<Response, Error> {
    let controller = &reloader.controller;
    let apply = async |name, command| {
        let reply = match command {
            Ok(command) => controller.apply(command, by).await?,
            Err(malformed) => return Err(controller.refuse(name, malformed, by).await),
        };
        let status = if matches!(reply, Reply::Started(_)) { StatusCode::CREATED } else { StatusCode::OK };
        Ok(json(status, &reply))
    };
    let segments: Vec<_> = path.strip_prefix("/v1/").unwrap_or_default().split('/').collect();
    match (method, &segments[..]) {
        (&Method::GET, ["runs"]) => Ok(json(StatusCode::OK, &controller.list_runs())),
        (&Method::GET, ["runs", id]) => Ok(json(StatusCode::OK, &controller.show_run(&run_id(id)?)?)),
        (&Method::POST, ["runs"]) => apply("run_start", parse(body).map(Command::StartRun)).await,
        (&Method::DELETE, ["runs", id]) => apply("run_stop", run_id(id).map(Command::StopRun)).await,
        (&Method::POST, ["runs", id, "move"]) => {
            let command = |run| parse(body).map(|MoveRun { env }| Command::MoveRun { run, env });
            apply("run_move", run_id(id).and_then(command)).await
        }
        (&Method::POST, ["environments", name, "suspend"]) => {
            apply("env_suspend", Ok(Command::Suspend(name.to_string()))).await
        }
        (&Method::POST, ["environments", name, "resume"]) => {
            apply("env_resume", Ok(Command::Resume(name.to_string()))).await
        }
        (&Method::POST, ["reload"]) => Ok(match reloader.clone().reload(by.clone()).await {
            Ok(reloaded) => json(StatusCode::OK, &reloaded),
            Err(failure) => problem(StatusCode::UNPROCESSABLE_ENTITY, failure),
        }),
        (&Method::GET, ["ca.pem"]) => {
            ca_pem(&controller.proxy).map_err(|none| ErrorKind::NotFound.because(none))
        }
        (
            _,
            ["runs" | "reload"]
            | ["runs", _]
            | ["runs", _, "move"]
            | ["environments", _, "suspend" | "resume"],
        ) => {
            let hint = "wrong method: GET reads, DELETE stops a run, and POST does the rest";
            Ok(problem(StatusCode::METHOD_NOT_ALLOWED, hint))
        }
        _ => Err(ErrorKind::NotFound
            .because("no such route; they start with /v1/runs, /v1/environments and /v1/reload")),
    }
}

fn status_of(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::TooMany => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_str(&crate::wire::text::decode(body)).map_err(|error| {
        ErrorKind::Invalid.because("the body is not the JSON that this route takes").quoting(error)
    })
}

fn run_id(text: &str) -> Result<RunId, Error> {
    text.parse().map_err(|error| ErrorKind::Invalid.because(error))
}

fn problem(status: StatusCode, error: impl Display) -> Response {
    json(status, &Problem { error: error.to_string() })
}

fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let mut body = serde_json::to_vec(value).expect("the API's keys are text");
    body.push(b'\n');
    respond(status, "application/json", body)
}
