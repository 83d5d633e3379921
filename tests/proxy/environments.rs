//! Which environment serves a client that has no token.

use crate::fixtures::*;

#[test]
fn the_most_specific_range_decides_and_others_are_unknown() {
    let origin = website();
    let proxy = setup(&format!(
        "environments:\n  wide: {{clients: [127.0.1.0/24], allow: []}}\n  narrow: {}",
        environment(&origin, "clients: [127.0.1.8/29]")
    ))
    .start();
    let get = |source| client_at(source, proxy.address()).get(&origin.url(OK, "/"), "");

    get("127.0.2.1").assert_refused(403, "CLIENT_UNKNOWN");
    get("127.0.1.7").assert_refused(403, "HOST_NOT_ALLOWED");
    assert!(proxy.dns.queries().is_empty());
    get("127.0.1.8").assert_status(200);

    assert_eq!(column(&proxy.records(json!({"event": "decision"})), "env"), ["", "wide", "narrow"]);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn an_environment_is_known_by_its_listener_without_a_password() {
    let origin = website();
    let proxy = setup(&format!(
        "environments:\n  closed: {{clients: [127.0.0.0/8], allow: []}}\n  java: {}",
        environment(&origin, "listen: '127.0.0.2:0'")
    ))
    .start();

    proxy.get(&origin.url(OK, "/")).assert_refused(403, "HOST_NOT_ALLOWED");
    Conn::open(proxy.address_of("java")).get(&origin.url(OK, "/"), "").assert_status(200);

    assert_eq!(column(&proxy.records(json!({"event": "decision"})), "env"), ["closed", "java"]);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn a_client_cannot_choose_its_list_by_port() {
    let origin = website();
    let proxy = setup(&format!(
        "environments:\n  closed: {{clients: [127.0.1.0/24], allow: []}}\n  open: {}",
        environment(&origin, "listen: '127.0.0.2:0', clients: [127.0.2.0/24]")
    ))
    .start();
    let get = |source| client_at(source, proxy.address_of("open")).get(&origin.url(OK, "/"), "");

    get("127.0.1.1").assert_refused(403, "CLIENT_UNKNOWN");
    assert!(proxy.dns.queries().is_empty());
    get("127.0.2.1").assert_status(200);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn environments_share_no_upstream_connection() {
    let origin = website();
    let [one, two] =
        ["127.0.1.1", "127.0.1.2"].map(|client| environment(&origin, &format!("clients: [{client}/32]")));
    let proxy = setup(&format!("environments:\n  one: {one}\n  two: {two}")).start();

    for source in ["127.0.1.1", "127.0.1.2"] {
        client_at(source, proxy.address()).get(&origin.url(OK, "/"), "").assert_status(200);
    }
    assert_eq!(origin.connections().len(), 2);
}

#[test]
fn open_connections_follow_their_listener_to_its_new_environment() {
    let origin = Origin::echo();
    // The port must be fixed. While the origin has it on one address, no other test picks it on this one.
    let listen = format!("listen: '127.0.7.7:{}'", origin.port());
    let (open, tokens) = (environment(&origin, &listen), environment(&origin, "clients: []"));
    let proxy = setup(&format!("environments: {{open: {open}}}")).start();
    let mut tunnel = live_tunnel_on(Conn::open(proxy.address_of("open")), OK, &origin, "");

    proxy.reload(&format!("environments: {{open: {tokens}, closed: {{{listen}, allow: []}}}}"));
    tunnel.assert_closed();
    assert_has(&proxy.record(json!({"event": "close"})), json!({"reason": "HOST_NOT_ALLOWED"}));
}
