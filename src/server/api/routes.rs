//! From an HTTP request to a command, and from its reply to JSON.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde::de::DeserializeOwned;

use crate::audit::Actor;
use crate::control::messages::{Allow, ConsoleLink, MoveRun};
use crate::control::{Command, Error, ErrorKind, Reply};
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
    let apply = async |name, command| {
        let reply = match command {
            Ok(command) => controller.apply(command, by).await?,
            Err(malformed) => return Err(controller.refuse(name, malformed, by).await),
        };
        let status = if matches!(reply, Reply::Started(_) | Reply::Granted(_)) {
            StatusCode::CREATED
        } else {
            StatusCode::OK
        };
        Ok(json(status, &reply))
    };
    let segments: Vec<_> = path.strip_prefix("/v1/").unwrap_or_default().split('/').collect();
    // A read first catches up with the store, so that every replica of a fleet gives the same answer.
    if method == Method::GET {
        controller.synchronize().await?;
    }
    let status = controller.status();
    match (method, &segments[..]) {
        (&Method::GET, ["runs"]) => Ok(json(StatusCode::OK, &status.runs().await?)),
        (&Method::GET, ["runs", id]) => Ok(json(StatusCode::OK, &status.run(&run_id(id)?).await?)),
        (&Method::GET, ["runs", id, "connections"]) => {
            Ok(json(StatusCode::OK, &status.connections(&run_id(id)?)?))
        }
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
        (&Method::GET, ["grants"]) => Ok(json(StatusCode::OK, &status.grants())),
        (&Method::POST, ["grants"]) => apply("grant", parse(body).map(Command::AddGrant)).await,
        (&Method::DELETE, ["grants", id]) => {
            apply("grant_revoke", Ok(Command::RevokeGrant(id.to_string()))).await
        }
        (&Method::GET, ["questions"]) => Ok(json(StatusCode::OK, &status.questions())),
        (&Method::POST, ["questions", id, "allow"]) => {
            let how = if body.is_empty() { Ok(Allow::default()) } else { parse(body) };
            apply("ask_allow", how.map(|how| Command::Allow { question: id.to_string(), how })).await
        }
        (&Method::POST, ["questions", id, "deny"]) => {
            apply("ask_deny", Ok(Command::Deny { question: id.to_string() })).await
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
