//! No way to an inspected host goes around inspection, and both ends of it are verified.

use crate::fixture::*;
use crate::support::*;

#[test]
fn the_inner_host_must_be_the_one_that_was_connected_to() {
    let host = Inspected::start(KEYED);
    let (port, own) = (host.origin.port(), host.origin.authority(HOST));
    for head in [
        format!("GET / HTTP/1.1\r\nHost: other.example.test:{port}\r\n\r\n"),
        format!("GET https://other.example.test:{port}/ HTTP/1.1\r\nHost: {own}\r\n\r\n"),
    ] {
        host.open().exchange(head).assert_refused(403, "HOST_MISMATCH");
    }
    host.proxy.record(json!({"reason": "HOST_MISMATCH", "offered": "other.example.test"}));
    host.assert_splits(&["GET /control"], &[]);
    assert_eq!(host.seen(), ["GET /control"]);
}

#[test]
fn the_server_name_must_be_the_one_that_was_connected_to() {
    let host = Inspected::start("");
    let mut tunnel = host.proxy.tunnel(&host.origin.authority(HOST));
    assert_eq!(tunnel.send(Hello::new("other.example.test").bytes()).alert(), 112);
    host.proxy.record(json!({"reason": "SNI_MISMATCH"}));
    assert!(host.origin.received().is_empty());
}

#[test]
fn a_client_that_does_not_trust_the_ca_leaves_a_record() {
    let host = Inspected::start("");
    let tunnel = host.proxy.tunnel(&host.origin.authority(HOST));
    assert!(tunnel.try_tls(tls::client_config(Ca::generate().pem()), HOST).is_err());
    host.proxy.record(json!({"event": "close", "host": HOST, "reason": "CLIENT_TLS_FAILED"}));
    assert!(host.origin.received().is_empty());
}

#[test]
fn an_origin_that_cannot_be_verified_gets_nothing() {
    let (trusted, stranger) = (Ca::generate(), Ca::generate());
    for (ca, name) in [(&stranger, HOST), (&trusted, "other.example.test")] {
        let origin = answering(Origin::at("127.0.0.1:0").tls(ca, &[name]));
        let host = Inspected { proxy: setup(&policy(KEYED, &origin), &origin, &trusted).start(), origin };
        host.ask("GET /", "").assert_refused(502, "UPSTREAM_TLS_FAILED");
        host.proxy.record(json!({"reason": "UPSTREAM_TLS_FAILED", "verdict": "error"}));
        assert!(host.origin.received().is_empty());
    }
}

#[test]
fn only_http_is_offered() {
    let host = Inspected::start("");
    let handshake = |protocols: &[&str]| {
        let mut config = tls::client_config(&host.ca_pem());
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        host.proxy.tunnel(&host.origin.authority(HOST)).try_tls(config, HOST)
    };
    handshake(&["acme-tls/1", "http/1.1"]).unwrap().exchange(host.head("GET /", "")).assert_status(200);
    assert!(handshake(&["acme-tls/1"]).is_err());
}

#[test]
fn plain_http_meets_the_rules_and_never_gets_the_secret() {
    let origin = Origin::http(|_| Response::ok(""));
    let keys = format!("requests: ['GET /ok']\n{KEYED}");
    let host = Inspected { proxy: setup(&policy(&keys, &origin), &origin, &Ca::generate()).start(), origin };
    let stand_in = format!("x-api-key: {STAND_IN}\r\n");
    let forwarded = |path, fields| host.proxy.client().get(&host.origin.url(HOST, path), fields);
    let tunnelled =
        |line, fields| host.proxy.tunnel(&host.origin.authority(HOST)).exchange(host.head(line, fields));

    forwarded("/no", "").assert_refused(403, "REQUEST_NOT_ALLOWED");
    tunnelled("GET /no", "").assert_refused(403, "REQUEST_NOT_ALLOWED");
    forwarded("/ok", "x-api-key: mine\r\n").assert_refused(403, "FOREIGN_CREDENTIAL");
    forwarded("/ok", &stand_in).assert_status(200);
    tunnelled("GET /ok", &stand_in).assert_status(200);

    assert_eq!(host.seen(), ["GET /ok", "GET /ok"]);
    assert!(!String::from_utf8_lossy(&host.origin.received()).contains(SECRET));
    assert!(host.proxy.records(json!({"brokered": true})).is_empty());
}

#[test]
fn an_https_url_without_a_tunnel_is_inspected_too() {
    let host = Inspected::start(&format!("requests: ['GET /ok']\n{KEYED}"));
    host.proxy.get(&host.origin.url(HOST, "/no")).assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.proxy.get(&host.origin.url(HOST, "/ok")).assert_status(200);
    assert_eq!(host.seen(), ["GET /ok"]);
    assert_eq!(host.received("x-api-key"), [SECRET]);
}

#[test]
fn a_raw_rule_does_not_open_an_inspected_name() {
    let origin = Origin::echo();
    let raw = format!("    allow: [{{host: '*.example.test', ports: [{}], raw: true}}]\n", origin.port());
    let proxy = setup(&(policy("", &origin) + &raw), &origin, &Ca::generate()).start();
    proxy.tunnel(&origin.authority(HOST)).send("SSH-2.0-client\r\n").rest();
    proxy.record(json!({"reason": "PROTOCOL_NOT_ALLOWED"}));
    assert!(origin.received().is_empty());
}

