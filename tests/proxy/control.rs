//! The control API, and the commands that are its clients.

use std::os::unix::fs::PermissionsExt;

use jiff::{SignedDuration, Timestamp};

use crate::fixtures::*;

#[test]
fn a_run_is_started_listed_and_stopped_from_the_command_line() {
    let origin = Origin::echo();
    let proxy = setup(&(policy(&origin, "clients: []") + STATIC_NAMES)).start();

    let start = [
        "run",
        "start",
        "--env",
        "default",
        "--id",
        "audit-7",
        "--ttl",
        "90m",
        "--label",
        "ticket=a=b",
        "--json",
    ];
    let started = proxy.control(&start).success().json();
    let url = started["proxy_url"].as_str().unwrap();
    let (credentials, address) = url.strip_prefix("http://").unwrap().split_once('@').unwrap();
    assert_eq!((&started["run"], address), (&json!("audit-7"), proxy.address().to_string().as_str()));
    let left =
        started["expires"].as_str().unwrap().parse::<Timestamp>().unwrap().duration_since(Timestamp::now());
    assert!((SignedDuration::from_mins(85)..=SignedDuration::from_mins(91)).contains(&left));

    let tunnel = live_tunnel_on(
        proxy.client(),
        OK,
        &origin,
        &format!("Proxy-Authorization: {}\r\n", basic(credentials)),
    );
    let listed = json!({"run": "audit-7", "env": "default", "labels": {"ticket": "a=b"}, "connections": 1, "bytes_up": hello().len()});
    wait_until("the run's traffic to be listed", || {
        has(&proxy.control(&["run", "list", "--json"]).json()["runs"][0], &listed)
    });
    proxy.control(&["run", "list"]).success().says("audit-7");
    drop(tunnel);

    let stopped = proxy.control(&["run", "stop", "audit-7", "--json"]).success().json();
    assert_has(&stopped, json!({"run": "audit-7", "totals": {"allowed": 1, "bytes_down": hello().len()}}));
    assert_eq!(proxy.api("GET", "/v1/runs", "").json(), json!({"runs": []}));

    let text = run_log(&proxy, "audit-7");
    log::assert_chained(&text);
    let records = log::parse(&text);
    assert_eq!(column(&records, "event"), ["run_start", "decision", "close", "run_end"]);
    assert_has(
        &records[0],
        json!({"kind": "run", "env": "default", "labels": {"ticket": "a=b"}, "expires": started["expires"]}),
    );
    assert_has(&records[3], json!({"why": "stopped", "totals": stopped["totals"]}));
}

#[test]
fn a_label_is_kept_as_it_was_given() {
    let proxy = serve(&website(), "");
    let label = "10\u{a0}h\u{feff} für\u{202f}Zoë";

    let flags = ["run", "start", "--env", "default", "--id", "labelled", "--label", &format!("note={label}")];
    proxy.control(&flags).success();
    assert_eq!(proxy.api("GET", "/v1/runs/labelled", "").json()["labels"]["note"], label);
    proxy.record(json!({"event": "run_start", "labels": {"note": label}}));
}

#[test]
fn run_start_prints_what_a_script_needs() {
    let origin = website();
    let proxy = setup(&(policy(&origin, "clients: []") + "advertise: proxy.example.test:3128")).start();

    let started = proxy.control(&["run", "start", "--env", "default"]).success();
    started.says("run: ").says("@proxy.example.test:3128").says("proxy_url: http://").says("expires: ");
}

