//! What outlives the process, when there is a log folder.

use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::fixtures::*;

const KIB: usize = 1024;

#[test]
fn a_live_run_survives_a_crash_with_its_environment_its_expiry_and_its_chain() {
    only_with_a_log_folder();
    let origin = Origin::echo();
    let policy =
        format!("environments: {{first: {{clients: []}}, second: {}}}", environment(&origin, "clients: []"));
    let mut proxy = setup(&policy).signed().start();
    let run =
        proxy.start_run(json!({"env": "first", "ttl": "2h", "client": "127.0.0.5", "labels": {"a": "b"}}));
    proxy.control(&["run", "move", &run.id, "--env", "second"]).success();
    let _open = live_tunnel_on(proxy.client(), OK, &origin, &run.authorization());

    proxy.kill();
    proxy.restart();

    let listed = &proxy.api("GET", "/v1/runs", "").json()["runs"][0];
    assert_has(
        listed,
        json!({"run": run.id, "env": "second", "expires": run.reply["expires"], "labels": {"a": "b"}}),
    );
    live_tunnel_on(proxy.client(), OK, &origin, &run.authorization());
    live_tunnel_on(client_at("127.0.0.5", proxy.address()), OK, &origin, "");
    proxy.control(&["run", "stop", &run.id]).success();
    proxy.stop();

    log::assert_chained(&run_log(&proxy, &run.id));
    proxy.record(json!({"run": run.id, "action": "restart"}));
    let ids: Vec<_> =
        proxy.records(json!({"event": "decision"})).iter().map(|record| record["id"].as_u64()).collect();
    assert!(ids.len() == 3 && ids.is_sorted_by(|a, b| a < b), "{ids:?}");
    assert_has(&proxy.record(json!({"run": run.id, "event": "run_end"})), json!({"totals": {"allowed": 3}}));
    proxy.command(&["log", "verify", "log", "--key", "signing.key.pub"]).success();
}

