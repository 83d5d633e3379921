//! Where a message ends. Client, proxy and origin must never disagree on it.

use std::io::Read;

use crate::fixtures::*;

#[test]
fn a_request_with_ambiguous_framing_is_refused() {
    let origin = website();
    let proxy = serve(&origin, "");

    for fields in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: 5, 6",
        "Content-Length: +5",
        "Content-Length: -5",
        "Content-Length: 99999999999999999999",
        "Content-Length : 5",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding:\r\n chunked",
    ] {
        let mut client = proxy.client();
        let reply = client.exchange(post(&origin, fields, "0\r\n\r\n"));
        assert!(reply.status == 400, "{fields:?} got {reply:?}");
        client.assert_closed();
    }
    let old = post(&origin, "Transfer-Encoding: chunked", "0\r\n\r\n").replace("HTTP/1.1", "HTTP/1.0");
    proxy.client().exchange(old).assert_refused(400, "REQUEST_INVALID");
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn a_bad_chunk_never_reaches_the_origin() {
    let origin = website();
    let proxy = serve(&origin, "");

    for chunk in [
        "-5\r\nEVIL!\r\n",
        "10000000000000005\r\nEVIL!\r\n",
        "0x5\r\nEVIL!\r\n",
        "5\nEVIL!\r\n",
        "1\r\naEVIL\r\n",
    ] {
        let mut client = proxy.client();
        let reply =
            client.exchange(post(&origin, "Transfer-Encoding: chunked", &format!("{chunk}0\r\n\r\n")));
        assert!(reply.status == 400, "{chunk:?} got {reply:?}");
        client.assert_closed();
    }
    proxy
        .client()
        .exchange(post(&origin, "Transfer-Encoding: chunked", "2\r\nok\r\n0\r\n\r\n"))
        .assert_status(200);
    assert_eq!(origin.requests().len(), 1);
    assert!(!String::from_utf8_lossy(&origin.received()).contains("EVIL"));
}

#[test]
fn chunks_in_any_valid_spelling_arrive_as_the_same_body() {
    let origin = Origin::http(|request| Response::ok(request.body.clone()));
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    for body in ["A\r\n0123456789\r\n0\r\n\r\n", "003;a=b\r\n012\r\n7\r\n3456789\r\n0\r\nTrailer: 1\r\n\r\n"]
    {
        assert_eq!(client.exchange(post(&origin, "Transfer-Encoding: Chunked", body)).text(), "0123456789");
    }
}

#[test]
fn the_body_of_a_refused_request_is_not_taken_for_a_request() {
    let origin = website();
    let proxy = serve(&origin, "");

    let inner = format!("GET {} HTTP/1.1\r\nHost: {OK}\r\n\r\n", origin.url(OK, "/smuggled"));
    let outer = format!(
        "POST {} HTTP/1.1\r\nHost: {NO}\r\nContent-Length: {}\r\n\r\n",
        origin.url(NO, "/"),
        inner.len()
    );
    let mut client = proxy.client();
    client.exchange(outer + &inner).assert_refused(403, "HOST_NOT_ALLOWED");
    client.close_write().assert_closed();
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn replies_without_a_body_leave_the_connection_usable() {
    let origin = Origin::http(|request| Response::new(request.path()[1..].parse().unwrap(), "body"));
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    for host in [OK, NO, OK] {
        let head = client
            .send(format!("HEAD {} HTTP/1.1\r\nHost: {host}\r\n\r\n", origin.url(host, "/200")))
            .reply_head();
        head.assert_status(if host == OK { 200 } else { 403 });
        assert!(host == NO || head.header("content-length") == Some("4"));
    }
    assert_eq!(client.get(&origin.url(OK, "/200"), "").text(), "body");
}

#[test]
fn a_reply_that_ends_with_the_connection_arrives_whole() {
    let (_origin, _proxy, mut client) = fetch("HTTP/1.0 200 OK\r\n\r\nuntil the end", "HTTP/1.1");
    assert_eq!(client.reply().text(), "until the end");
}

#[test]
fn an_http_1_0_client_is_not_sent_chunks() {
    let reply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n";
    let (_origin, _proxy, mut client) = fetch(reply, "HTTP/1.0");
    let reply = client.reply();
    assert_eq!((reply.header("transfer-encoding"), reply.text().as_str()), (None, "hello"));
}

#[test]
fn a_reply_that_is_cut_short_does_not_look_complete() {
    for reply in ["Content-Length: 10\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"] {
        let (_origin, proxy, mut client) = fetch(&format!("HTTP/1.1 200 OK\r\n{reply}"), "HTTP/1.1");
        let whole = Response::read_head(&mut client).and_then(|mut head| head.read_body(&mut client));
        assert!(whole.is_err(), "{reply:?}");
        assert_ne!(proxy.record(json!({"event": "close"}))["reason"], "CLOSED");
    }
}

#[test]
fn a_reply_that_is_not_http_becomes_a_502() {
    let endless = format!("HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "a".repeat(100_000));
    for reply in [
        "",
        "SSH-2.0-origin\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        &endless,
    ] {
        let (_origin, proxy, mut client) = fetch(reply, "HTTP/1.1");
        let answer = client.reply();
        assert!(answer.status == 502, "{reply:.60?} gave {answer:?}");
        assert_ne!(proxy.record(json!({"event": "close"}))["reason"], "CLOSED");
    }
}

#[test]
fn bytes_after_a_reply_are_not_the_answer_to_the_next_request() {
    let origin = Origin::raw(|mut conn| {
        while conn.request().is_some() {
            conn.send([Response::ok("asked for").bytes(), Response::ok("planted").bytes()].concat());
        }
    });
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    for _ in 0..3 {
        assert_eq!(client.get(&origin.url(OK, "/"), "").text(), "asked for");
    }
}

#[test]
fn a_client_that_leaves_in_mid_request_frees_the_origin() {
    let origin = Origin::raw(|mut conn| drop(conn.read_to_end(&mut Vec::new())));
    let proxy = serve(&origin, "");

    for (index, body) in ["half", "0123456789"].into_iter().enumerate() {
        let mut client = proxy.client();
        client.send(post(&origin, "Content-Length: 10", body));
        wait_until("the body to arrive", || origin.received().ends_with(body.as_bytes()));
        client.reset();
        proxy.await_records(index + 1, json!({"event": "close", "reason": "CLIENT_RESET"}));
        origin.finished(index + 1);
    }
}

fn post(origin: &Origin, fields: &str, body: &str) -> String {
    format!("POST {} HTTP/1.1\r\nHost: {OK}\r\n{fields}\r\n\r\n{body}", origin.url(OK, "/"))
}

/// Sends a GET to an origin that writes `reply` and closes.
fn fetch(reply: &str, version: &str) -> (Origin, Proxy, Conn) {
    let reply = reply.to_owned();
    let origin = Origin::raw(move |mut conn| {
        conn.request().unwrap();
        std::io::Write::write_all(&mut conn, reply.as_bytes()).ok();
    });
    let proxy = serve(&origin, "");
    let mut client = proxy.client();
    client.send(format!("GET {} {version}\r\nHost: {OK}\r\n\r\n", origin.url(OK, "/")));
    (origin, proxy, client)
}
