//! Which step of the pipeline has the word when several could, and what each leaves for the next.

use std::sync::mpsc;

use parking_lot::Mutex;

use crate::fixtures::*;

const PATIENT: &str = "timeouts: {head: 10m}";

#[test]
fn a_token_is_asked_for_unless_the_head_that_would_hold_it_is_unreadable() {
    let proxy = serve(&Origin::echo(), "clients: []");
    proxy.client().exchange("NOT HTTP\r\n\r\n").assert_refused(400, "REQUEST_INVALID");
    proxy.connect("no_port").assert_refused(407, "AUTH_REQUIRED");
}

#[test]
fn bad_requests_and_wrong_tokens_meet_the_limits_of_their_address() {
    let origin = Origin::echo();
    let wrong = format!("CONNECT {OK}:1 HTTP/1.1\r\nProxy-Authorization: {}\r\n\r\n", basic("a:b"));
    for request in ["NOT HTTP\r\n\r\n", &wrong] {
        let proxy = serve(&origin, "limits: {requests_per_second: 1}");
        assert!((0..200).any(|_| proxy.client().exchange(request).status == 429), "{request}");
    }
}

#[test]
fn a_silent_connection_over_the_cap_is_told_so_without_the_heads_whole_time() {
    let origin = Origin::echo();
    let proxy = setup(&(policy(&origin, "limits: {connections: 1}") + PATIENT)).start();
    let _holder = live_tunnel(&proxy, &origin);
    proxy.client().reply().assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
}

#[test]
fn an_admitted_connection_takes_its_environments_idle_limit() {
    let origin = Origin::echo();
    let proxy = setup(&(policy(&origin, "limits: {idle: 1s}") + PATIENT)).start();
    live_tunnel(&proxy, &origin).assert_closed();
}

#[test]
fn another_protocol_is_refused_before_its_first_line_ends() {
    let origin = Origin::echo();
    let proxy = setup(&(policy(&origin, "") + PATIENT)).start();
    proxy.tunnel(&origin.authority(OK)).exchange("hello").assert_refused(403, "PROTOCOL_NOT_ALLOWED");
}

#[test]
fn the_decision_names_the_address_that_answered() {
    let origin = Origin::echo();
    let proxy = setup(&policy(&origin, "").replace("127.0.0.1/32", "127.0.0.0/8")).start();
    proxy.dns.set(OK, &["127.0.0.9", "127.0.0.1"]);
    live_tunnel(&proxy, &origin);
    assert_eq!(proxy.record(json!({"verdict": "allow"}))["address"], "127.0.0.1");
}

#[test]
fn a_reload_cuts_a_tunnel_that_has_sent_nothing_and_its_decision_names_the_new_policy() {
    let origin = Origin::echo();
    let proxy = setup(&(policy_for(&[(OK, &origin), (OK2, &origin)], "") + PATIENT)).start();
    let mut waiting = proxy.tunnel(&origin.authority(OK2));
    let reload = proxy.reload(&(policy(&origin, "") + PATIENT));
    waiting.assert_closed();
    assert_has(&proxy.record(json!({"host": OK2})), json!({"verdict": "deny", "policy": reload["policy"]}));
}

#[test]
fn a_request_that_waits_for_dns_through_a_reload_meets_the_new_policy() {
    let origin = website();
    let patient = "dns: {servers: ['$DNS'], timeout: 60s}";
    let proxy = setup(&(policy_for(&[(OK, &origin), (OK2, &origin)], "") + patient)).start();
    let (release, released) = mpsc::channel::<()>();
    let (asked, was_asked) = mpsc::channel();
    let released = Mutex::new(released);
    proxy.dns.script(move |_| {
        asked.send(()).ok();
        released.lock().recv().ok();
        dns::Answer::addresses(&["127.0.0.1"])
    });
    let mut client = proxy.client();
    client.send(format!("GET {} HTTP/1.1\r\n\r\n", origin.url(OK2, "/")));
    was_asked.recv().unwrap();
    proxy.reload(&(policy(&origin, "") + patient));
    // The reload's record comes just before its policy does.
    wait_until("the new policy", || proxy.connect(&format!("{OK2}:1")).phrase == "HOST_NOT_ALLOWED");
    drop(release);
    client.reply().assert_refused(403, "HOST_NOT_ALLOWED");
    assert!(origin.received().is_empty());
}

#[test]
fn an_upstream_connection_does_not_outlive_its_policy() {
    let origin = website();
    let (proxy, url) = (serve(&origin, ""), origin.url(OK, "/"));
    let mut client = proxy.client();
    client.get(&url, "").assert_status(200);
    proxy.control(&["reload"]).success();
    client.get(&url, "").assert_status(200);
    assert_eq!(origin.connections().len(), 2);
}

#[test]
fn a_request_that_a_reused_connection_drops_is_sent_again_only_if_that_is_safe() {
    let origin = Origin::raw(|mut conn| {
        conn.request().unwrap();
        conn.send(Response::ok("first").bytes()).request();
    });
    let (proxy, url) = (serve(&origin, ""), origin.url(OK, "/"));
    let mut client = proxy.client();
    for _ in 0..2 {
        client.get(&url, "").assert_status(200);
    }
    client.exchange(format!("POST {url} HTTP/1.1\r\n\r\n")).assert_refused(502, "UPSTREAM_RESET");
}

#[test]
fn inside_a_tunnel_max_forwards_is_the_origins_affair_and_a_bad_host_is_never_excused() {
    let origin = website();
    let proxy = serve(&origin, "");
    let mut tunnel = proxy.tunnel(&origin.authority(OK));
    tunnel
        .exchange(format!("OPTIONS /in HTTP/1.1\r\nHost: {OK}\r\nMax-Forwards: 0\r\n\r\n"))
        .assert_status(200);
    tunnel.exchange("GET /wrong HTTP/1.0\r\nHost: a b\r\n\r\n").assert_refused(403, "HOST_MISMATCH");
    assert_eq!(targets(&origin), ["/in"]);
}

#[test]
fn an_offer_of_a_protocol_that_carries_requests_is_dropped() {
    let origin = Origin::http(|request| Response::ok(request.header("upgrade").unwrap_or("none")));
    let proxy = serve(&origin, "");
    for (offered, passed) in [("h2c", "none"), ("TLS/1.2", "none"), ("websocket", "websocket")] {
        let fields = format!("Connection: upgrade\r\nUpgrade: {offered}\r\n");
        assert_eq!(proxy.client().get(&origin.url(OK, "/"), &fields).text(), passed);
    }
}

#[test]
fn a_request_whose_answer_had_begun_is_not_sent_again() {
    let origin = Origin::raw(|mut conn| {
        conn.request();
        conn.send(Response::ok("first").bytes()).request();
        conn.send("HTTP/1.1 200");
    });
    let proxy = serve(&origin, "");
    let url = origin.url(OK, "/");
    let mut client = proxy.client();
    client.get(&url, "").assert_status(200);
    client.get(&url, "").assert_refused(502, "UPSTREAM_RESET");
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn a_connection_between_requests_closes_at_the_idle_limit() {
    let origin = website();
    let proxy = setup(&(policy(&origin, "limits: {idle: 3s}") + PATIENT)).start();
    let mut client = proxy.client();
    client.get(&origin.url(OK, "/"), "").assert_status(200);
    client.assert_closed();
}
