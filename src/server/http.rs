//! What the metrics listener, the control socket, the console and the join listener share: a small, bounded HTTP server.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::listeners::BACK_OFF;
use crate::control::messages::Problem;
use crate::control::{Error, ErrorKind};
use crate::proxy::Proxy;

/// How long a client has for a request's head, and again for its body.
pub(super) const REQUEST_TIME: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 16 * 1024;

const MAX_BODY: usize = 64 * 1024;

pub(super) type Response = hyper::Response<BoxBody<Bytes, io::Error>>;

/// Serves each connection in a task of its own. Past `most`, the oldest goes, so that stalled ones lock nobody out.
pub(super) async fn accept<F>(listener: &TcpListener, most: usize, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    let mut oldest_first = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(BACK_OFF).await;
            continue;
        };
        oldest_first.push_back(tasks.spawn(serve(stream)));
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() > most {
            oldest_first.pop_front().inspect(|task| task.abort());
        }
    }
}

pub(super) async fn serve_connection<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) where
    F: Future<Output = Response>,
{
    let service = service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIME)
        .max_header_size(MAX_HEAD)
        .half_close(true);
    // A connection that breaks concerns only its client.
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

pub(super) fn ca_pem(proxy: &Proxy) -> Result<Response, &'static str> {
    let snapshot = proxy.snapshot();
    let pem = snapshot.inspector.ca_pem().ok_or("the policy inspects no host, so there is no CA")?;
    Ok(respond(StatusCode::OK, "application/x-pem-file", pem.to_owned()))
}

pub(super) fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) async fn read_body(body: Incoming) -> Result<Bytes, (StatusCode, &'static str)> {
    match tokio::time::timeout(REQUEST_TIME, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err((StatusCode::PAYLOAD_TOO_LARGE, "a request's body may have 64 KiB"))
        }
        _ => Err((StatusCode::BAD_REQUEST, "the request's body did not arrive whole")),
    }
}

pub(super) fn problem(status: StatusCode, error: impl Display) -> Response {
    json(status, &Problem { error: error.to_string(), code: code_of(status).into() })
}

/// Answers with a command's error.
pub(super) fn refusal(error: &Error) -> Response {
    let status = status_of(error.kind);
    json(status, &Problem { error: error.to_string(), code: error.code.unwrap_or(code_of(status)).into() })
}

pub(super) fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let mut body = serde_json::to_vec(value).expect("the API's keys are text");
    body.push(b'\n');
    respond(status, "application/json", body)
}

pub(super) fn bearer(fields: &HeaderMap) -> Option<&str> {
    let (scheme, token) = fields.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn code_of(status: StatusCode) -> &'static str {
    match status {
        StatusCode::BAD_REQUEST => "invalid",
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::FORBIDDEN => "forbidden",
        StatusCode::NOT_FOUND => "not_found",
        StatusCode::METHOD_NOT_ALLOWED => "wrong_method",
        StatusCode::CONFLICT => "conflict",
        StatusCode::PAYLOAD_TOO_LARGE => "too_large",
        StatusCode::UNPROCESSABLE_ENTITY => "unusable",
        StatusCode::TOO_MANY_REQUESTS => "too_many",
        StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        _ => "internal",
    }
}

fn status_of(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::TooMany => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}
