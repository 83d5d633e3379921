//! A client for the services that an operator names: a console, a collector, a cluster's API.
//!
//! No sandbox chooses these addresses, so they do not meet the guard, and the system resolves them.

use std::error::Error;
use std::sync::Arc;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::Trust;
use super::stream::Stream;
use crate::wire::{Host, Target};

pub type ServiceError = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct Service {
    target: Target,
    /// The URL's path, without a final slash.
    base: String,
    trust: Option<Arc<Trust>>,
}

impl Service {
    /// An error completes "the URL …", and never quotes it.
    pub fn new(url: &str, trust: Trust) -> Result<Self, &'static str> {
        const FORM: &str = "must be http:// or https:// and a host, with no login or query";
        let url: Uri = url.trim().parse().ok().filter(|url: &Uri| url.query().is_none()).ok_or(FORM)?;
        let (port, trust) = match url.scheme_str() {
            Some("http") => (80, None),
            Some("https") => (443, Some(Arc::new(trust))),
            _ => return Err(FORM),
        };
        let target = Target::parse(url.authority().ok_or(FORM)?.as_str(), Some(port)).or(Err(FORM))?;
        Ok(Self { target, base: url.path().trim_end_matches('/').to_owned(), trust })
    }

    pub fn host(&self) -> &Host {
        &self.target.host
    }

    pub fn path(&self) -> &str {
        &self.base
    }

    /// Whether a secret that is sent there stays from the network's eyes.
    pub fn is_private(&self) -> bool {
        self.trust.is_some()
            || match &self.target.host {
                Host::Address(address) => address.is_loopback(),
                Host::Name(name) => name.as_str() == "localhost",
            }
    }

    /// `path` is added to the URL's own.
    pub fn request(&self, method: Method, path: &str) -> Builder {
        Request::builder()
            .method(method)
            .uri([&self.base, path].concat())
            .header(header::HOST, self.target.to_string())
    }

    /// Sends the request on a connection of its own. The caller sets the deadline.
    #[expect(clippy::disallowed_methods, reason = "the operator names the service")]
    pub async fn send(
        &self,
        request: Builder,
        body: impl Into<Bytes>,
    ) -> Result<Response<Incoming>, ServiceError> {
        let socket = TcpStream::connect(self.target.to_string()).await?;
        socket.set_nodelay(true)?;
        let stream = match &self.trust {
            Some(trust) => Stream::Plain(socket).connect_tls(trust.for_http1(), &self.target.host).await?,
            None => Stream::Plain(socket),
        };
        send_over(stream, request, body.into()).await
    }
}

/// Sends one request on a connection that is already open.
pub async fn send_over(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Builder,
    body: Bytes,
) -> Result<Response<Incoming>, ServiceError> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request.body(Full::new(body))?).await?)
}

impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}{}", if self.trust.is_some() { "https" } else { "http" }, self.target, self.base)
    }
}
