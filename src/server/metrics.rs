//! `/metrics`, `/healthz`, `/readyz` and `/ca.pem`.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Shared;
use super::http::{self, Response, respond};
use super::listeners::BACK_OFF;
use crate::proxy::Proxy;

/// Past this, the oldest connection goes, so that stalled ones cannot hide the proxy's health.
const MAX_CONNECTIONS: usize = 16;
const MAX_LIFETIME: Duration = Duration::from_secs(300);
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) struct Metrics {
    registry: Registry,
    reloads: IntCounterVec,
    connections: IntGauge,
    runs: IntGauge,
    log_failing: IntGauge,
    clients_full: IntGauge,
}

impl Metrics {
    pub fn new(proxy: &Proxy) -> Self {
        Self::register(proxy).expect("the names are valid and distinct")
    }

    pub fn reloaded(&self, ok: bool) {
        self.reloads.with_label_values(&[if ok { "ok" } else { "failed" }]).inc();
    }

    fn register(proxy: &Proxy) -> prometheus::Result<Self> {
        let reloads =
            IntCounterVec::new(Opts::new("outgate_reloads_total", "Reloads of the policy."), &["result"])?;
        for result in ["ok", "failed"] {
            reloads.get_metric_with_label_values(&[result])?;
        }
        let connections = IntGauge::new("outgate_connections", "Open client connections.")?;
        let runs = IntGauge::new("outgate_runs", "Live started runs.")?;
        let log_failing = IntGauge::new("outgate_log_failing", "1 while the log cannot be written.")?;
        let clients_full =
            IntGauge::new("outgate_client_table_full", "1 while new client addresses share one account.")?;
        let registry = Registry::new();
        let gauges = [&connections, &runs, &log_failing, &clients_full]
            .map(|gauge| Box::new(gauge.clone()) as Box<dyn Collector>);
        for collector in proxy.counters.collectors().chain(gauges).chain([Box::new(reloads.clone()) as _]) {
            registry.register(collector)?;
        }
        Ok(Self { registry, reloads, connections, runs, log_failing, clients_full })
    }

    fn render(&self, proxy: &Proxy) -> prometheus::Result<String> {
        self.connections.set(proxy.connections() as i64);
        self.runs.set(proxy.runs.count() as i64);
        self.log_failing.set(proxy.journal.is_failing().into());
        self.clients_full.set(proxy.clients.is_full().into());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let (mut tasks, mut oldest_first) = (JoinSet::new(), std::collections::VecDeque::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(BACK_OFF).await;
            continue;
        };
        let shared = shared.clone();
        oldest_first.push_back(tasks.spawn(tokio::time::timeout(MAX_LIFETIME, async move {
            let answer = |request: hyper::Request<_>| {
                std::future::ready(answer(&shared, request.method(), request.uri().path()))
            };
            http::serve_connection(stream, answer).await;
        })));
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() > MAX_CONNECTIONS {
            oldest_first.pop_front().inspect(|task| task.abort());
        }
    }
}

fn answer(shared: &Shared, method: &Method, path: &str) -> Response {
    if !matches!(*method, Method::GET | Method::HEAD) {
        return respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n");
    }
    let unless = |problem: Option<&'static str>| match problem {
        Some(problem) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, problem),
        None => respond(StatusCode::OK, TEXT, "ok\n"),
    };
    let accept_problem =
        || shared.listeners.lock().is_failing().then_some("connections cannot be accepted\n");
    match path {
        "/metrics" => match shared.metrics.render(&shared.proxy) {
            Ok(text) => respond(StatusCode::OK, prometheus::TEXT_FORMAT, text),
            Err(error) => respond(StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
        },
        "/healthz" => unless(accept_problem()),
        "/readyz" if shared.is_stopping() => unless(Some("shutting down\n")),
        "/readyz" if shared.proxy.journal.is_failing() => unless(Some("the log cannot be written\n")),
        "/readyz" => unless(accept_problem()),
        "/ca.pem" => match shared.ca_pem() {
            Some(pem) => respond(StatusCode::OK, "application/x-pem-file", pem),
            None => respond(StatusCode::NOT_FOUND, TEXT, "the policy inspects no host, so there is no CA\n"),
        },
        _ => respond(StatusCode::NOT_FOUND, TEXT, "there are /metrics, /healthz, /readyz and /ca.pem\n"),
    }
}
