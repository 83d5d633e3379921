//! Starting, reloading, watching and stopping.

use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::{SignedDuration, Timestamp};

use crate::fixtures::*;

#[test]
fn a_reload_cuts_the_tunnels_that_it_refuses_and_no_others() {
    let origin = Origin::echo();
    let proxy = setup(&policy_for(&[(OK, &origin), (OK2, &origin)], "")).start();
    let mut kept = live_tunnel(&proxy, &origin);
    let mut dropped = live_tunnel_on(proxy.client(), OK2, &origin, "");

    let reload = proxy.reload(&policy(&origin, ""));
    assert_has(&reload, json!({"action": "reload"}));
    assert!(!reload["in_force"].to_string().contains(OK2));
    assert_ne!(reload["policy"], proxy.record(json!({"event": "run_start"}))["policy"]);

    dropped.assert_closed();
    assert_has(&proxy.record(json!({"event": "close"})), json!({"host": OK2, "reason": "HOST_NOT_ALLOWED"}));
    kept.assert_echoes("still here");
    proxy.connect(&origin.authority(OK2)).assert_refused(403, "HOST_NOT_ALLOWED");
    assert_has(&proxy.record(json!({"verdict": "deny"})), json!({"policy": reload["policy"]}));
    assert_eq!(origin.connections().len(), 2);
}

#[test]
fn a_reload_applies_every_check_to_an_open_tunnel() {
    let origin = Origin::echo();
    let open = policy(&origin, &raw(&origin));
    let proxy = setup(&open).start();

    let changes = [
        (policy(&origin, &format!("{}, deny: [{OK}]", raw(&origin))), "HOST_DENIED"),
        (open.clone() + "block: [127.0.0.1/32]", "ADDRESS_BLOCKED"),
        (open.replace("127.0.0.1/32", "127.0.0.2/32"), "ADDRESS_LOOPBACK"),
        (policy(&origin, ""), "PROTOCOL_NOT_ALLOWED"),
        (policy(&origin, &format!("{}, clients: [127.0.9.0/24]", raw(&origin))), "CLIENT_UNKNOWN"),
    ];
    for (index, (changed, reason)) in changes.iter().enumerate() {
        let mut tunnel = proxy.tunnel(&origin.authority(OK));
        tunnel.assert_echoes("raw bytes");
        proxy.reload(changed);
        assert_has(
            &proxy.await_records(index + 1, json!({"event": "close"}))[index],
            json!({"reason": reason}),
        );
        tunnel.assert_closed();
        proxy.reload(&open);
    }
}

#[test]
fn a_tunnel_opened_before_a_reload_cannot_start_after_it() {
    let origin = Origin::echo();
    let proxy = setup(&policy_for(&[(OK, &origin), (OK2, &origin)], "")).start();
    let [mut kept, dropped] = [OK, OK2].map(|host| proxy.tunnel(&origin.authority(host)));

    proxy.reload(&policy(&origin, ""));
    pump(dropped, &Hello::new(OK2).bytes());
    kept.assert_echoes(hello()).close_write().assert_closed();

    origin.finished(2);
    assert_eq!(origin.received(), hello());
    assert_has(&proxy.record(json!({"host": OK2})), json!({"verdict": "deny"}));
}

