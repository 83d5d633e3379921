//! A bad request gets a whole reply and one record, and disturbs nobody else.

use std::io::Write;
use std::thread;
use std::time::Duration;

use crate::fixtures::*;

#[test]
fn a_malformed_request_gets_one_reply_and_one_record() {
    let origin = website();
    let proxy = serve(&origin, "");
    let (authority, url) = (origin.authority(OK), origin.url(OK, "/"));

    let requests = [
        b"nonsense\r\n\r\n".to_vec(),
        b"\x04\x01\x00".to_vec(),
        hello(),
        b"\r\n".repeat(100),
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        format!("GET / HTTP/1.1\r\nHost: {authority}\r\n\r\n").into(),
        format!("OPTIONS * HTTP/1.1\r\nHost: {authority}\r\n\r\n").into(),
        format!("GET ftp://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n").into(),
        format!("GET {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n").into(),
        format!("CONNECT {url} HTTP/1.1\r\n\r\n").into(),
        format!("GET {url}\r\n\r\n").into(),
        format!("GET {url} HTTP/1.7\r\n\r\n").into(),
        format!("GET {url} HTTP/1.1\r\nHost: {authority}\r\nno colon\r\n\r\n").into(),
        format!("GET {url} HTTP/1.1\r\nHost: {authority}\r\nX: a\rb\r\n\r\n").into(),
        format!("GET {url} HTTP/1.1\r\nHost: {authority}\r\nX: a\0b\r\n\r\n").into(),
    ];
    for (index, request) in requests.iter().enumerate() {
        let reply = proxy.client().exchange(request);
        assert!(reply.status == 400, "{} got {reply:?}", request.escape_ascii());
        reply.assert_refused(400, &reasons(&proxy)[index]);
    }
    assert_eq!(reasons(&proxy).len(), requests.len());
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn an_oversized_head_gets_431() {
    let origin = website();
    let proxy = serve(&origin, "");
    let url = origin.url(OK, "/");

    for fields in [format!("X: {}\r\n", "a".repeat(70_000)), "X: a\r\n".repeat(300)] {
        proxy.client().get(&url, &fields).assert_refused(431, "REQUEST_TOO_LARGE");
    }
    proxy.get(&(url.clone() + &"a".repeat(70_000))).assert_refused(431, "REQUEST_TOO_LARGE");
    assert_nothing_left(&proxy, &origin);

    proxy.client().get(&url, &format!("Cookie: {}\r\n", "a".repeat(60_000))).assert_status(200);
}

#[test]
fn a_refusal_survives_a_body_that_is_still_being_sent() {
    let origin = website();
    let proxy = serve(&origin, "");

    let head =
        format!("POST {} HTTP/1.1\r\nHost: {NO}\r\nContent-Length: 300000\r\n\r\n", origin.url(NO, "/"));
    proxy
        .client()
        .exchange([head.into_bytes(), noise(300_000)].concat())
        .assert_refused(403, "HOST_NOT_ALLOWED");
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn one_deadline_covers_the_whole_head() {
    let origin = website();
    let proxy = setup(&(policy(&origin, "") + "timeouts: {head: 2s}")).start();

    let mut slow = proxy.client();
    slow.send(format!("GET {} HTTP/1.1\r\nX: ", origin.url(OK, "/slow")));
    let mut socket = slow.socket().try_clone().unwrap();
    thread::spawn(move || {
        while socket.write_all(b"a").is_ok() {
            thread::sleep(Duration::from_millis(100));
        }
    });
    assert_nothing_left(&proxy, &origin);

    slow.reply().assert_refused(408, "CLIENT_TIMEOUT");
    assert_has(
        &proxy.record(json!({"reason": "CLIENT_TIMEOUT"})),
        json!({"event": "decision", "verdict": "deny"}),
    );
}

#[test]
fn a_head_that_is_cut_off_is_recorded() {
    let origin = website();
    let proxy = serve(&origin, "");

    proxy.client().send(format!("GET {} HTTP/1.1\r\nHo", origin.url(OK, "/"))).close_write().rest();
    assert_ne!(proxy.record(json!({"event": "decision"}))["verdict"], "allow");
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn a_connection_that_says_nothing_is_no_request() {
    let origin = website();
    let mut proxy = setup(&(policy(&origin, "") + "timeouts: {head: 2s}")).start();

    drop(proxy.client());
    proxy.client().rest();
    assert_nothing_left(&proxy, &origin);
    proxy.stop();
    assert_eq!(reasons(&proxy), ["ALLOWED_BY_EXCEPTION"]);
}

#[test]
fn damaged_requests_do_not_disturb_an_open_tunnel() {
    let origin = Origin::echo();
    let mut proxy = serve(&origin, "limits: {requests_per_second: 100000}");
    let mut bystander = live_tunnel(&proxy, &origin);

    let connect = format!("CONNECT {} HTTP/1.1\r\nHost: {OK}\r\n\r\n", origin.authority(OK));
    let post =
        format!("POST {} HTTP/1.1\r\nHost: {OK}\r\nTransfer-Encoding: chunked\r\n\r\n", origin.url(OK, "/"));
    let samples = [[connect.into_bytes(), hello()].concat(), (post + "2\r\nhi\r\n0\r\n\r\n").into_bytes()];
    let mut random = fastrand::Rng::with_seed(7);
    for sample in samples.iter().cycle().take(400) {
        let mut damaged = sample.clone();
        let at = random.usize(..damaged.len());
        match random.u8(..3) {
            0 => damaged[at] = random.u8(..),
            1 => damaged.insert(at, b"\0\r\n :/@%"[random.usize(..8)]),
            _ => damaged.truncate(at),
        }
        pump(proxy.client(), &damaged);
    }

    bystander.assert_echoes("still here").close_write().assert_closed();
    proxy.stop();
    assert!(!proxy.stderr().contains("panic") && !proxy.log_text().contains("INTERNAL_ERROR"));
    let allowed = proxy.records(json!({"verdict": "allow"}));
    assert_eq!(allowed.len(), proxy.records(json!({"event": "close"})).len());
    assert_eq!(proxy.dns.names(), [OK]);
}
