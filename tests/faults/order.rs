//! The decision is written before the first byte goes upstream, on every path.
//!
//! In each test the log is healthy when the request arrives, and the request's own decision is the
//! write that blocks. So only the order of log and relay keeps its bytes from the origin.

use std::fs;

use crate::log_pipe::{LogPipe, TO_STDOUT};
use crate::site::await_readiness;
use crate::support::*;

const HOST: &str = "ok.example.test";
const SECRET: &str = "unrecorded";

#[test]
fn a_tunnel_sends_nothing_before_its_decision_is_written() {
    let origin = Origin::echo();
    assert_waits_for_the_log(&origin, "", hello(), |proxy| proxy.tunnel(&origin.authority(HOST)));
}

#[test]
fn a_hello_sent_with_its_connect_waits_for_the_decision() {
    let origin = Origin::echo();
    assert_waits_for_the_log(&origin, "", [connect(&origin), hello()].concat(), Proxy::client);
}

#[test]
fn a_raw_tunnel_sends_nothing_before_its_decision_is_written() {
    let origin = Origin::echo();
    let raw = format!("allow: [{{host: {HOST}, ports: [{}], raw: true}}]", origin.port());
    assert_waits_for_the_log(&origin, &raw, [connect(&origin), SECRET.into()].concat(), Proxy::client);
}

#[test]
fn plain_http_sends_nothing_before_its_decision_is_written() {
    let origin = web();
    assert_waits_for_the_log(&origin, "", post(&origin, &origin.url(HOST, "/")), Proxy::client);
}

#[test]
fn a_second_request_on_a_kept_connection_waits_for_its_own_decision() {
    let origin = web();
    let url = origin.url(HOST, "/");
    assert_waits_for_the_log(&origin, "", post(&origin, &url), |proxy| {
        let mut client = proxy.client();
        client.get(&url, "").assert_status(200);
        client
    });
}

#[test]
fn http_in_a_tunnel_sends_nothing_before_its_decision_is_written() {
    let origin = web();
    assert_waits_for_the_log(&origin, "", post(&origin, "/"), |proxy| proxy.tunnel(&origin.authority(HOST)));
}

#[test]
fn a_second_request_in_a_tunnel_waits_for_its_own_decision() {
    let origin = web();
    assert_waits_for_the_log(&origin, "", post(&origin, "/"), |proxy| {
        let mut client = proxy.tunnel(&origin.authority(HOST));
        client.exchange(format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n")).assert_status(200);
        client
    });
}

#[test]
fn https_that_outgate_opens_sends_nothing_before_its_decision_is_written() {
    let origin = secure_web();
    assert_waits_for_the_log(&origin, "", post(&origin, &origin.url(HOST, "/")), Proxy::client);
}

#[test]
fn an_inspected_request_sends_nothing_before_its_decision_is_written() {
    let origin = secure_web();
    let inspect = format!("inspect: [{{host: '{}', requests: ['GET /', 'POST /']}}]", origin.authority(HOST));
    assert_waits_for_the_log(&origin, &inspect, post(&origin, "/"), |proxy| {
        let ca = fs::read_to_string(proxy.path("ca/ca.pem")).unwrap();
        let mut client = proxy.tunnel(&origin.authority(HOST)).tls(&ca, HOST);
        // The CONNECT's own close comes with the first request, and must not be the write that blocks.
        client.exchange(format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n")).assert_status(200);
        client
    });
}

static CA: std::sync::LazyLock<Ca> = std::sync::LazyLock::new(Ca::generate);

/// `open` gives a connection on which `message` is one request.
fn assert_waits_for_the_log(origin: &Origin, keys: &str, message: Vec<u8>, open: impl Fn(&Proxy) -> Conn) {
    let exception = exception(HOST, origin);
    let tls = "tls: {trust: [origin-ca.pem], ca: ca}";
    let policy =
        format!("environments: {{default: {{exceptions: [{exception}], {keys}}}}}\n{TO_STDOUT}\n{tls}");
    let (pipe, proxy) =
        LogPipe::start(Proxy::with(&policy).file("origin-ca.pem", CA.pem()).resolve(HOST, origin));
    let leaked = || String::from_utf8_lossy(&origin.received()).contains(SECRET);

    let mut client = open(&proxy);
    wait_until("earlier records to be written", || {
        pipe.drain();
        proxy.records(json!({"verdict": "allow"})).len() == proxy.records(json!({"event": "close"})).len()
    });
    let before = origin.received();
    pipe.stall();
    client.send(&message);
    await_readiness(&proxy, 503);
    client.close_write().rest();
    drop(client);
    origin.finished(1);
    assert_eq!(origin.received().escape_ascii().to_string(), before.escape_ascii().to_string());

    pipe.recover();
    await_readiness(&proxy, 200);
    proxy.record(json!({"event": "close", "reason": "LOG_UNAVAILABLE", "bytes_up": 0}));
    assert!(!leaked());
    let mut control = open(&proxy);
    control.send(&message);
    wait_until("the same bytes to arrive once the log works", leaked);
}

fn web() -> Origin {
    Origin::http(|_| Response::ok("hello"))
}

fn secure_web() -> Origin {
    Origin::at("127.0.0.1:0").tls(&CA, &[HOST]).http(|_| Response::ok("hello"))
}

fn hello() -> Vec<u8> {
    Hello::new(HOST).extension(0x7a7a, SECRET.as_bytes()).bytes()
}

fn connect(origin: &Origin) -> Vec<u8> {
    format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n", origin.authority(HOST)).into()
}

fn post(origin: &Origin, target: &str) -> Vec<u8> {
    let (host, length) = (origin.authority(HOST), SECRET.len());
    format!("POST {target} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}\r\n\r\n{SECRET}").into()
}
