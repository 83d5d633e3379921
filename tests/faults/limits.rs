//! The proxy's own limits on size, count and time: just inside each works, and past it comes a refusal.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use crate::gauges::{MemoryWatch, is_cut_off};
use crate::site::{ECHO, Site, WEB, assert_log_is_whole};
use crate::support::*;

const MAX_HEAD: usize = 64 << 10;
const MAX_FIELDS: usize = 256;
const MAX_RUNS: usize = 10_000;

#[test]
fn a_request_head_may_be_64_kib_and_no_more() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let head = |length: usize| {
        let start = format!("GET {} HTTP/1.1\r\nHost: {}\r\nLong: ", site.url(), site.web.authority(WEB));
        format!("{start}{}\r\n\r\n", "a".repeat(length - start.len() - 4))
    };
    proxy.client().exchange(head(MAX_HEAD)).assert_status(200);
    proxy.client().exchange(head(MAX_HEAD + 1)).assert_refused(431, "REQUEST_TOO_LARGE");
    assert_eq!(site.web.requests().len(), 1);
}

#[test]
fn a_request_may_have_256_fields_and_no_more() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let after_host = |count: usize| "A: b\r\n".repeat(count - 1);
    proxy.client().get(&site.url(), &after_host(MAX_FIELDS)).assert_status(200);
    proxy.client().get(&site.url(), &after_host(MAX_FIELDS + 1)).assert_refused(431, "REQUEST_TOO_LARGE");
    assert_eq!(site.web.requests().len(), 1);
}

#[test]
fn an_endless_request_head_is_cut_off_in_bounded_memory() {
    let site = Site::new();
    let mut proxy = site.proxy("", "").start();
    let memory = MemoryWatch::start(&proxy);
    let line = format!("GET {} HTTP/1.1\r\n", site.url());
    let shapes = [("", "A"), ("GET http://a.test/", "a"), (&line, "A: b\r\n"), (&line, "A")];
    for (start, piece) in shapes {
        assert!(is_cut_off(proxy.client(), start.as_bytes(), piece.as_bytes()), "{start:?} {piece:?}");
    }
    memory.assert_bounded();
    assert_eq!(proxy.await_records(shapes.len(), json!({"verdict": "deny"})).len(), shapes.len());
    assert!(proxy.log_text().len() < 16 << 10, "the log holds the client's bytes");
    assert!(site.web.connections().is_empty());
    site.assert_served(&proxy);
    assert_log_is_whole(&mut proxy);
}

#[test]
fn endless_pipelined_requests_are_served_in_bounded_memory() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let memory = MemoryWatch::start(&proxy);
    let mut client = proxy.client();
    let requests = format!("GET {} HTTP/1.1\r\n\r\n", site.url()).repeat(1000);
    let mut writer = client.socket().try_clone().unwrap();
    std::thread::spawn(move || while std::io::Write::write_all(&mut writer, requests.as_bytes()).is_ok() {});
    for _ in 0..1500 {
        client.reply().assert_status(200);
    }
    memory.assert_bounded();
}

#[test]
fn endless_empty_lines_are_cut_off() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let mut client = proxy.client();
    client.get(&site.url(), "").assert_status(200);
    assert!(is_cut_off(client, b"", b"\r\n"));
}

#[test]
fn endless_chunk_framing_from_a_client_is_cut_off() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let memory = MemoryWatch::start(&proxy);
    let head = format!("POST {} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n", site.url());
    for (start, piece) in [("1;extension=", "a"), ("", "0"), ("0\r\n", "Trailer: y\r\n")] {
        assert!(
            is_cut_off(proxy.client(), format!("{head}{start}").as_bytes(), piece.as_bytes()),
            "{start:?}"
        );
    }
    memory.assert_bounded();
    assert!(site.web.requests().is_empty());
    site.assert_served(&proxy);
}

#[test]
fn dripping_a_head_or_a_hello_does_not_put_off_the_timeout() {
    let site = Site::new();
    let proxy = site.proxy("timeouts: {head: 2s}", "").start();
    let head = format!("GET {} HTTP/1.1\r\nLong: {}", site.url(), "a".repeat(1000)).into_bytes();
    let hello = Hello::new(ECHO).padding(1000).bytes();
    let tunnel = proxy.tunnel(&site.echo.authority(ECHO));
    thread::scope(|scope| {
        for (mut client, bytes) in [(proxy.client(), head), (tunnel, hello)] {
            scope.spawn(move || {
                let cut_off = bytes[..600].iter().any(|&byte| {
                    thread::sleep(Duration::from_millis(100));
                    client.write_all(&[byte]).is_err()
                });
                assert!(cut_off);
            });
        }
    });
    proxy.await_records(2, json!({"event": "decision", "reason": "CLIENT_TIMEOUT"}));
    assert_eq!(site.echo.finished(1)[0].bytes_in, 0);
}

