//! Bodies, events and upgrades.

use std::io::BufRead;
use std::sync::mpsc;

use parking_lot::Mutex;

use crate::fixture::*;
use crate::support::*;

const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n";

#[test]
fn a_large_body_passes_both_ways_unchanged() {
    let host = Inspected::with("", |at| at.http(|request| Response::ok(request.body.clone())), |setup| setup);
    let body = noise(3 << 20);
    assert!(host.send("POST /", "", &body).body == body);
}

#[test]
fn an_event_is_passed_on_before_the_next_one_exists() {
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let serve = move |mut conn: Conn| {
        conn.request();
        conn.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
        conn.send("9\r\ndata: 1\n\n\r\n");
        if released.lock().recv() == Ok(()) {
            conn.send("9\r\ndata: 2\n\n\r\n0\r\n\r\n");
        }
    };
    let host = Inspected::with(KEYED, |at| at.raw(serve), |setup| setup);
    let mut client = host.open();
    client.send(host.head("GET /events", "")).reply_head().assert_status(200);
    let mut events = client.lines().map(Result::unwrap).filter(|line| line.starts_with("data"));
    assert_eq!(events.next().unwrap(), "data: 1");
    release.send(()).unwrap();
    assert_eq!(events.next().unwrap(), "data: 2");
}

#[test]
fn an_upload_reaches_the_origin_before_it_ends() {
    let host = Inspected::start("requests: ['POST /']");
    let mut client = host.open();
    client.send(host.head("POST /", "Transfer-Encoding: chunked\r\n") + "5\r\nfirst\r\n");
    wait_until("the first chunk", || String::from_utf8_lossy(&host.origin.received()).contains("first"));
    client.exchange("0\r\nAuthorization: Bearer in-a-trailer\r\n\r\n").assert_status(200);
    assert!(!String::from_utf8_lossy(&host.origin.received()).contains("in-a-trailer"));
}

/// Switches protocols whatever was asked, then sends back four bytes.
fn switching(mut conn: Conn) {
    if conn.request().is_some() {
        conn.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
        let mut frame = [0; 4];
        if std::io::Read::read_exact(&mut conn, &mut frame).is_ok() {
            conn.send(frame);
        }
    }
}

#[test]
fn a_websocket_opens_with_the_secret_where_a_rule_allows_its_path() {
    let host =
        Inspected::with(&format!("requests: ['GET /ws']\n{KEYED}"), |at| at.raw(switching), |setup| setup);
    host.ask("GET /other", WEBSOCKET).assert_refused(403, "REQUEST_NOT_ALLOWED");
    let smuggled = format!("{WEBSOCKET}Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.mine\r\n");
    host.ask("GET /ws", &smuggled).assert_refused(403, "FOREIGN_CREDENTIAL");

    let mut client = host.open_http1();
    client.exchange(host.head("GET /ws", WEBSOCKET)).assert_status(101);
    client.assert_echoes(b"\x81\x02hi");
    assert!(String::from_utf8_lossy(&host.origin.received()).contains(SECRET));
}

#[test]
fn an_offer_of_any_other_protocol_is_dropped() {
    let host = Inspected::start("requests: ['GET /']");
    let offer = |protocols| format!("Connection: Upgrade\r\nUpgrade: {protocols}\r\n");
    for protocol in ["h2c", "SPDY/3.1"] {
        host.ask("GET /", &offer(protocol)).assert_status(200);
        assert!(host.received("upgrade").is_empty(), "{protocol}");
    }
    host.ask("GET /", &offer("SPDY/3.1, websocket")).assert_status(200);
    assert_eq!(host.received("upgrade"), ["websocket"]);
}

#[test]
fn an_origin_cannot_switch_protocols_unasked() {
    let host = Inspected::with("requests: ['GET /']", |at| at.raw(switching), |setup| setup);
    host.ask("GET /", "Connection: Upgrade\r\nUpgrade: h2c\r\n").assert_status(502);
}

#[test]
fn a_download_profile_opens_no_websocket() {
    let host = Inspected::start("profile: npm");
    host.ask("GET /", WEBSOCKET).assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.assert_splits(&["GET /"], &[]);
}

#[test]
fn a_reload_that_takes_its_rule_away_cuts_a_websocket() {
    let holding = |mut conn: Conn| {
        conn.request();
        conn.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            .rest();
    };
    let host = Inspected::with("requests: ['GET /ws']", |at| at.raw(holding), |setup| setup);
    let mut client = host.open_http1();
    client.exchange(host.head("GET /ws", WEBSOCKET)).assert_status(101);
    host.proxy.reload(&policy("requests: ['GET /other']", &host.origin));
    client.assert_closed();
    host.proxy.record(json!({"event": "close", "reason": "REQUEST_NOT_ALLOWED"}));
}

#[test]
fn an_upload_budget_holds_inside_inspection() {
    let host = Inspected::start("");
    host.proxy.reload(&(policy("", &host.origin) + "    limits: {upload: 64KiB}\n"));
    host.send("POST /small", "", noise(1000)).assert_status(200);

    let mut client = host.open();
    client.send(host.head("POST /large", "Content-Length: 1000000\r\n"));
    let _cut = std::io::Write::write_all(&mut client, &noise(1_000_000));
    host.proxy.record(json!({"event": "close", "reason": "RESOURCE_LIMIT_EXCEEDED", "limit": "upload"}));
    assert!(host.origin.received().len() <= 64 << 10);
}

#[test]
fn a_client_that_gives_up_on_a_silent_origin_takes_its_request_back() {
    let host = Inspected::with("", |at| at.raw(|mut conn| drop(conn.rest())), |setup| setup);
    let mut client = host.open();
    client.send(host.head("GET /slow", ""));
    wait_until("the request to arrive", || !host.origin.received().is_empty());
    drop(client);
    host.proxy.record(json!({"event": "close", "reason": "CLIENT_RESET"}));
    host.origin.finished(1);
}

#[test]
fn a_request_that_the_origin_drops_is_sent_once_and_shows_in_the_summary() {
    let mut host = Inspected::with("", |at| at.raw(|mut conn| drop(conn.request())), |setup| setup);
    host.ask("GET /", "").assert_refused(502, "UPSTREAM_RESET");
    assert_eq!(host.origin.connections().len(), 1);
    host.proxy.stop();
    host.proxy.read_log(&["summary"]).success().says("1 failed with UPSTREAM_RESET");
}
