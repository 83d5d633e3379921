//! From an HTTP request to an action, and from its outcome to JSON.

use std::sync::Arc;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::actions::Refused;
use super::api::{MoveRun, Problem};
use crate::audit::record::Action;
use crate::server::Shared;
use crate::server::http::{REQUEST_TIME, Response, respond};
use crate::wire::RunId;

const MAX_BODY: usize = 64 * 1024;

pub(super) async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> Response {
    // In a task of its own, so that a client that leaves cannot stop an action half way.
    let outcome = tokio::spawn(async move { route(&shared, request).await }).await;
    let crashed =
        || Refused::new(StatusCode::INTERNAL_SERVER_ERROR, "the action crashed, which is a fault in outgate");
    outcome
        .unwrap_or_else(|_| Err(crashed()))
        .unwrap_or_else(|refused| json(refused.status, &Problem { error: refused.message }))
}

async fn route(shared: &Shared, request: Request<Incoming>) -> Result<Response, Refused> {
    let (head, body) = request.into_parts();
    let body = read(body).await?;
    let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
    match (&head.method, &segments[..]) {
        (&Method::GET, ["v1", "runs"]) => Ok(json(StatusCode::OK, &shared.list_runs())),
        (&Method::GET, ["v1", "runs", id]) => Ok(json(StatusCode::OK, &shared.show_run(&run_id(id)?)?)),
        (&Method::POST, ["v1", "runs"]) => {
            act(shared, "run_start", StatusCode::CREATED, async { shared.start_run(parse(&body)?).await })
                .await
        }
        (&Method::DELETE, ["v1", "runs", id]) => {
            act(shared, "run_stop", StatusCode::OK, async { shared.stop_run(&run_id(id)?).await }).await
        }
        (&Method::POST, ["v1", "runs", id, "move"]) => {
            let action = async { shared.move_run(&run_id(id)?, &parse::<MoveRun>(&body)?.env).await };
            act(shared, "run_move", StatusCode::OK, action).await
        }
        (&Method::POST, ["v1", "environments", name, "suspend"]) => {
            act(shared, "env_suspend", StatusCode::OK, shared.set_suspended(name, true)).await
        }
        (&Method::POST, ["v1", "environments", name, "resume"]) => {
            act(shared, "env_resume", StatusCode::OK, shared.set_suspended(name, false)).await
        }
        (&Method::POST, ["v1", "reload"]) => match shared.reload().await {
            Ok(reloaded) => Ok(json(StatusCode::OK, &reloaded)),
            Err(failure) => Err(Refused::new(StatusCode::UNPROCESSABLE_ENTITY, failure)),
        },
        (&Method::GET, ["v1", "ca.pem"]) => match shared.ca_pem() {
            Some(pem) => Ok(respond(StatusCode::OK, "application/x-pem-file", pem)),
            None => {
                Err(Refused::new(StatusCode::NOT_FOUND, "the policy inspects no host, so there is no CA"))
            }
        },
        (
            _,
            ["v1", "runs" | "reload"]
            | ["v1", "runs", _]
            | ["v1", "runs", _, "move"]
            | ["v1", "environments", _, "suspend" | "resume"],
        ) => Err(Refused::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "wrong method: GET reads, DELETE stops a run, and POST does the rest",
        )),
        _ => Err(Refused::new(
            StatusCode::NOT_FOUND,
            "no such route; they start with /v1/runs, /v1/environments and /v1/reload",
        )),
    }
}

/// Runs one action in its turn. It records itself if it succeeds, and is recorded here if not.
async fn act<T: Serialize>(
    shared: &Shared,
    request: &str,
    status: StatusCode,
    action: impl Future<Output = Result<T, Refused>>,
) -> Result<Response, Refused> {
    let _turn = shared.turn.lock().await;
    let outcome = action.await;
    if let Some(refused) = outcome.as_ref().err().filter(|_| !shared.proxy.journal.is_failing()) {
        let _refused_either_way =
            shared.record("control", &Action::Refused { request, error: &refused.recorded }).await;
    }
    outcome.map(|value| json(status, &value))
}

async fn read(body: Incoming) -> Result<Bytes, Refused> {
    match tokio::time::timeout(REQUEST_TIME, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(Refused::new(StatusCode::PAYLOAD_TOO_LARGE, "a request's body may have 64 KiB"))
        }
        Ok(Err(_)) | Err(_) => {
            Err(Refused::new(StatusCode::BAD_REQUEST, "the request's body did not arrive whole"))
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refused> {
    serde_json::from_str(&crate::wire::text::decode(body))
        .map_err(|error| Refused::invalid("the body is not the JSON that this route takes").quoting(error))
}

fn run_id(text: &str) -> Result<RunId, Refused> {
    text.parse().map_err(Refused::invalid)
}

fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let mut body = serde_json::to_vec(value).expect("the API's keys are text");
    body.push(b'\n');
    respond(status, "application/json", body)
}
