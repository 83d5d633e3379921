//! CONNECT, in the shapes that real clients send it.

use std::io::Read;

use crate::fixtures::*;

#[test]
fn a_tunnel_carries_tls_from_end_to_end() {
    let ca = Ca::generate();
    let origin = Origin::at("127.0.0.1:0").tls(&ca, &[OK]).http(|_| Response::ok("hello"));
    let proxy = serve(&origin, "");

    let mut secure = proxy.tunnel(&origin.authority(OK)).tls(ca.pem(), OK);
    assert_eq!(secure.exchange(format!("GET / HTTP/1.1\r\nHost: {OK}\r\n\r\n")).text(), "hello");

    let client = secure.socket().local_addr().unwrap();
    assert_has(
        &proxy.record(json!({"event": "decision"})),
        json!({
            "env": "default", "client": client, "method": "CONNECT", "host": OK, "port": origin.port(),
            "verdict": "allow", "reason": "ALLOWED_BY_EXCEPTION", "rule": "policy.yaml:2",
            "address": "127.0.0.1", "protocol": "tls", "ech": null,
        }),
    );
}

#[test]
fn only_the_request_target_of_a_connect_counts() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let (ok, no) = (origin.authority(OK), origin.authority(NO));

    let mut refused = proxy.client();
    refused.send(format!("CONNECT {no} HTTP/1.1\r\nHost: {ok}\r\n\r\n"));
    refused.connect_reply().assert_refused(403, "HOST_NOT_ALLOWED");

    let heads = [
        format!("CONNECT {ok} HTTP/1.0\r\n\r\n"),
        format!("CONNECT {ok} HTTP/1.1\r\n\r\n"),
        format!("CONNECT {ok} HTTP/1.1\r\nHost: proxy.example.test:3128\r\n\r\n"),
        format!("CONNECT {ok} HTTP/1.1\r\nHost: {ok}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"),
        format!("CONNECT {ok} HTTP/1.0\n\n"),
    ];
    for head in &heads {
        let mut client = proxy.client();
        client.send(head).connect_reply().assert_status(200);
        client.assert_echoes(hello());
    }
    assert_eq!(origin.connections().len(), heads.len());
    assert_eq!(proxy.dns.names(), [OK]);
}

#[test]
fn a_connect_may_arrive_one_byte_at_a_time() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    for byte in format!("CONNECT {} HTTP/1.1\r\nHost: x\r\n\r\n", origin.authority(OK)).bytes() {
        client.send([byte]);
        let_it_arrive();
    }
    client.connect_reply().assert_status(200);
    client.assert_echoes(hello());
}

#[test]
fn a_tunnel_may_carry_plain_http_and_its_refusal_is_a_whole_reply() {
    let origin = website();
    let proxy = serve(&origin, "");

    proxy.connect(&origin.authority(NO)).assert_refused(403, "HOST_NOT_ALLOWED");
    assert_nothing_left(&proxy, &origin);

    let authority = origin.authority(OK);
    let reply =
        proxy.tunnel(&authority).exchange(format!("GET /inside HTTP/1.1\r\nHost: {authority}\r\n\r\n"));
    assert_eq!(reply.text(), "/inside");
    let decisions = proxy.records(json!({"protocol": "http", "host": OK, "verdict": "allow"}));
    assert_eq!(column(&decisions, "method"), ["CONNECT", "GET"]);
}

#[test]
fn the_200_is_one_write_without_framing_fields() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    for _ in 0..20 {
        let mut client = proxy.client();
        client.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", origin.authority(OK)));
        let mut first = [0; 256];
        let length = client.socket().read(&mut first).unwrap();
        assert_eq!(String::from_utf8_lossy(&first[..length]), "HTTP/1.1 200 Connection established\r\n\r\n");
    }
}

#[test]
fn bytes_sent_with_the_connect_reach_the_origin_once() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let payload = [hello(), noise(3000)].concat();

    for early in [1, 5, hello().len(), payload.len()] {
        let mut client = proxy.client();
        let head = format!("CONNECT {} HTTP/1.1\r\n\r\n", origin.authority(OK));
        client.send([head.as_bytes(), &payload[..early]].concat()).connect_reply().assert_status(200);
        assert!(pump(client, &payload[early..]) == payload, "with {early} early bytes");
    }
}

