//! The PROXY protocol, from listed balancers alone.

use crate::fixtures::*;

const BALANCER: [u8; 4] = [127, 0, 5, 1];
const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// The balancer's own address would be served, so a client that passed for it would get through.
fn behind_balancer(origin: &Origin) -> Proxy {
    let policy = policy(origin, "clients: [127.0.5.0/24, 10.1.0.0/16, 'fd00::/64']");
    setup(&(policy + "proxy_protocol: {from: [127.0.5.1]}")).start()
}

fn from_balancer(proxy: &Proxy, header: impl AsRef<[u8]>) -> Conn {
    let mut conn = Conn::open_from(BALANCER.into(), proxy.address());
    conn.send(header);
    conn
}

fn version_2(client: [u8; 4], extension: &[u8]) -> Vec<u8> {
    [
        SIGNATURE,
        &[0x21, 0x11, 0, 12 + extension.len() as u8],
        &client,
        &[10, 9, 9, 9, 0x30, 0x39, 0, 80],
        extension,
    ]
    .concat()
}

#[test]
fn the_client_that_a_balancer_names_is_the_one_that_is_judged() {
    let origin = website();
    let (proxy, url) = (behind_balancer(&origin), origin.url(OK, "/"));
    for (header, client, status) in [
        (b"PROXY TCP4 10.1.0.7 10.9.9.9 4000 8888\r\n".to_vec(), "10.1.0.7:4000", 200),
        (b"PROXY TCP6 fd00::7 fd00::1 4001 8888\r\n".to_vec(), "[fd00::7]:4001", 200),
        (b"PROXY TCP4 10.2.0.7 10.9.9.9 4002 8888\r\n".to_vec(), "10.2.0.7:4002", 403),
        (version_2([10, 1, 0, 8], b"\xea\x00\x02ab"), "10.1.0.8:12345", 200),
        (version_2([10, 2, 0, 8], b""), "10.2.0.8:12345", 403),
    ] {
        let mut conn = from_balancer(&proxy, "");
        header.iter().for_each(|byte| _ = conn.send([*byte]));
        conn.get(&url, "").assert_status(status);
        proxy.record(json!({"event": "decision", "client": client}));
    }
}

#[test]
fn a_listed_balancer_that_names_nobody_is_refused_and_its_health_checks_are_not_recorded() {
    let origin = website();
    let proxy = behind_balancer(&origin);
    let local = [SIGNATURE, &[0x20, 0, 0, 0]].concat();
    for check in [&b""[..], &local, b"PROXY UNKNOWN\r\n"] {
        assert_eq!(from_balancer(&proxy, check).close_write().rest(), b"");
    }
    for header in [&b""[..], &local, b"PROXY UNKNOWN\r\n", b"PROXY TCP4 nonsense\r\n"] {
        from_balancer(&proxy, header).get(&origin.url(OK, "/"), "").assert_refused(400, "REQUEST_INVALID");
    }
    assert_eq!(reasons(&proxy), ["REQUEST_INVALID"; 4]);
    assert_eq!(origin.connections().len(), 0);
}

#[test]
fn nobody_else_can_name_a_client() {
    let origin = website();
    let (proxy, header) = (behind_balancer(&origin), "PROXY TCP4 10.1.0.7 10.9.9.9 4000 8888\r\n");
    assert_ne!(proxy.client().send(header).get(&origin.url(OK, "/"), "").status, 200);
    // What follows a balancer's header is the client's own.
    let mut twice = from_balancer(&proxy, ["PROXY TCP4 10.2.0.7 10.9.9.9 4000 8888\r\n", header].concat());
    assert_ne!(twice.get(&origin.url(OK, "/"), "").status, 200);
    assert_eq!(origin.connections().len(), 0);
}

#[test]
fn a_health_check_may_begin_with_the_header() {
    let proxy = behind_balancer(&website());
    let local = [SIGNATURE, &[0x20, 0, 0, 0]].concat();
    for header in [
        b"PROXY TCP4 10.1.0.7 10.9.9.9 4000 9090\r\n".to_vec(),
        version_2([10, 1, 0, 8], b"\xea\x00\x02ab"),
        local,
    ] {
        let mut conn = Conn::open(proxy.announced("metrics on", ""));
        conn.send(&header[..5]);
        let_it_arrive();
        conn.exchange([&header[5..], b"GET /readyz HTTP/1.1\r\nHost: m\r\n\r\n"].concat()).assert_status(200);
    }
}