#[test]
fn only_its_owner_can_open_the_socket_and_the_proxy_does_not_lead_to_it() {
    let origin = website();
    let proxy = serve(&origin, "");

    assert_eq!(proxy.path("control.sock").metadata().unwrap().permissions().mode() & 0o077, 0);
    let body = json!({"env": "default"}).to_string();
    let request =
        format!("POST /v1/runs HTTP/1.1\r\nHost: outgate\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    proxy.client().exchange(&request).assert_status(400);
    assert!(Conn::open(proxy.announced("metrics on", "")).exchange(&request).status >= 400);
    assert_eq!(proxy.api("GET", "/v1/runs", "").json(), json!({"runs": []}));
    proxy.api("POST", "/v1/runs", body).assert_status(201);
}

#[test]
fn every_action_is_logged_and_so_is_a_refused_one() {
    let proxy = Proxy::start("environments: {one: {clients: []}, two: {clients: []}}");

    proxy.control(&["run", "start", "--env", "one", "--id", "job"]).success();
    proxy.control(&["run", "move", "job", "--env", "two"]).success();
    proxy.control(&["env", "suspend", "two"]).success();
    proxy.control(&["env", "resume", "two"]).success();
    proxy.control(&["run", "stop", "job"]).success();
    proxy.control(&["run", "stop", "job"]).exits(1).says("job");

    let process = proxy.record(json!({"kind": "process"}))["run"].clone();
    let actions = proxy.await_records(6, json!({"event": "control", "run": process}));
    assert_eq!(
        column(&actions, "action"),
        ["run_start", "run_move", "env_suspend", "env_resume", "run_stop", "refused"]
    );
    assert_has(&actions[1], json!({"subject": "job", "env": "two"}));
    assert_eq!(
        column(&log::parse(&run_log(&proxy, "job")), "action"),
        ["", "move", "env_suspend", "env_resume", ""]
    );
}

#[test]
fn a_bad_call_gets_a_json_error_and_starts_nothing() {
    let proxy = serve(&website(), "");

    for (method, path, body) in [
        ("POST", "/v1/runs", "".into()),
        ("POST", "/v1/runs", "{".into()),
        ("POST", "/v1/runs", json!({"env": "unknown"}).to_string()),
        ("POST", "/v1/runs", json!({"env": "default", "tll": "1m"}).to_string()),
        ("POST", "/v1/runs", json!({"env": "default", "ttl": "soon"}).to_string()),
        ("POST", "/v1/runs", json!({"env": "default", "ttl": "0s"}).to_string()),
        ("POST", "/v1/runs", json!({"env": "default", "ttl": "99999999999y"}).to_string()),
        ("POST", "/v1/runs", json!({"env": "default", "client": "nobody"}).to_string()),
        ("POST", "/v1/runs/unknown/move", json!({"env": "default"}).to_string()),
        ("DELETE", "/v1/runs/unknown", "".into()),
        ("POST", "/v1/environments/unknown/suspend", "".into()),
        ("PUT", "/v1/runs", "".into()),
        ("GET", "/v2/runs", "".into()),
    ] {
        let reply = proxy.api(method, path, &body);
        assert!(
            (400..500).contains(&reply.status) && reply.json()["error"].is_string(),
            "{method} {path} {body}: {reply:?}"
        );
    }
    assert_eq!(proxy.api("GET", "/v1/runs", "").json(), json!({"runs": []}));
    proxy.control(&["run", "start", "--env", "defualt"]).exits(1).says("default");
}

#[test]
fn a_run_id_is_safe_as_a_file_name_and_is_used_once() {
    let proxy = setup(&policy(&website(), "")).args(&["--run", "process"]).start();
    let start = |id: &str| proxy.api("POST", "/v1/runs", json!({"env": "default", "id": id})).status;

    for id in [
        "",
        ".",
        "..",
        "../escape",
        "a/b",
        "a\0b",
        "a b",
        "a:b",
        "a@000001",
        "-rf",
        &"a".repeat(300),
        "process",
    ] {
        assert!((400..500).contains(&start(id)), "{id:?}");
    }
    assert_eq!(log::files(&proxy.log_dir()).len(), 1);

    let statuses = in_parallel(8, |_| start("once"));
    assert_eq!(statuses.iter().filter(|&&status| status == 201).count(), 1);
    proxy.control(&["run", "stop", "once"]).success();
    assert_eq!(start("once"), 409);
}

#[test]
fn a_runs_log_shows_its_own_environment_only() {
    let policy = "environments: {one: {clients: [], allow: [one.example.test]}, two: {clients: [], allow: [two.example.test]}}";
    let proxy = Proxy::start(policy);
    proxy.start_run(json!({"env": "one", "id": "job"}));

    proxy.reload(&policy.replace("[two.", "[second."));
    proxy.reload(&policy.replace("[one.", "[first."));
    proxy.control(&["run", "stop", "job"]).success();

    let text = run_log(&proxy, "job");
    assert!(
        text.contains("one.example.test") && !text.contains("two") && !text.contains("second.example"),
        "{text}"
    );
    let reloads = proxy.records(json!({"run": "job", "action": "reload"}));
    assert!(
        reloads.len() == 1 && reloads[0]["in_force"].to_string().contains("first.example.test"),
        "{reloads:?}"
    );
}

#[test]
fn a_missing_socket_is_named() {
    let folder = tempfile::tempdir().unwrap();
    outgate()
        .args(["run", "list", "--control"])
        .arg(folder.path().join("absent.sock"))
        .run()
        .exits(1)
        .says("absent.sock");
}