#[test]
fn bytes_sent_with_a_refused_connect_are_dropped_not_parsed() {
    let origin = website();
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    let early = format!("GET {} HTTP/1.1\r\nHost: {OK}\r\n\r\n", origin.url(OK, "/early"));
    client.send(format!("CONNECT {} HTTP/1.1\r\n\r\n{early}", origin.authority(NO)));
    client.connect_reply().assert_refused(403, "HOST_NOT_ALLOWED");
    client.assert_closed();

    assert_eq!(reasons(&proxy), ["HOST_NOT_ALLOWED"]);
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn in_a_raw_tunnel_the_server_may_speak_first() {
    let origin = Origin::raw(|mut conn| drop(conn.send("SSH-2.0-origin\r\n").rest()));
    let proxy = serve(&origin, &raw(&origin));

    let mut tunnel = proxy.tunnel(&origin.authority(OK));
    assert_eq!(tunnel.receive(16), b"SSH-2.0-origin\r\n");
    assert_has(&proxy.record(json!({"event": "decision"})), json!({"verdict": "allow", "protocol": "raw"}));

    tunnel.send("SSH-2.0-client\r\n").close_write().assert_closed();
    assert_eq!(origin.finished(1)[0].received, b"SSH-2.0-client\r\n");
}

#[test]
fn an_address_literal_is_refused_though_an_allowed_name_has_that_address() {
    let origin = website();
    let proxy = serve(&origin, "");
    proxy.dns.script(|query| match query.kind {
        dns::PTR => Answer::Records { aliases: vec![OK.into()], addresses: Vec::new(), ttl: 300 },
        _ => Answer::addresses(&["127.0.0.1"]),
    });

    for literal in ["127.0.0.1", "[::ffff:127.0.0.1]"] {
        proxy.connect(&origin.authority(literal)).assert_refused(403, "ADDRESS_LOOPBACK");
        proxy.get(&origin.url(literal, "/")).assert_refused(403, "ADDRESS_LOOPBACK");
    }
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn an_allowed_name_is_refused_on_other_ports() {
    let (origin, other) = (website(), website());
    let proxy = serve(&origin, &format!("allow: [{OK}]"));

    proxy.connect(&other.authority(OK)).assert_refused(403, "PORT_NOT_ALLOWED");
    proxy.get(&other.url(OK, "/")).assert_refused(403, "PORT_NOT_ALLOWED");

    assert_nothing_left(&proxy, &origin);
    assert!(other.connections().is_empty());
}

#[test]
fn a_refusal_tells_the_user_what_to_ask_for_and_nothing_of_the_rules() {
    let origin = website();
    let proxy = serve(&origin, "allow: [unrelated.example.test]");

    let reply = proxy.connect(&origin.authority(NO));
    reply.assert_refused(403, "HOST_NOT_ALLOWED");
    assert_eq!(
        reply.header("proxy-status"),
        Some("outgate; error=http_request_denied; details=\"HOST_NOT_ALLOWED\"")
    );
    assert!(reply.header("content-type").unwrap().starts_with("text/plain"));
    let text = reply.text();
    assert!([NO, "policy", "operator"].iter().all(|word| text.contains(word)), "{text}");
    assert!(!text.contains("unrelated") && !text.contains(OK), "{text}");
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn an_origin_that_does_not_listen_is_an_error_not_a_refusal() {
    let closed = crate::support::Port::any();
    let port = closed.address.port();
    let origin = website();
    let ports = format!("[{}, {port}]", origin.port());
    let proxy = setup(&policy(&origin, "").replace(&format!("[{}]", origin.port()), &ports)).start();

    for reply in [proxy.connect(&format!("{OK}:{port}")), proxy.get(&format!("http://{OK}:{port}/"))] {
        assert!(!reply.assert_refused(502, "UPSTREAM_FAILED").text().contains("127.0.0.1"));
    }
    assert_eq!(proxy.records(json!({"verdict": "error", "reason": "UPSTREAM_FAILED"})).len(), 2);
    proxy.get(&origin.url(OK, "/")).assert_status(200);
}