#[test]
fn a_reload_reaches_kept_alive_connections_and_streaming_replies() {
    let origin = website();
    let stream =
        Origin::raw(|mut conn| drop(conn.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf").rest()));
    let proxy = setup(&policy_for(&[(OK, &origin), (OK2, &stream)], "")).start();
    let (mut direct, mut tunnel, mut streaming) =
        (proxy.client(), proxy.tunnel(&origin.authority(OK)), proxy.client());
    let inner = format!("GET /before HTTP/1.1\r\nHost: {}\r\n\r\n", origin.authority(OK));
    direct.get(&origin.url(OK, "/before"), "").assert_status(200);
    tunnel.exchange(&inner).assert_status(200);
    streaming.send(format!("GET {} HTTP/1.1\r\nHost: {OK2}\r\n\r\n", stream.url(OK2, "/"))).reply_head();
    streaming.receive(4);

    proxy.reload("environments: {default: {allow: []}}");
    direct.get(&origin.url(OK, "/after"), "").assert_refused(403, "HOST_NOT_ALLOWED");
    pump(tunnel, inner.replace("before", "after").as_bytes());
    streaming.assert_closed();

    assert_eq!(targets(&origin), ["/before", "/before"]);
    proxy.record(json!({"event": "close", "host": OK2, "reason": "HOST_NOT_ALLOWED"}));
}

#[test]
fn a_failed_reload_keeps_the_policy_and_the_log() {
    let origin = website();
    let good = policy(&origin, "allowlists: [allow.txt]");
    let proxy = setup(&good).file("allow.txt", "").start();
    let in_force = proxy.record(json!({"event": "run_start"}))["policy"].clone();
    let reloading = AtomicBool::new(true);

    in_parallel(2, |index| {
        while index == 0 && reloading.load(Ordering::SeqCst) {
            proxy.get(&origin.url(OK, "/")).assert_status(200);
            proxy.get(&origin.url(NO, "/")).assert_refused(403, "HOST_NOT_ALLOWED");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        if index == 1 {
            let _stop = Lowered(&reloading);
            write(proxy.path("allow.txt"), format!("{NO}\n^(unclosed$\n"));
            let failure = proxy.hang_up();
            assert_has(&failure, json!({"action": "reload_failed", "policy": in_force}));
            assert!(failure["error"].as_str().unwrap().contains("allow.txt:2"));
            for file in ["allow.txt", "policy.yaml"] {
                std::fs::remove_file(proxy.path(file)).unwrap();
                assert_has(&proxy.hang_up(), json!({"action": "reload_failed", "policy": in_force}));
            }
        }
    });

    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert!(
        proxy.records(json!({"event": "decision"})).iter().all(|decision| decision["policy"] == in_force)
    );
    assert_eq!(proxy.dns.names(), [OK]);
    wait_until("the failure to be reported", || proxy.stderr().contains("allow.txt:2"));
    wait_until("the failures to be counted", || {
        proxy.metric("outgate_reloads_total", &["result=\"failed\""]) == 3.0
    });
}

#[test]
fn a_reload_can_add_and_drop_a_listener_and_change_dns() {
    let origin = website();
    let proxy = serve(&origin, "");
    proxy.get(&origin.url(OK, "/")).assert_status(200);

    let other = Dns::start();
    let added = format!("  late: {}\n", environment(&origin, "listen: '127.0.0.2:0'"));
    proxy.reload(&format!(
        "{}{added}dns: {{servers: ['{}']}}",
        policy(&origin, "clients: [127.0.0.0/8]"),
        other.address()
    ));
    wait_until("the new listener", || proxy.stderr().contains(" for late"));
    let late = proxy.address_of("late");
    Conn::open(late).connect(&origin.authority(OK), "").assert_refused(502, "DNS_FAILED");
    assert_eq!(other.names(), [OK]);

    proxy.reload(&policy(&origin, ""));
    wait_until("the listener to close", || refuses(late));
    proxy.get(&origin.url(OK, "/")).assert_status(200);
}

#[test]
fn an_exception_that_expires_cuts_its_tunnels() {
    let origin = Origin::echo();
    let lasting = policy_for(&[(OK, &origin), (OK2, &origin)], "");
    let proxy = setup(&lasting).start();
    let mut expiring = live_tunnel(&proxy, &origin);
    let mut kept = live_tunnel_on(proxy.client(), OK2, &origin, "");

    let end = Timestamp::now() + SignedDuration::from_secs(3);
    proxy.reload(&lasting.replacen("2999-01-01", &format!("'{end}'"), 1));

    expiring.assert_closed();
    assert!(Timestamp::now() >= end);
    assert_has(&proxy.record(json!({"event": "close"})), json!({"host": OK, "reason": "EXCEPTION_EXPIRED"}));
    proxy.connect(&origin.authority(OK)).assert_refused(403, "EXCEPTION_EXPIRED");
    kept.assert_echoes("still here");
    assert_eq!(origin.connections().len(), 2);
}

#[test]
fn sigterm_lets_open_tunnels_finish_and_takes_no_new_ones() {
    let origin = Origin::echo();
    let mut proxy = setup(&(policy(&origin, "") + "timeouts: {drain: 10m}")).start();
    let mut tunnel = live_tunnel(&proxy, &origin);
    let _silent = proxy.client();
    proxy.scrape("/readyz").assert_status(200);

    proxy.signal(Signal::TERM);
    wait_until("the listener to close", || refuses(proxy.address()));
    proxy.scrape("/readyz").assert_status(503);
    tunnel.assert_echoes("last words").close_write().assert_closed();

    assert!(proxy.wait().success());
    let records = proxy.records(json!({}));
    assert_eq!(column(&records, "event"), ["run_start", "decision", "close", "run_end"]);
    assert_eq!(records[2]["reason"], "CLOSED");
    assert!(!proxy.path("control.sock").exists());
}

#[test]
fn a_client_that_connected_just_before_the_drain_is_served() {
    let origin = website();
    let mut proxy = serve(&origin, "");
    // On a loaded machine the test can take longer than such a client has, so it may try again.
    wait_until("a late request to be served", || {
        let (address, mut client) = (proxy.address(), proxy.client());
        wait_until("the connection to be accepted", || proxy.metric("outgate_connections", &[]) == 1.0);
        proxy.signal(Signal::TERM);
        wait_until("the drain", || refuses(address));
        let_it_arrive();
        client.send(format!("GET {} HTTP/1.0\r\n\r\n", origin.url(OK, "/")));
        let served = client.rest().starts_with(b"HTTP/1.1 200");
        drop(client);
        assert!(proxy.wait().success());
        served || {
            proxy.restart();
            false
        }
    });
}

#[test]
fn what_outlasts_the_drain_is_cut_and_recorded() {
    let origin = Origin::echo();
    for signal in [Signal::TERM, Signal::INT] {
        let mut proxy = setup(&(policy(&origin, "") + "timeouts: {drain: 1s}")).start();
        let (mut tunnel, _unused) = (live_tunnel(&proxy, &origin), proxy.tunnel(&origin.authority(OK)));

        proxy.signal(signal);
        tunnel.assert_closed();
        assert!(proxy.wait().success());
        assert_has(
            &proxy.record(json!({"event": "close"})),
            json!({"reason": "SHUTDOWN", "bytes_up": hello().len()}),
        );
        assert_eq!(reasons(&proxy), ["ALLOWED_BY_EXCEPTION", "SHUTDOWN"]);
        assert_eq!(proxy.records(json!({})).pop().unwrap()["event"], "run_end");
    }
}

#[test]
fn metrics_count_what_happened_under_labels_that_clients_cannot_add_to() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let series = || proxy.scrape("/metrics").text().lines().count();
    let at_start = series();
    proxy.scrape("/healthz").assert_status(200);
    proxy.scrape("/other").assert_status(404);

    for n in 0..5 {
        proxy.connect(&origin.authority(&format!("{n}.{NO}"))).assert_status(403);
    }
    let mut tunnel = live_tunnel(&proxy, &origin);
    let reaches =
        |name: &str, labels: &[&str], value: f64| wait_until(name, || proxy.metric(name, labels) == value);
    reaches("outgate_decisions_total", &["verdict=\"deny\"", "reason=\"HOST_NOT_ALLOWED\""], 5.0);
    reaches("outgate_decisions_total", &["verdict=\"allow\""], 1.0);
    reaches("outgate_connections", &[], 1.0);

    tunnel.close_write().assert_closed();
    reaches("outgate_closes_total", &["reason=\"CLOSED\""], 1.0);
    reaches("outgate_connections", &[], 0.0);
    reaches("outgate_bytes_total", &["direction=\"down\""], hello().len() as f64);
    assert_eq!(series(), at_start);
}

#[test]
fn a_port_in_use_stops_the_start_and_is_named() {
    let origin = website();
    let taken = origin.address().to_string();
    setup(&format!("{}listen: {taken}", policy(&origin, ""))).run().failure().says(&taken);
}

#[test]
fn two_proxies_cannot_share_a_log_folder_or_a_control_socket() {
    only_with_a_log_folder();
    let origin = website();
    let first = serve(&origin, "");

    for (key, path) in [("log: {dir: PATH}", first.log_dir()), ("control: PATH", first.path("control.sock"))]
    {
        let path = path.display().to_string();
        setup(&(policy(&origin, "") + &key.replace("PATH", &path))).run().failure().says(&path);
    }
    first.start_run(json!({"env": "default"}));
    assert_nothing_left(&first, &origin);
}

#[expect(clippy::disallowed_methods, reason = "it connects to the proxy under test")]
fn refuses(listener: std::net::SocketAddr) -> bool {
    TcpStream::connect(listener).is_err()
}

/// Lowers a flag when dropped, so that a failure cannot leave another thread waiting on it.
struct Lowered<'a>(&'a AtomicBool);

impl Drop for Lowered<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}