#[test]
fn another_host_stays_a_tunnel_and_gets_no_secret() {
    const OTHER: &str = "other.example.test";
    let ca = Ca::generate();
    let origin = answering(Origin::at("127.0.0.1:0").tls(&ca, &[HOST, OTHER]));
    let policy = policy(KEYED, &origin).replacen(HOST, "*.example.test", 1);
    let host = Inspected { proxy: setup(&policy, &origin, &ca).resolve(OTHER, &origin).start(), origin };

    let mut tunnel = host.proxy.tunnel(&host.origin.authority(OTHER)).tls(ca.pem(), OTHER);
    tunnel
        .exchange(format!("GET / HTTP/1.1\r\nHost: {OTHER}\r\nx-api-key: {STAND_IN}\r\n\r\n"))
        .assert_status(200);
    assert_eq!(host.received("x-api-key"), [STAND_IN]);
    host.ask("GET /", "").assert_status(200);
    assert_eq!(host.received("x-api-key"), [SECRET]);
}

#[test]
fn an_entry_with_a_port_closes_the_other_ports_of_its_name() {
    let (host, other) = (Inspected::start(""), Origin::echo());
    let entry = format!("- host: {}", host.origin.authority(HOST));
    let both = format!("exceptions: [{}, ", exception(HOST, &other));
    let ported =
        policy("", &host.origin).replace(&format!("- host: {HOST}"), &entry).replace("exceptions: [", &both);
    assert_has(&host.proxy.reload(&ported), json!({"action": "reload"}));

    host.proxy.connect(&other.authority(HOST)).assert_refused(403, "PORT_NOT_ALLOWED");
    host.assert_splits(&["GET /"], &[]);
    assert!(other.connections().is_empty());
}

#[test]
fn a_reload_that_inspects_a_name_cuts_its_open_tunnels() {
    let origin = Origin::echo();
    let proxy = Proxy::serving(HOST, &origin);
    let mut tunnel = proxy.tunnel(&origin.authority(HOST));
    tunnel.assert_echoes(Hello::new(HOST).bytes());

    let inspecting = policy("", &origin).replace(", trust: [origin-ca.pem]", "");
    assert_has(&proxy.reload(&inspecting), json!({"action": "reload"}));
    tunnel.assert_closed();
}

#[test]
fn a_body_without_a_length_ends_cleanly_only_after_close_notify() {
    for (notifies, reason) in [(true, "CLOSED"), (false, "UPSTREAM_RESET")] {
        let (seen, wait) = std::sync::mpsc::channel::<()>();
        let wait = parking_lot::Mutex::new(wait);
        let serve = move |mut conn: Conn| {
            conn.request();
            conn.send("HTTP/1.1 200 OK\r\n\r\nhalf");
            wait.lock().recv().ok();
            if !notifies {
                conn.socket().shutdown(std::net::Shutdown::Write).unwrap();
            }
        };
        let ca = Ca::generate();
        let origin = Origin::at("127.0.0.1:0").tls(&ca, &[HOST]).raw(serve);
        let host = Inspected { proxy: setup(&policy("", &origin), &origin, &ca).start(), origin };
        let mut client = host.open();
        let mut reply = client.send(host.head("GET /", "")).reply_head();
        drop(seen);
        assert_eq!(reply.read_body(&mut client).is_ok(), notifies);
        let id = host.proxy.record(json!({"method": "GET"}))["id"].clone();
        assert_has(&host.proxy.record(json!({"event": "close", "id": id})), json!({"reason": reason}));
    }
}

#[test]
fn an_http_1_0_client_is_served() {
    let host = Inspected::start(KEYED);
    let mut config = tls::client_config(&host.ca_pem());
    config.alpn_protocols = vec![b"http/1.0".to_vec()];
    let mut client = host.proxy.tunnel(&host.origin.authority(HOST)).try_tls(config, HOST).unwrap();
    client.exchange("GET /old HTTP/1.0\r\n\r\n").assert_status(200);
    assert_eq!(host.received("host"), [host.origin.authority(HOST)]);
    host.open_http1().exchange("GET /new HTTP/1.1\r\n\r\n").assert_refused(403, "HOST_MISMATCH");
}

#[test]
fn a_request_under_way_outlives_a_reload_that_still_allows_it() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = parking_lot::Mutex::new(released);
    let respond = move |_: &Request| Response::ok(format!("{:?}", released.lock().recv()));
    let host = Inspected::with("requests: ['GET /']", |at| at.http(respond), |setup| setup);
    let mut client = host.open();
    client.send(host.head("GET /", ""));
    wait_until("the request to arrive", || !host.seen().is_empty());
    host.proxy.control(&["reload"]).success();
    drop(release);
    client.reply().assert_status(200);
}

#[test]
fn a_client_that_leaves_after_the_handshake_may_have_distrusted_the_certificate() {
    let host = Inspected::start("");
    host.open_http1().close_write().rest();
    host.proxy.record(json!({"event": "close", "reason": "CLIENT_TLS_FAILED"}));
}
