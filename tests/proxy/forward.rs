//! Plain HTTP, judged request by request.

use std::io::{BufRead, Write};
use std::sync::mpsc;

use parking_lot::Mutex;

use crate::fixtures::*;

#[test]
fn the_path_and_body_reach_the_origin_unchanged() {
    let origin = website();
    let proxy = serve(&origin, "");

    let paths = ["/a%2Fb/../c?x=%20", "//a/./b;c", "/?", "/{a}|\"b\"^`c`", "/caf\u{e9}"];
    for path in paths {
        let url = origin.url(OK, path);
        let reply = proxy
            .client()
            .exchange(format!("PUT {url} HTTP/1.1\r\nHost: {OK}\r\nContent-Length: 5\r\n\r\nhello"));
        assert_eq!(reply.text(), path);
    }
    for request in origin.requests() {
        assert_eq!((request.header("content-length"), &request.body[..]), (Some("5"), &b"hello"[..]));
    }
    assert_eq!(proxy.get(&origin.url(OK, "")).text(), "/");
    assert_eq!(proxy.get(&origin.url(OK, "?q")).text(), "/?q");
}

#[test]
fn host_is_written_from_the_judged_target() {
    let origin = website();
    let proxy = serve(&origin, "");
    let url = origin.url(OK, "/");

    let twice = format!("GET {url} HTTP/1.1\r\nHost: {OK}\r\nHost: {NO}\r\n\r\n");
    proxy.client().exchange(twice).assert_refused(400, "REQUEST_INVALID");
    assert_nothing_left(&proxy, &origin);

    proxy.client().exchange(format!("GET {url} HTTP/1.1\r\nHost: {NO}\r\n\r\n")).assert_status(200);
    proxy.client().exchange(format!("GET {url} HTTP/1.0\r\n\r\n")).assert_status(200);
    assert!(origin.requests().iter().all(|request| request.header("host") == Some(&origin.authority(OK))));
    assert!(!String::from_utf8_lossy(&origin.received()).contains(NO));
}

#[test]
fn hop_by_hop_fields_stay_behind_and_cannot_name_the_framing_away() {
    let origin = Origin::http(|_| {
        Response::ok("")
            .with("Connection", "x-back")
            .with("X-Back", "1")
            .with("Set-Cookie", "a")
            .with("Set-Cookie", "b")
    });
    let proxy = serve(&origin, "");
    let run = proxy.start_run(json!({"env": "default"}));

    let reply = proxy.client().exchange(format!(
        "POST {} HTTP/1.1\r\nHost: {OK}\r\n{}Connection: connection, x-hop, host, content-length\r\nX-Hop: 1\r\n\
         Proxy-Connection: keep-alive\r\nKeep-Alive: 5\r\nX-Kept: 1\r\nContent-Length: 5\r\n\r\nhello",
        origin.url(OK, "/"),
        run.authorization(),
    ));
    assert_eq!(reply.assert_status(200).header("x-back"), None);
    assert_eq!(reply.fields.iter().filter(|(name, _)| name == "Set-Cookie").count(), 2);

    let request = &origin.requests()[0];
    for name in ["proxy-authorization", "x-hop", "proxy-connection", "keep-alive", "x-forwarded-for"] {
        assert_eq!(request.header(name), None, "{name}");
    }
    assert_eq!(request.header("host").unwrap(), origin.authority(OK));
    assert_eq!((request.header("x-kept"), &request.body[..]), (Some("1"), &b"hello"[..]));
}

#[test]
fn each_request_on_a_connection_is_judged_and_routed_alone() {
    let (first, second) = (website(), website());
    let proxy = setup(&policy_for(&[(OK, &first), (OK2, &second)], "")).start();

    let mut client = proxy.client();
    client.get(&first.url(OK, "/1"), "").assert_status(200);
    client.get(&second.url(OK2, "/2"), "").assert_status(200);
    client.get(&first.url(OK, "/3"), "").assert_status(200);
    client.get(&first.url(NO, "/4"), "").assert_refused(403, "HOST_NOT_ALLOWED");

    assert_eq!(targets(&first), ["/1", "/3"]);
    assert_eq!(targets(&second), ["/2"]);
    assert_eq!(proxy.dns.names(), [OK, OK2]);
    assert_eq!(reasons(&proxy).len(), 4);
}

#[test]
fn upstream_connections_are_reused_but_never_across_names() {
    let origin = website();
    let proxy = setup(&policy_for(&[(OK, &origin), (OK2, &origin)], "")).start();

    let mut client = proxy.client();
    for _ in 0..10 {
        client.get(&origin.url(OK, "/"), "").assert_status(200);
    }
    assert_eq!(origin.connections().len(), 1);
    client.get(&origin.url(OK2, "/"), "").assert_status(200);
    assert_eq!(origin.connections().len(), 2);
}

