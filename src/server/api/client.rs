//! The client of the control API, for the commands that control a running proxy.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs, io};

use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::{Method, Request, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use zeroize::Zeroizing;

use super::socket::{self, ShortPath};
use crate::control::messages::Problem;
use crate::net::{Service, ServiceError as Cause, send_over};

const TIMEOUT: Duration = Duration::from_secs(60);
/// How long a search waits for each `exec`.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);

/// One running proxy.
#[derive(Clone)]
pub enum Client {
    /// The socket that the user named.
    Named(PathBuf),
    /// The socket of an `exec`, which a search found.
    Found(PathBuf),
    /// A console or a join listener, and the token for it.
    Remote(Service, Zeroizing<String>),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no answer on the control socket {}: {}; is `outgate serve` running with that `control`, as this user?", .0.display(), .1)]
    Unreachable(PathBuf, Cause),
    #[error("the exec at {} does not answer: {}", .0.display(), .1)]
    Silent(PathBuf, Cause),
    #[error("no answer from outgate at {0}: {1}")]
    Remote(String, Cause),
    #[error("that exec has ended")]
    Ended,
    #[error("{1}")]
    Refused(StatusCode, String),
}

impl Client {
    /// Makes one request, and waits for its answer.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, CallError> {
        let patience =
            if matches!(self, Self::Found(_)) && method == Method::GET { SEARCH_TIMEOUT } else { TIMEOUT };
        let exchange = || -> Result<Result<T, CallError>, Cause> {
            let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (status, body) = runtime
                .block_on(async { tokio::time::timeout(patience, self.send(method, path, body)).await })??;
            Ok(match status.is_success() {
                true => Ok(serde_json::from_slice(&body)?),
                false => Err(CallError::Refused(status, serde_json::from_slice::<Problem>(&body)?.error)),
            })
        };
        exchange().map_err(|cause| self.unanswered(cause))?
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<(StatusCode, Bytes), Cause> {
        let response = match self {
            Self::Remote(console, token) => {
                let request = console
                    .request(method, path)
                    .header(header::AUTHORIZATION, format!("Bearer {}", **token));
                console.send(request, body).await?
            }
            Self::Named(socket) | Self::Found(socket) => {
                let stream = UnixStream::connect(&ShortPath::to(socket)?).await?;
                if is_suspended(&stream) {
                    return Err(
                        "its process is suspended, as by Ctrl-Z, until you continue it with `fg`".into()
                    );
                }

                let request = Request::builder().method(method).uri(path).header(header::HOST, "outgate");
                send_over(stream, request, body.into()).await?
            }
        };
        Ok((response.status(), response.collect().await?.to_bytes()))
    }

    fn unanswered(&self, cause: Cause) -> CallError {
        match self {
            Self::Named(socket) => CallError::Unreachable(socket.clone(), cause),
            Self::Remote(console, _) => CallError::Remote(console.to_string(), cause),
            Self::Found(socket) => match socket::is_listening(socket) {
                Ok(false) => CallError::Ended,
                Err(error) if error.kind() == io::ErrorKind::NotFound => CallError::Ended,
                _ => CallError::Silent(socket.clone(), cause),
            },
        }
    }
}

/// Writes the proxy's address as `--control` takes it.
impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(socket) | Self::Found(socket) => socket.display().fmt(f),
            Self::Remote(console, _) => console.fmt(f),
        }
    }
}

/// Tells whether the server's process is stopped. The kernel still accepts connections for it, and it would
/// carry out the request much later.
fn is_suspended(stream: &UnixStream) -> bool {
    let process = stream.peer_cred().ok().and_then(|peer| peer.pid());
    let status = process.and_then(|process| fs::read_to_string(format!("/proc/{process}/status")).ok());
    status.is_some_and(|status| status.contains("\nState:\tT"))
}
