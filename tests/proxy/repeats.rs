//! A client that repeats one refusal is slowed and counted, and nobody else is.

use std::time::{Duration, Instant};

use crate::fixtures::*;

/// How many refusals in a row get a record of their own.
const ORDINARY: usize = 256;
const ACCESS_DENIED: u8 = 49;
const REFUSED: &str = "no.example.test:443";
/// What https-proxy-agent sends beside Host.
const AS_NODE: &str = "Proxy-Connection: Keep-Alive\r\n";
const AS_CURL: &str = "User-Agent: curl/7.88.1\r\nProxy-Connection: Keep-Alive\r\n";

#[test]
fn repeats_are_slowed_and_reach_every_reader_as_a_count() {
    const REPEATS: usize = 80;
    const ALL: usize = ORDINARY + REPEATS;
    let origin = website();
    let mut proxy = serve(&origin, "");

    refuse(&proxy, AS_CURL, ORDINARY);
    let started = Instant::now();
    refuse(&proxy, AS_CURL, REPEATS);
    // A busy machine only adds to the sum of the delays.
    assert!(started.elapsed() >= Duration::from_micros(250 * (1..=REPEATS as u64).sum::<u64>()));
    assert_nothing_left(&proxy, &origin);
    assert_eq!(proxy.metric("outgate_decisions_total", &["reason=\"HOST_NOT_ALLOWED\""]), ALL as f64);
    assert_eq!(proxy.metric("outgate_suppressed_total", &[]), REPEATS as f64);
    wait_until("the warning", || proxy.stderr().contains("has been refused no.example.test:443 257 times"));
    proxy.stop();

    assert_eq!(proxy.stderr().matches("is being slowed").count(), 1);
    assert_eq!(proxy.records(json!({"event": "decision", "host": NO})).len(), ORDINARY);
    let counted = json!({"event": "suppressed", "repeated": true, "env": "default", "host": NO, "port": 443});
    assert_eq!(total(&proxy.records(counted), "count"), REPEATS as u64);
    proxy
        .read_log(&["summary"])
        .says("Refused: 336 requests")
        .says("336x CONNECT no.example.test:443")
        .says("80 repeats only counted")
        .never_says("Refused and only counted");
    proxy.read_log(&["summary", "--format", "markdown"]).says("Refused: 336 requests").says("| 336 |");
    let summary = proxy.read_log(&["summary", "--json"]).json();
    assert_has(&summary["totals"], json!({"denied": ORDINARY, "suppressed": REPEATS}));
    assert_has(&summary["rows"][1], json!({"host": NO, "count": ALL, "repeated": REPEATS}));
    assert_has(&proxy.read_log(&["refusals", "--json"]).json()["refusals"][0], json!({"count": ALL}));
}

#[test]
fn another_run_another_refusal_and_an_allowed_request_each_get_their_record() {
    let origin = website();
    let proxy = serve(&origin, "");
    let [noisy, quiet] = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));

    refuse(&proxy, &noisy.authorization(), ORDINARY + 1);
    refuse(&proxy, &quiet.authorization(), 1);
    proxy.client().connect("no.example.test:8443", &noisy.authorization()).assert_status(403);
    proxy.client().get(&origin.url(OK, "/"), &noisy.authorization()).assert_status(200);

    proxy.record(json!({"event": "suppressed", "run": noisy.id, "count": 1}));
    proxy.record(json!({"event": "decision", "run": quiet.id, "host": NO}));
    proxy.record(json!({"event": "decision", "run": noisy.id, "port": 8443}));
    proxy.record(json!({"event": "decision", "run": noisy.id, "verdict": "allow"}));
    assert!(proxy.records(json!({"event": "suppressed", "run": quiet.id})).is_empty());
}

#[test]
fn a_host_that_is_allowed_meanwhile_is_served_at_once() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    for _ in 0..=ORDINARY {
        proxy.connect(&origin.authority(NO)).assert_refused(403, "HOST_NOT_ALLOWED");
    }
    proxy.reload(&policy_for(&[(NO, &origin)], ""));
    live_tunnel_on(proxy.client(), NO, &origin, AS_NODE);
}

#[test]
fn nodes_loop_is_ended_inside_a_tunnel_that_leads_nowhere() {
    let origin = website();
    let proxy = serve(&origin, "");
    for _ in 0..ORDINARY {
        let refusal = proxy.client().connect(REFUSED, AS_NODE);
        assert!(refusal.assert_status(403).text().contains("HOST_NOT_ALLOWED"));
        assert_eq!(refusal.header("content-length"), None);
    }

    let mut tunnel = proxy.client();
    tunnel.connect(REFUSED, AS_NODE).assert_status(200);
    assert_eq!(tunnel.send(Hello::new(NO).bytes()).alert(), ACCESS_DENIED);
    let mut tunnel = proxy.client();
    tunnel.connect(REFUSED, AS_NODE).assert_status(200);
    tunnel.exchange(format!("GET / HTTP/1.1\r\nHost: {OK}\r\n\r\n")).assert_refused(403, "HOST_NOT_ALLOWED");

    refuse(&proxy, AS_CURL, 1);
    refuse(&proxy, "", 1);
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn a_challenge_stays_a_challenge_however_often_it_comes() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "clients: []");
    for _ in 0..ORDINARY + 10 {
        proxy.client().connect(&origin.authority(OK), AS_NODE).assert_refused(407, "AUTH_REQUIRED");
    }
    run_with_tunnel(&proxy, &origin, json!({"env": "default"}));
    assert!(!proxy.stderr().contains("is being slowed"));
}

#[test]
fn a_repeated_failure_keeps_its_records_since_its_name_has_left() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    proxy.dns.answer(OK, Answer::NxDomain);
    for _ in 0..ORDINARY + 10 {
        proxy.connect(&origin.authority(OK)).assert_refused(502, "DNS_FAILED");
    }
    assert_eq!(proxy.records(json!({"event": "decision", "reason": "DNS_FAILED"})).len(), ORDINARY + 10);
    wait_until("the warning", || proxy.stderr().contains("has failed to reach"));
}

#[track_caller]
fn refuse(proxy: &Proxy, fields: &str, times: usize) {
    for _ in 0..times {
        proxy.client().connect(REFUSED, fields).assert_refused(403, "HOST_NOT_ALLOWED");
    }
}