#[test]
fn an_upstream_connection_that_closed_while_idle_is_replaced() {
    let origin = Origin::raw(|mut conn| {
        conn.request().unwrap();
        conn.send(Response::ok("once").bytes());
    });
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    for _ in 0..20 {
        assert_eq!(client.get(&origin.url(OK, "/"), "").assert_status(200).text(), "once");
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_and_redirects_are_not_followed() {
    let elsewhere = website();
    let location = elsewhere.url(NO, "/moved");
    let redirect = Response::new(302, "").with("Location", &location);
    let origin = Origin::http(move |request| match request.path() {
        "/0" => Response::ok(noise(2 << 20)),
        "/3" => Response::new(304, "").with("Content-Length", "100"),
        "/5" => redirect.clone(),
        path => Response::ok(path),
    });
    let proxy = serve(&origin, "");

    let get = |n| {
        format!(
            "GET {} HTTP/1.1\r\nHost: {OK}\r\n\r\n",
            origin.url(if n == 7 { NO } else { OK }, &format!("/{n}"))
        )
    };
    let mut client = proxy.client();
    client.send((0..10).map(get).collect::<String>());
    let replies: Vec<_> = (0..10).map(|_| client.reply()).collect();

    let statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    assert_eq!(statuses, [200, 200, 200, 304, 200, 302, 200, 403, 200, 200]);
    assert!(replies[0].body == noise(2 << 20));
    assert!([1, 2, 4, 6, 8, 9].iter().all(|&n| replies[n].text() == format!("/{n}")));
    assert_eq!(replies[5].header("location").unwrap(), location);
    assert_eq!((reasons(&proxy).len(), origin.requests().len()), (10, 9));
    assert!(elsewhere.connections().is_empty());
    assert_eq!(proxy.dns.names(), [OK]);
}

#[test]
fn a_half_close_after_a_request_is_no_abort() {
    let origin = Origin::http(|_| Response::ok(noise(1 << 20)));
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    client.send(format!("GET {} HTTP/1.1\r\nHost: {OK}\r\n\r\n", origin.url(OK, "/"))).close_write();
    assert!(client.reply().body == noise(1 << 20));
    assert_has(&proxy.record(json!({"event": "close"})), json!({"reason": "CLOSED"}));
}

#[test]
fn a_client_that_waits_for_a_100_gets_one() {
    let origin = Origin::http(|request| Response::ok(request.body.clone()));
    let proxy = serve(&origin, "");

    let mut client = expecting(&proxy, &origin.url(OK, "/"));
    client.reply().assert_status(100);
    assert_eq!(client.exchange("hello").text(), "hello");
}

#[test]
fn an_early_answer_reaches_a_client_that_has_not_sent_its_body() {
    let origin = Origin::raw(|mut conn| {
        Request::read_head(&mut conn).unwrap();
        conn.send(Response::new(401, "who?").bytes()).rest();
    });
    let proxy = serve(&origin, "");

    assert_eq!(final_reply(&mut expecting(&proxy, &origin.url(OK, "/"))).assert_status(401).text(), "who?");
    expecting(&proxy, &origin.url(NO, "/")).reply().assert_refused(403, "HOST_NOT_ALLOWED");
}

#[test]
fn an_origin_that_ignores_expect_still_gets_the_body() {
    let origin = Origin::raw(|mut conn| {
        let body = conn.request().unwrap().body;
        conn.send(Response::ok(body).bytes());
    });
    let proxy = serve(&origin, "");

    assert_eq!(final_reply(expecting(&proxy, &origin.url(OK, "/")).send("hello")).text(), "hello");
}

#[test]
fn an_early_answer_is_not_lost_behind_a_large_body() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let origin = Origin::raw(move |mut conn| {
        Request::read_head(&mut conn).unwrap();
        conn.send(Response::new(413, "too large").bytes());
        released.lock().recv().ok();
    });
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    client.send(format!(
        "PUT {} HTTP/1.1\r\nHost: {OK}\r\nContent-Length: {}\r\n\r\n",
        origin.url(OK, "/"),
        64 << 20
    ));
    let mut socket = client.socket().try_clone().unwrap();
    std::thread::spawn(move || socket.write_all(&vec![0; 64 << 20]));
    assert_eq!(client.reply().assert_status(413).text(), "too large");
    drop(release);
}

#[test]
fn bodies_stream_piece_by_piece_in_both_directions() {
    let origin = Origin::raw(|mut conn| {
        Request::read_head(&mut conn).unwrap();
        conn.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        for _ in 0..3 {
            conn.skip_until(b'?').unwrap();
            conn.send("1\r\n!\r\n");
        }
        conn.send("0\r\n\r\n").rest();
    });
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    client.send(format!(
        "POST {} HTTP/1.1\r\nHost: {OK}\r\nTransfer-Encoding: chunked\r\n\r\n",
        origin.url(OK, "/")
    ));
    client.reply_head().assert_status(200);
    for _ in 0..3 {
        let mut answer = Vec::new();
        client.send("1\r\n?\r\n").read_until(b'!', &mut answer).unwrap();
        assert_eq!(answer.last(), Some(&b'!'));
    }
}

#[test]
fn a_connection_becomes_a_tunnel_only_after_the_origins_101() {
    let origin = Origin::raw(|mut conn| {
        while let Some(request) = conn.request() {
            if request.path() == "/socket" && request.header("upgrade") == Some("websocket") {
                conn.send("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nfirst");
                let frame = conn.receive(5);
                conn.send(frame);
                return;
            }
            conn.send(Response::ok("no upgrade").bytes());
        }
    });
    let proxy = serve(&origin, "");
    let upgrade = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n";

    let mut declined = proxy.client();
    declined.get(&origin.url(OK, "/page"), upgrade).assert_status(200);
    declined.get(&origin.url(NO, "/smuggled"), "").assert_refused(403, "HOST_NOT_ALLOWED");
    assert!(!String::from_utf8_lossy(&origin.received()).contains("smuggled"));

    let mut socket = proxy.client();
    let reply = socket.get(&origin.url(OK, "/socket"), upgrade);
    assert_eq!(reply.assert_status(101).header("upgrade"), Some("websocket"));
    assert!(reply.header("connection").unwrap().eq_ignore_ascii_case("upgrade"));
    assert_eq!(socket.receive(5), b"first");
    socket.assert_echoes(b"\x81\x03\0\xff\n").assert_closed();
}

#[test]
fn a_101_that_was_not_asked_for_opens_no_tunnel() {
    let origin = Origin::raw(|mut conn| {
        conn.request().unwrap();
        conn.send("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: anything\r\n\r\n").rest();
    });
    let proxy = serve(&origin, "");

    proxy.get(&origin.url(OK, "/")).assert_status(502);
    proxy
        .client()
        .get(&origin.url(OK, "/"), "Connection: upgrade\r\nUpgrade: anything\r\n")
        .assert_status(101);
}

#[test]
fn an_https_url_goes_out_over_verified_tls_or_not_at_all() {
    let (ca, stranger) = (Ca::generate(), Ca::generate());
    let secure = |ca, name| Origin::at("127.0.0.1:0").tls(ca, &[name]).http(|_| Response::ok("secret"));
    let (good, wrong_name, untrusted) = (secure(&ca, OK), secure(&ca, NO), secure(&stranger, OK));
    let plain = Origin::echo();
    let policy = policy_for(&[&good, &wrong_name, &untrusted, &plain].map(|origin| (OK, origin)), "");
    let proxy = setup(&(policy + "tls: {trust: [ca.pem]}")).file("ca.pem", ca.pem()).start();

    for origin in [&wrong_name, &untrusted, &plain] {
        proxy
            .get(&format!("https://{}/CANARY", origin.authority(OK)))
            .assert_refused(502, "UPSTREAM_TLS_FAILED");
        assert!(!String::from_utf8_lossy(&origin.finished(1)[0].received).contains("CANARY"));
    }
    assert_eq!(proxy.get(&good.url(OK, "/f")).text(), "secret");
    assert_has(&proxy.record(json!({"verdict": "allow"})), json!({"method": "GET", "protocol": "https"}));
}

#[test]
fn a_plain_connection_is_never_reused_for_an_https_url() {
    let origin = Origin::raw(|mut conn| {
        while conn.fill_buf().is_ok_and(|next| next.starts_with(b"GET")) {
            conn.request().unwrap();
            conn.send(Response::ok("plain").bytes());
        }
    });
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    client.get(&origin.url(OK, "/"), "").assert_status(200);
    client
        .get(&format!("https://{}/CANARY", origin.authority(OK)), "")
        .assert_refused(502, "UPSTREAM_TLS_FAILED");
    assert!(!String::from_utf8_lossy(&origin.received()).contains("CANARY"));
}

/// A client that has sent the head of a five-byte POST, and waits for leave to go on.
fn expecting(proxy: &Proxy, url: &str) -> Conn {
    let mut client = proxy.client();
    client.send(format!(
        "POST {url} HTTP/1.1\r\nHost: {OK}\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"
    ));
    client
}

fn final_reply(client: &mut Conn) -> Response {
    std::iter::repeat_with(|| client.reply()).find(|reply| reply.status >= 200).unwrap()
}
