//! What the metrics listener and the control socket share: a small, bounded HTTP server.

use std::convert::Infallible;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::proxy::Proxy;

/// How long a client has for a request's head, and again for its body.
pub(super) const REQUEST_TIME: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 16 * 1024;

pub(super) type Response = hyper::Response<Full<Bytes>>;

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
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
