//! Look-ups, and the guard over their answers. Inside addresses other than loopback are only ever given to
//! `explain` here; the lab's network tests put canaries on them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::fixtures::*;
use crate::support::dns::{A, AAAA, SERVER_NAME, Transport};

#[test]
fn a_refused_name_is_never_looked_up() {
    let origin = website();
    let proxy = serve(&origin, "deny: [secret456.no.example.test]");

    for (host, reason) in
        [("secret123.no.example.test", "HOST_NOT_ALLOWED"), ("secret456.no.example.test", "HOST_DENIED")]
    {
        proxy.connect(&origin.authority(host)).assert_refused(403, reason);
        proxy.get(&origin.url(host, "/")).assert_refused(403, reason);
    }
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn an_allowed_name_that_points_inside_is_refused_on_every_path() {
    let origin = website();
    let proxy = serve(&origin, &format!("allow: ['{}']", origin.authority(OK2)));

    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n";
    for reply in [
        proxy.connect(&origin.authority(OK2)),
        proxy.get(&origin.url(OK2, "/")),
        proxy.get(&format!("https://{}/", origin.authority(OK2))),
        proxy.client().get(&origin.url(OK2, "/"), upgrade),
    ] {
        assert!(!format!("{:?}", reply.assert_refused(403, "ADDRESS_LOOPBACK")).contains("127.0.0.1"));
    }
    assert_eq!(
        proxy.records(json!({"reason": "ADDRESS_LOOPBACK", "host": OK2, "address": "127.0.0.1"})).len(),
        4
    );

    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn of_a_mixed_answer_only_what_passed_is_dialled() {
    let origin = website();
    let canary = Origin::at(format!("127.0.0.2:{}", origin.port())).echo();
    let proxy = serve(&origin, "");
    proxy.dns.set(OK, &["127.0.0.2", "127.0.0.1"]);

    for _ in 0..10 {
        proxy.client().get(&origin.url(OK, "/"), "Connection: close\r\n").assert_status(200);
    }
    assert_eq!(proxy.records(json!({"verdict": "allow", "address": "127.0.0.1"})).len(), 10);
    assert!(canary.connections().is_empty());
}

#[test]
fn an_answer_that_changes_is_checked_again() {
    let origin = Origin::echo();
    let canary = Origin::at(format!("127.0.0.2:{}", origin.port())).echo();
    let proxy = serve(&origin, "");
    let rebound = AtomicBool::new(false);
    proxy.dns.script(move |query| {
        let inside = query.kind == A && rebound.swap(true, Ordering::SeqCst);
        Answer::lasting(0, &[if inside { "127.0.0.2" } else { "127.0.0.1" }])
    });

    live_tunnel(&proxy, &origin);
    let refused = || Some(proxy.connect(&origin.authority(OK))).filter(|reply| reply.status != 200);
    wait_for("the first answer to expire", refused).assert_refused(403, "ADDRESS_LOOPBACK");
    assert!(canary.connections().is_empty());
}

#[test]
fn a_look_up_that_times_out_is_an_error_and_nothing_is_dialled() {
    let origin = website();
    let proxy = setup(&(policy(&origin, "") + "dns: {servers: ['$DNS'], timeout: 2s}")).start();
    let silent = Arc::new(AtomicBool::new(true));
    let switch = Arc::clone(&silent);
    proxy.dns.script(move |_| match silent.load(Ordering::SeqCst) {
        true => Answer::Silence,
        false => Answer::addresses(&["127.0.0.1"]),
    });

    proxy.get(&origin.url(OK, "/lost")).assert_refused(502, "DNS_FAILED");
    assert_has(&proxy.record(json!({"event": "decision"})), json!({"verdict": "error", "address": null}));

    switch.store(false, Ordering::SeqCst);
    wait_until("DNS to work again", || proxy.get(&origin.url(OK, "/control")).status == 200);
    assert_eq!((origin.connections().len(), targets(&origin)), (1, vec!["/control".into()]));
}

#[test]
fn a_name_without_addresses_is_an_error_not_a_refusal() {
    let origin = website();
    let proxy = setup(&policy_for(&[("*.example.test", &origin)], "")).start();

    for (host, answer) in [
        ("missing.example.test", Answer::NxDomain),
        ("broken.example.test", Answer::ServFail),
        ("empty.example.test", Answer::addresses(&[""; 0])),
    ] {
        proxy.dns.answer(host, answer);
        proxy.connect(&origin.authority(host)).assert_refused(502, "DNS_FAILED");
        assert_has(&proxy.record(json!({"host": host})), json!({"verdict": "error", "reason": "DNS_FAILED"}));
    }
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn a_failed_aaaa_query_does_not_discard_a_good_address() {
    for failure in [Answer::ServFail, Answer::NxDomain, Answer::Silence] {
        let origin = website();
        // Longer than the harness waits, so the silent query must not be waited for.
        let proxy = setup(&(policy(&origin, "") + "dns: {servers: ['$DNS'], timeout: 2m}")).start();
        proxy.dns.script(move |query| {
            if query.kind == AAAA { failure.clone() } else { Answer::addresses(&["127.0.0.1"]) }
        });
        proxy.get(&origin.url(OK, "/")).assert_status(200);
    }
}

#[test]
fn a_long_alias_chain_is_fetched_over_tcp_and_judged_by_its_first_name() {
    let origin = website();
    let proxy = serve(&origin, "deny: [edge.cdn.test]");
    let aliases: Vec<_> =
        (1..8).map(|n| format!("hop{n}.cdn.test")).chain(["edge.cdn.test".into()]).collect();
    proxy.dns.script(move |query| match query.transport {
        Transport::Udp => Answer::Truncated,
        _ => Answer::Records { aliases: aliases.clone(), addresses: vec![[127, 0, 0, 1].into()], ttl: 300 },
    });

    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert!(proxy.dns.queries().iter().any(|query| query.transport == Transport::Tcp));
}

#[test]
fn an_alias_loop_is_an_error() {
    let origin = website();
    let proxy = setup(&policy_for(&[(OK, &origin), (OK2, &origin)], "")).start();
    for (name, alias) in [(OK2, "loop.example.test"), ("loop.example.test", OK2)] {
        proxy
            .dns
            .answer(name, Answer::Records { aliases: vec![alias.into()], addresses: Vec::new(), ttl: 300 });
    }

    proxy.get(&origin.url(OK2, "/")).assert_refused(502, "DNS_FAILED");
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn answers_are_cached() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    for _ in 0..20 {
        live_tunnel(&proxy, &origin);
    }
    // A busy machine can make the resolver repeat a query.
    assert!(proxy.dns.queries().iter().filter(|query| query.kind == A).count() < 5);
}

#[test]
fn a_second_server_answers_when_the_first_is_silent() {
    let (origin, dead) = (website(), Dns::start());
    dead.script(|_| Answer::Silence);
    let proxy =
        setup(&format!("{}dns: {{servers: ['{}', '$DNS']}}", policy(&origin, ""), dead.address())).start();

    proxy.get(&origin.url(OK, "/")).assert_status(200);
}

#[test]
fn a_faster_second_server_never_hears_a_name_that_the_first_can_answer() {
    let (origin, inside) = (website(), Dns::start());
    inside.script(|query| {
        thread::sleep(Duration::from_millis(20));
        if query.name.starts_with("missing") { Answer::NxDomain } else { Answer::addresses(&["127.0.0.1"]) }
    });
    let proxy = behind(&origin, &[inside.address()]);
    proxy.dns.set("*.example.test", &["127.0.0.1"]);

    for number in 0..10 {
        proxy.get(&origin.url(&format!("n{number}.example.test"), "/")).assert_status(200);
    }
    proxy.get(&origin.url("missing.example.test", "/")).assert_refused(502, "DNS_FAILED");
    assert_eq!((inside.names().len(), proxy.dns.names()), (11, vec![]));
}

#[test]
fn each_server_that_refuses_fails_or_is_silent_is_passed_over() {
    let origin = website();
    let servers = [Answer::Refused, Answer::ServFail, Answer::Silence].map(|failure| {
        let server = Dns::start();
        server.script(move |_| failure.clone());
        server
    });
    let proxy = behind(&origin, &servers.each_ref().map(Dns::address));
    proxy.dns.set(OK, &["127.0.0.1"]);

    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert!(servers.iter().all(|server| server.names() == [OK]));
}

#[test]
fn a_late_address_from_the_first_server_wins_over_a_denial_from_the_second() {
    let (origin, inside) = (website(), Dns::start());
    let proxy = behind(&origin, &[inside.address()]);
    let public = Arc::clone(&proxy.dns);
    public.answer(OK, Answer::NxDomain);
    inside.script(move |_| {
        wait_until("the second server to be asked", || public.queries().len() >= 2);
        thread::sleep(Duration::from_millis(50));
        Answer::addresses(&["127.0.0.1"])
    });

    proxy.get(&origin.url(OK, "/")).assert_status(200);
}

/// A proxy whose own DNS stub comes after the `earlier` servers. Its timeout is longer than the harness waits.
fn behind(origin: &Origin, earlier: &[SocketAddr]) -> Proxy {
    let earlier: String = earlier.iter().map(|address| format!("'{address}', ")).collect();
    let dns = format!("dns: {{servers: [{earlier}'$DNS'], timeout: 10m}}");
    setup(&(policy_for(&[("*.example.test", origin)], "") + &dns)).start()
}

#[test]
fn names_resolve_over_tls_and_https_from_a_verified_server_only() {
    let (origin, ca, dns) = (website(), Ca::generate(), Dns::start());
    dns.set(OK, &["127.0.0.1"]);

    for (scheme, server, transport) in
        [("tls", dns.over_tls(&ca), Transport::Tls), ("https", dns.over_https(&ca), Transport::Https)]
    {
        let fetch = |name: &str, trusted: &Ca| {
            let keys = format!(
                "dns: {{servers: ['{scheme}://{}#{name}']}}\ntls: {{trust: [ca.pem]}}",
                server.address()
            );
            setup(&(policy(&origin, "") + &keys))
                .file("ca.pem", trusted.pem())
                .start()
                .get(&origin.url(OK, "/"))
        };
        let asked = || dns.queries().iter().any(|query| query.transport == transport);

        fetch("other.example.test", &ca).assert_refused(502, "DNS_FAILED");
        fetch(SERVER_NAME, &Ca::generate()).assert_refused(502, "DNS_FAILED");
        assert!(!asked(), "{scheme}");
        fetch(SERVER_NAME, &ca).assert_status(200);
        assert!(asked(), "{scheme}");
    }
    assert_eq!(origin.requests().len(), 2);
}

#[test]
fn static_names_are_not_looked_up_but_pass_the_guard() {
    let origin = website();
    let proxy =
        setup(&(policy(&origin, &format!("allow: ['{}']", origin.authority(OK2))) + STATIC_NAMES)).start();

    proxy.get(&origin.url(OK2, "/")).assert_refused(403, "ADDRESS_LOOPBACK");
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert!(proxy.dns.queries().is_empty());
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn block_wins_over_an_exception() {
    let origin = website();
    let proxy = setup(&(policy(&origin, "") + "block: [127.0.0.1/32]")).start();
    proxy.get(&origin.url(OK, "/")).assert_refused(403, "ADDRESS_BLOCKED");

    proxy.reload(&(policy(&origin, "") + "block: [127.0.0.2/32]"));
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn the_proxy_never_connects_to_itself_whatever_the_exceptions() {
    let origin = website();
    let proxy = serve(&origin, "");
    let (own, metrics) = (proxy.address().port(), proxy.announced("metrics on", "").port());
    let port = origin.port();
    proxy.reload(&policy(&origin, "").replace(&format!("[{port}]"), &format!("[{port}, {own}, {metrics}]")));
    assert_eq!(proxy.scrape("/healthz").status, 200);

    for port in [own, metrics] {
        proxy.connect(&format!("{OK}:{port}")).assert_refused(403, "ADDRESS_SELF");
        proxy.get(&format!("http://{OK}:{port}/metrics")).assert_refused(403, "ADDRESS_SELF");
    }
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert_eq!(reasons(&proxy).len(), 5);
}

#[test]
fn addresses_that_block_lists_forget_are_refused() {
    for (address, reason) in [
        ("100.100.100.200", "ADDRESS_METADATA"),
        ("168.63.129.16", "ADDRESS_METADATA"),
        ("100.64.0.0", "ADDRESS_SHARED"),
        ("100.127.255.255", "ADDRESS_SHARED"),
        ("0.0.0.0", "ADDRESS_RESERVED"),
        ("::", "ADDRESS_RESERVED"),
        ("100.128.0.0", "ALLOWED"),
    ] {
        assert_eq!(explain(address), reason, "{address}");
    }
}

#[test]
fn ipv4_inside_ipv6_meets_the_ipv4_rules() {
    for (address, reason) in [
        ("::ffff:a83f:8110", "ADDRESS_METADATA"),
        ("64:ff9b::a00:1", "ADDRESS_PRIVATE"),
        ("2002:a00:1::1", "ADDRESS_RESERVED"),
        ("64:ff9b::b01:1", "ALLOWED"),
    ] {
        assert_eq!(explain(address), reason, "{address}");
    }
}

/// The reason that an allowed name gets if it resolves to `address`. No socket is opened.
fn explain(address: &str) -> Value {
    outgate().args(["explain", OK, "--allow", OK, "--address", address, "--json"]).run().json()["reason"]
        .take()
}
