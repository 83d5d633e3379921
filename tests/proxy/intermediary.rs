//! What HTTP and ordinary networks expect of any proxy.

use crate::fixtures::*;

#[test]
fn an_origin_that_refuses_an_expectation_spares_the_client_its_upload() {
    let origin = Origin::raw(|mut conn| {
        Request::read_head(&mut conn).unwrap();
        conn.send(Response::new(401, "who?").bytes()).rest();
    });
    let proxy = serve(&origin, "");
    let url = origin.url(OK, "/");
    let head = format!("PUT {url} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 999999\r\n\r\n");
    // On a busy machine the origin may be too slow now and then, and outgate says 100 for it.
    wait_until("a 401 with no 100 before it", || proxy.client().exchange(&head).status == 401);
}

#[test]
fn a_client_that_waits_gets_its_100_from_outgate_if_the_origin_is_silent() {
    let origin = Origin::raw(|mut conn| {
        let body = conn.request().unwrap().body;
        conn.send(Response::ok(body).bytes());
    });
    let (proxy, url) = (serve(&origin, ""), origin.url(OK, "/"));
    let mut client = proxy.client();
    client
        .exchange(format!("PUT {url} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"))
        .assert_status(100);
    assert_eq!(client.exchange("hello").text(), "hello");
}

#[test]
fn max_forwards_counts_down_for_options_and_trace_alone() {
    let origin = Origin::http(|request| Response::ok(request.header("max-forwards").unwrap()));
    let (proxy, url) = (serve(&origin, ""), origin.url(OK, "/"));
    let ask = |method, hops| {
        proxy
            .client()
            .exchange(format!("{method} {url} HTTP/1.1\r\nMax-Forwards: {hops}\r\nCookie: CANARY\r\n\r\n"))
    };
    for (method, status) in [("OPTIONS", 200), ("TRACE", 405)] {
        assert!(!ask(method, "0").assert_status(status).text().contains("CANARY"));
    }
    assert!(origin.connections().is_empty());
    for (method, sent, passed) in [("OPTIONS", "1", "0"), ("TRACE", "10", "9"), ("GET", "0", "0")] {
        assert_eq!(ask(method, sent).assert_status(200).text(), passed);
    }
}

#[test]
fn options_can_ask_about_a_whole_server() {
    let origin = website();
    let proxy = serve(&origin, "");
    let ask = |target: &str| proxy.client().exchange(format!("OPTIONS {target} HTTP/1.1\r\n\r\n"));
    for path in ["", "/", "?q"] {
        ask(&origin.url(OK, path)).assert_status(200);
    }
    assert_eq!(targets(&origin), ["*", "/", "/?q"]);
}

#[test]
fn proxy_status_tells_a_bad_certificate_and_bad_http_from_other_failures() {
    let untrusted = Origin::at("127.0.0.1:0").tls(&Ca::generate(), &[OK]).echo();
    let babbling = Origin::raw(|mut conn| drop(conn.send("220 ready\r\n\r\n").rest()));
    let proxy = setup(&policy_for(&[(OK, &untrusted), (OK2, &babbling)], "")).start();
    for (url, code, error) in [
        (untrusted.url(OK, "/"), "UPSTREAM_TLS_FAILED", "error=tls_certificate_error"),
        (format!("https://{}/", babbling.authority(OK2)), "UPSTREAM_TLS_FAILED", "error=tls_protocol_error"),
        (babbling.url(OK2, "/"), "UPSTREAM_FAILED", "error=http_protocol_error"),
    ] {
        let reply = proxy.get(&url);
        assert!(reply.assert_refused(502, code).header("proxy-status").unwrap().contains(error), "{reply:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_origins_socket_has_a_keepalive_timer() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let _tunnel = live_tunnel(&proxy, &origin);
    let remote = format!("0100007F:{:04X}", origin.port());
    wait_until("a keepalive timer", || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        // The third column is the remote address, and the sixth starts with the kind of timer.
        table
            .lines()
            .map(|row| row.split_whitespace().collect::<Vec<_>>())
            .any(|row| row[2] == remote && row[5].starts_with("02:"))
    });
}

#[test]
fn a_silent_tunnel_does_not_hold_up_a_drain_but_a_slow_answer_does() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = parking_lot::Mutex::new(released);
    let slow = Origin::http(move |_| Response::ok(format!("{:?}", released.lock().recv())));
    let origin = Origin::echo();
    let policy = policy_for(&[(OK, &origin), (OK2, &slow)], "") + "timeouts: {drain: 10m, drain_idle: 1s}";
    let mut proxy = setup(&policy).start();
    let mut waiting = proxy.client();
    waiting.send(format!("GET {} HTTP/1.1\r\n\r\n", slow.url(OK2, "/")));
    wait_until("the request to arrive", || !slow.requests().is_empty());
    let mut tunnel = live_tunnel(&proxy, &origin);

    proxy.signal(Signal::TERM);
    tunnel.assert_closed();
    drop(release);
    waiting.reply().assert_status(200);
    assert!(proxy.wait().success());
    proxy.record(json!({"event": "close", "host": OK, "reason": "SHUTDOWN"}));
}