#[test]
fn a_large_client_hello_passes_even_in_tiny_records() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let in_tiny_records =
        Hello::new(ECHO).padding(10_000).message().chunks(1).flat_map(Hello::record).collect();
    for hello in [Hello::new(ECHO).padding(60_000).bytes(), in_tiny_records] {
        proxy.tunnel(&site.echo.authority(ECHO)).assert_echoes(hello);
    }
}

#[test]
fn an_endless_client_hello_is_cut_off_in_bounded_memory() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let memory = MemoryWatch::start(&proxy);
    let [largest, within_limit] =
        [[1, 0xff, 0xff, 0xff], [1, 0, 0xf0, 0]].map(|header| Hello::record(&header));
    let shapes = [
        (&largest, Hello::record(&[0; 16 << 10])),
        (&within_limit, Hello::record(&[0])),
        (&within_limit, Hello::record(&[])),
    ];
    for (start, piece) in &shapes {
        assert!(is_cut_off(proxy.tunnel(&site.echo.authority(ECHO)), start, piece));
    }
    memory.assert_bounded();
    proxy.await_records(shapes.len(), json!({"event": "decision", "verdict": "deny"}));
    assert!(site.echo.finished(shapes.len()).iter().all(|seen| seen.bytes_in == 0));
    site.assert_served(&proxy);
}

#[test]
fn oversized_control_requests_are_refused_in_bounded_memory() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let memory = MemoryWatch::start(&proxy);
    let post = |rest: &str| format!("POST /v1/runs HTTP/1.1\r\nHost: outgate\r\n{rest}");
    let endless_body = post("Transfer-Encoding: chunked\r\n\r\nfffffff\r\n");
    for (start, status) in
        [(post("Content-Length: 999999999\r\n\r\n"), 413), (endless_body, 413), (post("Long: "), 431)]
    {
        let socket = UnixStream::connect(proxy.path("control.sock")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(is_cut_off(&socket, start.as_bytes(), b"a"), "{start:?}");
        Response::read_head(&mut BufReader::new(socket)).unwrap().assert_status(status);
    }
    let deep = format!(r#"{{"env": "default", "labels": {}}}"#, "[".repeat(10_000));
    proxy.api("POST", "/v1/runs", deep).assert_status(400);
    memory.assert_bounded();
    assert_eq!(proxy.api("GET", "/v1/runs", "").json()["runs"], json!([]));
    proxy.start_run(json!({"env": "default"}));
}

#[test]
fn stalled_control_and_metrics_clients_hold_up_nobody() {
    let site = Site::new();
    let proxy = site.proxy("", "").start();
    let mut control = UnixStream::connect(proxy.path("control.sock")).unwrap();
    control.write_all(b"POST /v1/runs HTTP/1.1\r\nHost: outgate\r\nContent-Length: 10\r\n\r\n{").unwrap();
    let mut metrics = Conn::open(proxy.announced("metrics on", ""));
    metrics.send("GET /metrics");
    proxy.start_run(json!({"env": "default"}));
    proxy.scrape("/readyz").assert_status(200);
    site.assert_served(&proxy);
}

#[test]
fn ten_thousand_runs_may_be_live_and_no_more() {
    // Without a log folder, since that takes a descriptor for each run.
    let proxy = Proxy::start("environments: {default: {clients: [], allow: [a.test]}}\nlog: {stdout: true}");
    let memory = MemoryWatch::start(&proxy);
    let runs: Vec<_> = (0..MAX_RUNS).map(|_| proxy.start_run(json!({"env": "default"}))).collect();
    memory.assert_within_kib(16 * MAX_RUNS);

    let refusal = proxy.api("POST", "/v1/runs", json!({"env": "default"}));
    assert!(refusal.status >= 400 && refusal.text().contains("10000 runs"), "{refusal:?}");
    proxy.client().connect("no.test:443", &runs[0].authorization()).assert_refused(403, "HOST_NOT_ALLOWED");
    proxy.api("DELETE", &format!("/v1/runs/{}", runs[0].id), "").assert_status(200);
    proxy.start_run(json!({"env": "default"}));
}