#[test]
fn revocations_and_suspensions_survive_a_crash() {
    let origin = website();
    let (paused, open) =
        (environment(&origin, "clients: []"), environment(&origin, "clients: [127.0.0.0/8]"));
    let mut proxy = setup(&format!("environments: {{paused: {paused}, open: {open}}}")).start();
    let stopped = proxy.start_run(json!({"env": "open", "id": "stopped", "client": "127.0.0.5"}));
    let suspended = proxy.start_run(json!({"env": "paused"}));
    proxy.control(&["run", "stop", "stopped"]).success();
    proxy.control(&["env", "suspend", "paused"]).success();

    for _ in 0..2 {
        proxy.kill();
        proxy.restart();
    }

    let get = |source, fields: &str| client_at(source, proxy.address()).get(&origin.url(OK, "/"), fields);
    get("127.0.0.1", &stopped.authorization()).assert_refused(403, "RUN_ENDED");
    get("127.0.0.5", "").assert_refused(403, "RUN_ENDED");
    get("127.0.0.1", &suspended.authorization()).assert_refused(403, "ENVIRONMENT_SUSPENDED");
    proxy.control(&["run", "start", "--env", "open", "--id", "stopped"]).exits(1);
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn a_run_that_expired_while_the_proxy_was_down_is_ended_at_the_start() {
    let origin = website();
    let mut proxy = serve(&origin, "");
    let run = proxy.start_run(json!({"env": "default", "ttl": "2s"}));
    proxy.kill();

    let end: jiff::Timestamp = run.reply["expires"].as_str().unwrap().parse().unwrap();
    wait_until("the run to expire", || jiff::Timestamp::now() > end);
    proxy.restart();

    proxy.client().get(&origin.url(OK, "/"), &run.authorization()).assert_refused(403, "RUN_ENDED");
    proxy.record(json!({"run": run.id, "event": "run_end", "why": "crashed"}));
    log::assert_chained(&run_log(&proxy, &run.id));
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn a_crash_gives_back_no_more_of_a_budget_than_the_stated_slack() {
    const BUDGET: usize = 1000 * KIB;
    const SLACK: usize = BUDGET / 100 + 4 * KIB;
    for (limits, in_run) in [
        ("upload: 1000KiB", true),
        ("upload_per_host: {ok.example.test: 1000KiB}", true),
        ("upload: 1000KiB", false),
    ] {
        let origin = sink();
        let mut proxy = setup(&(policy(&origin, &format!("limits: {{{limits}}}")) + STATIC_NAMES)).start();
        let fields =
            if in_run { proxy.start_run(json!({"env": "default"})).authorization() } else { String::new() };

        // The tunnel is still open at the crash, so no close record tells what it carried.
        let mut tunnel = proxy.client();
        tunnel.connect(&origin.authority(OK), &fields).assert_status(200);
        tunnel.send(hello()).send(vec![0; 700 * KIB]);
        wait_until("the upload to arrive", || origin.received().len() > 700 * KIB);
        proxy.kill();
        proxy.restart();

        upload(&proxy, &origin, OK, &fields, BUDGET);
        let sent = arrived(&origin, 2);
        assert!((BUDGET - SLACK..=BUDGET + SLACK).contains(&sent), "{sent} bytes left under {limits}");
    }
}

#[test]
fn a_spent_download_budget_stays_spent() {
    let origin = Origin::http(|_| Response::ok(noise(2000 * KIB)));
    let mut proxy = serve(&origin, "limits: {download: 1000KiB}");
    let run = proxy.start_run(json!({"env": "default"}));
    let request = format!("GET {} HTTP/1.0\r\n{}\r\n", origin.url(OK, "/"), run.authorization());

    assert!(pump(proxy.client(), request.as_bytes()).len() > 900 * KIB);
    proxy.kill();
    proxy.restart();
    assert!(pump(proxy.client(), request.as_bytes()).len() < 15 * KIB);
}

#[test]
fn after_a_clean_stop_each_run_goes_on_in_a_new_linked_chain() {
    only_with_a_log_folder();
    let origin = website();
    let mut proxy = setup(&policy(&origin, "clients: []")).args(&["--run", "service"]).signed().start();
    let run = proxy.start_run(json!({"env": "default"}));
    proxy.stop();
    let before = ["service", &run.id].map(|id| (id, run_log(&proxy, id)));

    proxy.restart();
    proxy.client().get(&origin.url(OK, "/"), &run.authorization()).assert_status(200);
    proxy.stop();

    for (id, first) in before {
        let last = first.lines().last().unwrap();
        assert_has(&log::parse(last)[0], json!({"event": "run_end", "why": "shutdown"}));
        let both = run_log(&proxy, id);
        let second = both.strip_prefix(&first).unwrap();
        log::assert_chained(second);
        assert_eq!(log::parse(second)[0]["previous"], log::hash(last));
    }
    proxy.command(&["log", "verify", "log", "--key", "signing.key.pub"]).success();
}

#[test]
fn a_torn_last_line_is_cut_off_and_accounted_for() {
    const TORN: &str = "{\"v\":1,\"time\":\"20";
    only_with_a_log_folder();
    let mut proxy = setup(&policy(&website(), "")).args(&["--run", "service"]).start();
    proxy.kill();
    let mut file = std::fs::File::options().append(true).open(proxy.log_dir().join("service.jsonl")).unwrap();
    file.write_all(TORN.as_bytes()).unwrap();

    proxy.restart();
    proxy.stop();
    log::assert_chained(&proxy.log_text());
    let restart = proxy.record(json!({"action": "restart"}));
    assert_has(&restart, json!({"torn_bytes": TORN.len(), "torn_sha256": log::hash(TORN)}));
}

#[test]
fn a_crash_while_a_start_waits_for_the_disk_does_not_keep_the_proxy_from_starting_again() {
    only_with_a_log_folder();
    let mut proxy = serve(&website(), "");
    // A resumption hangs at its file, and the start waits behind it while its `run_start` reaches the log.
    let draft = proxy.path("log/state/suspended.draft");
    std::process::Command::new("mkfifo").arg(&draft).run().success();
    let call = |path: &str, body: &str| {
        let mut socket = UnixStream::connect(proxy.path("control.sock")).unwrap();
        write!(socket, "POST {path} HTTP/1.1\r\nHost: o\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        socket
    };
    let _hanging = call("/v1/environments/default/resume", "");
    proxy.record(json!({"action": "env_resume"}));
    let _waiting = call("/v1/runs", r#"{"env": "default", "id": "cut-short"}"#);
    proxy.record(json!({"event": "run_start", "run": "cut-short"}));
    proxy.kill();
    std::fs::remove_file(draft).unwrap();
    proxy.restart();
    assert_eq!(proxy.api("GET", "/v1/runs", "").json()["runs"], json!([]));
}

#[test]
fn a_run_whose_state_was_deleted_can_still_be_stopped() {
    only_with_a_log_folder();
    let origin = website();
    let mut proxy = serve(&origin, "");
    let run = proxy.start_run(json!({"env": "default", "id": "cleaned"}));
    std::fs::remove_file(proxy.path("log/state/runs/cleaned.live")).unwrap();
    proxy.control(&["run", "stop", "cleaned"]).success();
    proxy.stop();
    proxy.restart();
    proxy.client().get(&origin.url(OK, "/"), &run.authorization()).assert_refused(403, "RUN_ENDED");
}
