//! Limits on connections, requests and log space, which keep one client from hurting the others.

use crate::fixtures::*;

const OVER: &str = "RESOURCE_LIMIT_EXCEEDED";

#[test]
fn a_connection_over_the_cap_is_told_so_and_other_clients_are_not_affected() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "limits: {connections: 3}");
    let mut tunnels: Vec<_> = (0..3).map(|_| live_tunnel(&proxy, &origin)).collect();

    proxy.connect(&origin.authority(OK)).assert_refused(429, OVER);
    assert_has(&proxy.record(json!({"reason": OVER})), json!({"verdict": "deny", "limit": "connections"}));

    live_tunnel_on(client_at("127.0.0.2", proxy.address()), OK, &origin, "");
    assert_eq!(origin.connections().len(), 4);
    tunnels.pop();
    wait_until("the slot to be free", || proxy.connect(&origin.authority(OK)).status == 200);
}

#[test]
fn the_default_cap_leaves_room_for_idle_pools() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    let mut pool: Vec<_> = (0..100).map(|_| live_tunnel(&proxy, &origin)).collect();
    pool[0].assert_echoes("still here");
}

#[test]
fn each_run_has_its_own_cap_though_they_share_an_address() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "clients: [], limits: {connections: 2}");
    let runs = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));

    let open = |run: &StartedRun| {
        [(); 2].map(|()| live_tunnel_on(proxy.client(), OK, &origin, &run.authorization()))
    };
    let _tunnels = runs.each_ref().map(open);
    proxy.client().connect(&origin.authority(OK), &runs[0].authorization()).assert_refused(429, OVER);
    proxy.record(json!({"run": runs[0].id, "limit": "connections"}));
    assert_eq!(origin.connections().len(), 4);
}

#[test]
fn a_flood_is_refused_and_every_request_is_recorded_or_counted() {
    const SENT: u64 = 400;
    let origin = website();
    let mut proxy = serve(&origin, "limits: {requests_per_second: 1}");

    let statuses: Vec<_> = (0..SENT).map(|_| proxy.get(&origin.url(OK, "/")).status).collect();
    assert_eq!(statuses[..5], [200; 5], "the burst is five seconds' worth");
    assert!(statuses.iter().all(|status| [200, 429].contains(status)));
    let served = statuses.iter().filter(|&&status| status == 200).count();
    assert!(served < 100, "{served} were served");
    assert_eq!(origin.requests().len(), served);

    client_at("127.0.0.2", proxy.address()).get(&origin.url(OK, "/"), "").assert_status(200);
    wait_until("the allowance to return", || proxy.get(&origin.url(OK, "/")).status == 200);
    proxy.stop();

    let suppressed =
        proxy.records(json!({"event": "suppressed", "reason": OVER, "limit": "requests_per_second"}));
    let refused = proxy.records(json!({"event": "decision", "limit": "requests_per_second"})).len() as u64;
    assert!(refused > 0 && total(&suppressed, "count") > 0);
    assert!(refused + total(&suppressed, "count") >= SENT - served as u64);
    assert_eq!(
        proxy.record(json!({"event": "run_end"}))["totals"]["suppressed"],
        total(&suppressed, "count")
    );
}

#[test]
fn refused_requests_use_up_the_allowance_too() {
    let origin = website();
    let proxy = serve(&origin, "limits: {requests_per_second: 1}");

    for request in [format!("CONNECT {} HTTP/1.1\r\n\r\n", origin.authority(NO)), "nonsense\r\n\r\n".into()] {
        let source = if request.starts_with("CONNECT") { "127.0.0.2" } else { "127.0.0.3" };
        let send = |_| client_at(source, proxy.address()).send(&request).connect_reply().status;
        assert!((0..100).map(send).any(|status| status == 429), "{request:?}");
    }
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn a_run_that_has_filled_its_log_is_refused_and_only_counted() {
    const SENT: u64 = 300;
    let origin = website();
    let proxy = serve(&origin, "clients: [], limits: {log: 16KiB}");
    let [noisy, quiet] = [(); 2].map(|()| proxy.start_run(json!({"env": "default"})));
    let get = |run: &StartedRun, host| proxy.client().get(&origin.url(host, "/"), &run.authorization());

    for _ in 1..SENT {
        get(&noisy, NO);
    }
    get(&noisy, OK).assert_refused(429, OVER);
    assert!(proxy.dns.queries().is_empty());
    get(&quiet, OK).assert_status(200);
    assert_eq!(origin.connections().len(), 1);

    proxy.control(&["run", "stop", &noisy.id]).success();
    let decisions = proxy.records(json!({"run": noisy.id, "event": "decision"})).len() as u64;
    let suppressed = proxy.records(json!({"run": noisy.id, "event": "suppressed", "limit": "log"}));
    assert_eq!(decisions + total(&suppressed, "count"), SENT);
    assert!(run_log(&proxy, &noisy.id).len() < 32 << 10);
}

#[test]
fn the_proxy_accepts_again_after_running_out_of_descriptors() {
    let origin = website();
    let proxy =
        setup(&policy(&origin, "")).through(&["sh", "-c", "ulimit -n 128 && exec \"$@\"", "sh"]).start();

    let mut hogs: Vec<_> =
        (0..160).map(|n| client_at(&format!("127.0.1.{}", n + 1), proxy.address())).collect();
    for hog in &mut hogs {
        std::io::Write::write_all(hog, b"GET ").ok();
    }
    drop(hogs);

    wait_until("the proxy to serve again", || {
        pump(proxy.client(), format!("GET {} HTTP/1.0\r\n\r\n", origin.url(OK, "/")).as_bytes())
            .starts_with(b"HTTP/1.1 200")
    });
    wait_until("the proxy to be healthy", || proxy.scrape("/healthz").status == 200);
}

#[test]
#[cfg(target_os = "linux")]
fn health_follows_a_listener_that_cannot_accept() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let origin = website();
    let proxy = serve(&origin, "");
    let mut monitor = Conn::open(proxy.announced("metrics on", ""));
    let mut health = || monitor.exchange("GET /healthz HTTP/1.1\r\nHost: m\r\n\r\n").status;
    let limit = |limit| prlimit(Pid::from_raw(proxy.pid().cast_signed()), Resource::Nofile, limit).unwrap();
    assert_eq!(health(), 200);

    let usual = limit(Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) });
    let mut waiting = proxy.client();
    wait_until("the proxy to say that it is unhealthy", || health() == 503);

    limit(usual);
    waiting.get(&origin.url(OK, "/"), "").assert_status(200);
    wait_until("the proxy to be healthy", || health() == 200);
}
