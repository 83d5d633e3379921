//! SOCKS5 on the proxy's own port.

use crate::fixtures::*;

const CONNECT: u8 = 1;

fn anonymous(proxy: &Proxy) -> Conn {
    let mut client = proxy.client();
    assert_eq!(client.send([5, 1, 0]).receive(2), [5, 0]);
    client
}

/// Gives the login's status too.
fn logged_in(proxy: &Proxy, user: &str, password: &str) -> (Conn, u8) {
    let mut client = proxy.client();
    assert_eq!(client.send([5, 2, 0, 2]).receive(2), [5, 2]);
    let status = client.send([&[1], &*counted(user), &counted(password)].concat()).receive(2)[1];
    (client, status)
}

fn counted(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn request(command: u8, host: &str, port: u16) -> Vec<u8> {
    [&[5, command, 0, 3], &*counted(host), &port.to_be_bytes()].concat()
}

/// The reply's code.
fn ask(client: &mut Conn, command: u8, host: &str, origin: &Origin) -> u8 {
    client.send(request(command, host, origin.port())).receive(10)[1]
}

#[test]
fn a_connect_meets_the_rules_and_the_check_of_its_first_bytes() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    assert_eq!(ask(&mut anonymous(&proxy), CONNECT, NO, &origin), 2);
    proxy.record(json!({"via": "socks5", "host": NO, "reason": "HOST_NOT_ALLOWED"}));
    assert!(proxy.dns.names().is_empty() && origin.connections().is_empty());

    let mut fronting = anonymous(&proxy);
    assert_eq!(ask(&mut fronting, CONNECT, OK, &origin), 0);
    assert_eq!(fronting.send(Hello::new(NO).bytes()).alert(), 112);
    assert!(origin.received().is_empty());

    let mut client = anonymous(&proxy);
    assert_eq!(ask(&mut client, CONNECT, OK, &origin), 0);
    client.assert_echoes(hello()).close_write().assert_closed();
    proxy.record(json!({"via": "socks5", "method": "CONNECT", "verdict": "allow", "protocol": "tls"}));
    proxy.record(json!({"event": "close", "bytes_up": hello().len()}));
}

#[test]
fn each_http_request_in_the_tunnel_is_judged() {
    let origin = website();
    let proxy = serve(&origin, "");
    let mut client = anonymous(&proxy);
    assert_eq!(ask(&mut client, CONNECT, OK, &origin), 0);
    client.exchange(format!("GET /right HTTP/1.1\r\nHost: {OK}\r\n\r\n")).assert_status(200);
    client
        .exchange(format!("GET /wrong HTTP/1.1\r\nHost: {NO}\r\n\r\n"))
        .assert_refused(403, "HOST_MISMATCH");
    assert_eq!(targets(&origin), ["/right"]);
}

#[test]
fn the_login_is_a_runs_id_and_token() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "clients: []");
    let run = proxy.start_run(json!({"env": "default"}));
    assert_eq!(ask(&mut anonymous(&proxy), CONNECT, OK, &origin), 2);
    assert_eq!(ask(&mut logged_in(&proxy, "java", "").0, CONNECT, OK, &origin), 2);
    let (mut wrong, status) = logged_in(&proxy, &run.id, "CANARY");
    assert_eq!(status, 1);
    wrong.assert_closed();
    assert_eq!(reasons(&proxy), ["AUTH_REQUIRED", "AUTH_REQUIRED", "AUTH_FAILED"]);
    assert!(proxy.dns.names().is_empty() && origin.connections().is_empty());

    let (mut client, status) = logged_in(&proxy, &run.id, run.token());
    assert_eq!((status, ask(&mut client, CONNECT, OK, &origin)), (0, 0));
    client.assert_echoes(hello());
    proxy.record(json!({"run": run.id, "verdict": "allow"}));
    proxy.control(&["run", "stop", &run.id]).success();
    client.assert_closed();
    assert!(!proxy.log_text().contains("CANARY") && !proxy.log_text().contains(run.token()));
}

#[test]
fn bind_and_udp_are_refused_on_the_record() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    for (command, method) in [(2, "BIND"), (3, "UDP")] {
        assert_eq!(ask(&mut anonymous(&proxy), command, OK, &origin), 7);
        proxy.record(json!({"method": method, "verdict": "deny", "reason": "PROTOCOL_NOT_ALLOWED"}));
    }
    assert!(proxy.dns.names().is_empty() && origin.connections().is_empty());
}

#[test]
fn an_address_in_any_form_is_a_literal() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let (v6, port) = (std::net::Ipv6Addr::LOCALHOST.octets(), origin.port());
    for request in [
        [&[5, 1, 0, 1, 127, 0, 0, 1][..], &port.to_be_bytes()].concat(),
        [&[5, 1, 0, 4][..], &v6, &port.to_be_bytes()].concat(),
        request(CONNECT, "127.0.0.1", port),
        request(CONNECT, "::1", port),
    ] {
        assert_eq!(anonymous(&proxy).send(request).receive(10)[1], 2);
    }
    assert_eq!(reasons(&proxy), ["ADDRESS_LOOPBACK"; 4]);
    assert!(proxy.dns.names().is_empty() && origin.connections().is_empty());
}

#[test]
fn a_malformed_negotiation_gets_one_reply_and_one_record() {
    let origin = Origin::echo();
    let proxy = setup(&(policy(&origin, "") + "timeouts: {head: 3s}")).start();
    assert_eq!(proxy.client().send([5, 1, 1]).rest(), [5, 0xff]);
    for bytes in [
        vec![5, 1, 0, 9],
        request(9, OK, 80),
        request(CONNECT, "a/CANARY", 80),
        request(CONNECT, OK, 0),
        vec![5],
    ] {
        assert_eq!(anonymous(&proxy).send(bytes).rest(), [5, 1, 0, 1, 0, 0, 0, 0, 0, 0]);
    }
    let invalid = "REQUEST_INVALID";
    assert_eq!(
        reasons(&proxy),
        [invalid, invalid, invalid, "HOST_INVALID", "HOST_INVALID", "CLIENT_TIMEOUT"]
    );
    assert!(!proxy.log_text().contains("CANARY"));
}

#[test]
fn a_client_may_send_everything_at_once() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let mut client = proxy.client();
    client.send([&[5, 1, 0][..], &request(CONNECT, OK, origin.port()), &hello()].concat());
    assert_eq!(client.receive(12)[..4], [5, 0, 5, 0]);
    assert_eq!(client.receive(hello().len()), hello());
}
