//! The log fails. A full disk needs root, and is in `tests/lab_faults`.

use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Resource;

use crate::gauges::set_limit;
use crate::log_pipe::{LogPipe, TO_STDOUT};
use crate::outage::assert_stops_and_recovers;
use crate::site::{Site, assert_log_is_whole, await_readiness};
use crate::support::*;

#[test]
fn traffic_stops_while_the_reader_of_the_log_stalls() {
    let site = Site::new();
    let (pipe, proxy) = LogPipe::start(site.proxy(TO_STDOUT, ""));
    assert_stops_and_recovers(&site, &proxy, || pipe.stall(), || pipe.recover());
    assert_stream_is_whole(&pipe, proxy);
}

#[test]
fn traffic_stops_while_the_reader_of_the_log_is_dead() {
    let site = Site::new();
    let (pipe, proxy) = LogPipe::start(site.proxy(TO_STDOUT, ""));
    assert_stops_and_recovers(&site, &proxy, || pipe.die(), || pipe.recover());
    assert_stream_is_whole(&pipe, proxy);
}

#[test]
fn a_stalled_reader_stops_traffic_even_if_the_folder_works() {
    let site = Site::new();
    let (pipe, mut proxy) = LogPipe::start(site.proxy("log: {dir: log, stdout: true}", ""));
    assert_stops_and_recovers(&site, &proxy, || pipe.stall(), || pipe.recover());
    assert_log_is_whole(&mut proxy);
    pipe.drain();
    assert_eq!(log::text(&proxy.path("stdout")), proxy.log_text());
}

#[test]
fn a_line_that_was_half_written_is_finished_when_there_is_room() {
    let site = Site::new();
    let mut proxy = site.proxy("", "").signed().args(&["--run", "full"]).start();
    let cap_in_mid_line = || {
        let length = fs::metadata(proxy.path("log/full.jsonl")).unwrap().len();
        set_limit(&proxy, Resource::Fsize, Some(length + 50));
    };
    assert_stops_and_recovers(&site, &proxy, cap_in_mid_line, || set_limit(&proxy, Resource::Fsize, None));
    assert_log_is_whole(&mut proxy);
    proxy.command(&["log", "verify", "log", "--key", "signing.key.pub"]).success();
}

#[test]
fn sigterm_ends_a_proxy_whose_log_is_stalled_and_the_status_says_so() {
    let site = Site::new();
    let (pipe, mut proxy) = LogPipe::start(site.proxy(TO_STDOUT, ""));
    site.assert_served(&proxy);
    pipe.stall();
    proxy.get(&site.url()).assert_refused(503, "LOG_UNAVAILABLE");
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait().code(), Some(1));
}

#[test]
fn while_the_log_fails_an_operator_can_take_access_away_but_not_give_it() {
    let site = Site::new();
    let (pipe, proxy) = LogPipe::start(site.proxy(TO_STDOUT, ""));
    pipe.stall();
    proxy.api("POST", "/v1/runs", json!({"env": "default"})).assert_status(503);
    await_readiness(&proxy, 503);
    assert_eq!(proxy.api("GET", "/v1/runs", "").assert_status(200).json()["runs"], json!([]));
    proxy.api("POST", "/v1/environments/default/suspend", "");
    proxy.api("POST", "/v1/environments/default/resume", "").assert_status(503);

    pipe.recover();
    await_readiness(&proxy, 200);
    proxy.get(&site.url()).assert_refused(403, "ENVIRONMENT_SUSPENDED");
    proxy.record(json!({"event": "control", "action": "env_suspend"}));
    assert!(site.web.connections().is_empty());
}

#[test]
fn a_tunnel_that_was_dialled_before_the_log_failed_keeps_its_decision() {
    let site = Site::new();
    let (pipe, proxy) = LogPipe::start(site.proxy(TO_STDOUT, ""));
    let mut dialled = proxy.tunnel(&site.echo.authority("early.example.test"));
    pipe.stall();
    proxy.get(&site.url()).assert_refused(503, "LOG_UNAVAILABLE");
    dialled.write_all(&Hello::new("early.example.test").bytes()).ok();
    dialled.rest();
    assert_eq!(site.echo.finished(1)[0].bytes_in, 0);

    pipe.recover();
    proxy.record(json!({"event": "decision", "host": "early.example.test", "reason": "LOG_UNAVAILABLE"}));
}

#[test]
fn a_request_that_was_admitted_before_the_log_failed_is_neither_resolved_nor_dialled() {
    let site = Site::new();
    let inspect = "inspect: [{host: unresolved.example.test, graphql: {mutations: []}}]";
    let top = format!("{TO_STDOUT}\ndns: {{servers: ['$DNS'], timeout: 60s}}");
    let (pipe, proxy) = LogPipe::start(site.proxy(&top, inspect));
    let body = r#"{"query": "{a}"}"#;
    let mut unresolved = proxy.client();
    let fields = format!("Expect: 100-continue\r\nContent-Length: {}\r\n", body.len());
    unresolved
        .exchange(format!("POST http://unresolved.example.test/graphql HTTP/1.1\r\n{fields}\r\n"))
        .assert_status(100);

    let is_released = Arc::new(AtomicBool::new(false));
    let released = is_released.clone();
    proxy.dns.script(move |query| {
        while query.name.starts_with("undialled") && !released.load(Ordering::SeqCst) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        Answer::addresses(&["127.0.0.1"])
    });
    proxy.get(&site.url()).assert_status(200);
    let mut undialled = proxy.client();
    undialled.send(format!("GET {} HTTP/1.1\r\n\r\n", site.echo.url("undialled.example.test", "/")));
    wait_until("the look-up", || proxy.dns.names().iter().any(|name| name.starts_with("undialled")));

    pipe.stall();
    proxy.get(&site.url()).assert_refused(503, "LOG_UNAVAILABLE");
    is_released.store(true, Ordering::SeqCst);
    undialled.reply().assert_status(503);
    unresolved.send(body);
    unresolved.reply().assert_status(503);
    assert!(!proxy.dns.names().iter().any(|name| name.starts_with("unresolved")));
    assert!(site.echo.connections().is_empty());
}

fn assert_stream_is_whole(pipe: &LogPipe, mut proxy: Proxy) {
    proxy.stop();
    pipe.drain();
    crate::site::assert_stopped_log_is_whole(&proxy);
}
