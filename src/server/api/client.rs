//! The client of the control API, for `outgate run`, `env` and `reload`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::control::messages::Problem;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no answer on the control socket {}: {}; is `outgate serve` running with that `control`, as this user?", .0.display(), .1)]
    Unreachable(PathBuf, Box<dyn Error>),
    #[error("{1}")]
    Refused(StatusCode, String),
}

/// Makes one request, and waits for its answer.
pub fn call<T: DeserializeOwned>(
    socket: &Path,
    method: Method,
    path: &str,
    body: Option<&impl Serialize>,
) -> Result<T, CallError> {
    let exchange = || -> Result<Result<T, CallError>, Box<dyn Error>> {
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, "outgate")
            .body(Full::from(body))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (status, body) =
            runtime.block_on(async { tokio::time::timeout(TIMEOUT, send(socket, request)).await })??;
        Ok(match status.is_success() {
            true => Ok(serde_json::from_slice(&body)?),
            false => Err(CallError::Refused(status, serde_json::from_slice::<Problem>(&body)?.error)),
        })
    };
    exchange().map_err(|error| CallError::Unreachable(socket.to_owned(), error))?
}

async fn send(socket: &Path, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes), Box<dyn Error>> {
    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await?;
    Ok((response.status(), response.collect().await?.to_bytes()))
}
