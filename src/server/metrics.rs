//! `/metrics`, `/healthz`, `/readyz` and `/ca.pem`.

use std::future;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use prometheus::{IntCounterVec, Opts, PullingGauge, Registry, TextEncoder};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::timeout;

use super::http::{self, Response, respond};
use super::listeners::Listeners;
use crate::control::{Controller, Fleet};
use crate::proxy::Proxy;
use crate::wire::proxy_protocol::{Header, NoHeader};

const MAX_CONNECTIONS: usize = 16;
const MAX_LIFETIME: Duration = Duration::from_secs(300);
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) fn reload_counter() -> IntCounterVec {
    let counter =
        IntCounterVec::new(Opts::new("outgate_reloads_total", "Reloads of the policy."), &["result"]);
    let counter = counter.expect("the names are valid");
    ["ok", "failed"].into_iter().for_each(|result| counter.with_label_values(&[result]).reset());
    counter
}

pub(super) async fn serve(
    listener: TcpListener,
    controller: Arc<Controller>,
    listeners: Arc<Listeners>,
    reloads: IntCounterVec,
) {
    let registry = registry(&controller, reloads).expect("the names are valid and distinct");
    http::accept(&listener, MAX_CONNECTIONS, |stream| {
        let controller = controller.clone();
        let listeners = listeners.clone();
        let registry = registry.clone();
        timeout(MAX_LIFETIME, async move {
            let answer = |request| future::ready(answer(&controller, &listeners, &registry, &request));
            let (mut reader, writer) = stream.into_split();
            if let Ok(Some(unread)) = timeout(http::REQUEST_TIME, skip_proxy_header(&mut reader)).await {
                http::serve_connection(tokio::io::join(Cursor::new(unread).chain(reader), writer), answer)
                    .await;
            }
        })
    })
    .await;
}

/// Some balancers send the PROXY protocol's header with their health checks too. Anyone may, since nothing here
/// depends on who asks. It gives what was read beyond the header, or `None` if the client has left.
async fn skip_proxy_header(reader: &mut OwnedReadHalf) -> Option<Vec<u8>> {
    let mut read = Vec::new();
    loop {
        match Header::parse(&read) {
            Ok(Some(header)) => return Some(read.split_off(header.len)),
            Err(NoHeader) => return Some(read),
            Ok(None) => _ = reader.read_buf(&mut read).await.ok().filter(|&count| count > 0)?,
        }
    }
}

fn registry(controller: &Arc<Controller>, reloads: IntCounterVec) -> prometheus::Result<Registry> {
    let registry = Registry::new();
    let proxy = &controller.proxy;
    let gauge = |name, help, read: fn(&Proxy) -> usize| {
        let proxy = proxy.clone();
        registry.register(Box::new(PullingGauge::new(name, help, Box::new(move || read(&proxy) as f64))?))
    };
    gauge("outgate_connections", "Open client connections.", Proxy::connections)?;
    gauge("outgate_runs", "Live started runs.", |proxy| proxy.runs.count())?;
    gauge("outgate_questions", "Questions that wait for an operator.", |proxy| proxy.questions().len())?;
    gauge("outgate_log_failing", "1 while the log cannot be written.", |proxy| {
        proxy.journal.is_failing().into()
    })?;
    gauge("outgate_client_table_full", "1 while new client addresses share one account.", |proxy| {
        proxy.clients.is_full().into()
    })?;
    let of_fleet = |name, help, read: fn(&Fleet) -> usize| {
        let controller = controller.clone();
        let read = move || controller.fleet.as_ref().map_or(0, read) as f64;
        registry.register(Box::new(PullingGauge::new(name, help, Box::new(read))?))
    };
    if controller.fleet.is_some() {
        of_fleet("outgate_replicas", "Replicas in the store, this one included.", |fleet| {
            fleet.peers().len() + 1
        })?;
        of_fleet(
            "outgate_replicas_differing",
            "Replicas that enforce another policy than this one.",
            Fleet::differing,
        )?;
    }
    registry.register(Box::new(reloads))?;
    proxy.counters.collectors().try_for_each(|counter| registry.register(counter))?;
    Ok(registry)
}

fn answer(
    controller: &Controller,
    listeners: &Listeners,
    registry: &Registry,
    request: &Request<Incoming>,
) -> Response {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n");
    }
    let unless = |problem: Option<&'static str>| match problem {
        Some(problem) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, problem),
        None => respond(StatusCode::OK, TEXT, "ok\n"),
    };
    let accept_problem = || listeners.is_failing().then_some("connections cannot be accepted\n");
    match request.uri().path() {
        "/metrics" => match TextEncoder::new().encode_to_string(&registry.gather()) {
            Ok(text) => respond(StatusCode::OK, prometheus::TEXT_FORMAT, text),
            Err(error) => respond(StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
        },
        "/healthz" => unless(accept_problem()),
        "/readyz" if controller.is_stopping() => unless(Some("shutting down\n")),
        "/readyz" if controller.proxy.journal.is_failing() => unless(Some("the log cannot be written\n")),
        "/readyz" => unless(accept_problem()),
        "/ca.pem" => http::ca_pem(&controller.proxy)
            .unwrap_or_else(|none| respond(StatusCode::NOT_FOUND, TEXT, format!("{none}\n"))),
        _ => respond(StatusCode::NOT_FOUND, TEXT, "there are /metrics, /healthz, /readyz and /ca.pem\n"),
    }
}
