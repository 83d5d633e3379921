//! Requests that wait for an operator's answer.

use std::fs;

use crate::fixtures::*;
use crate::grants::{Behind, TARGET, behind, connect, policy_behind, start, tunnel};

const ASKING: &str = "clients: [], mode: ask";

fn send(proxy: &Proxy, run: &StartedRun, target: &str) -> Conn {
    let mut client = proxy.client();
    client.send(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", run.authorization()));
    client
}

fn questions(proxy: &Proxy) -> Vec<Value> {
    proxy.api("GET", "/v1/questions", "").json()["requests"].as_array().unwrap().clone()
}

/// The id of the one question, once this many requests wait for it.
#[track_caller]
fn question(proxy: &Proxy, waiting: usize) -> String {
    wait_for("the question", || match &questions(proxy)[..] {
        [only] if only["waiting"] == waiting => only["id"].as_str().map(String::from),
        _ => None,
    })
}

fn answer(proxy: &Proxy, id: &str, verb: &str) -> u16 {
    proxy.api("POST", &format!("/v1/questions/{id}/{verb}"), "").status
}

#[test]
fn requests_for_one_host_share_a_question_and_a_yes_releases_them_all() {
    let Behind { proxy, parent } = &behind(ASKING);
    let run = start(proxy, "a");
    let mut clients = [(); 3].map(|()| send(proxy, &run, TARGET));
    let id = question(proxy, 3);
    let listed = proxy.control(&["ask", "list", "--json"]).success().json();
    assert_has(&listed["requests"][0], json!({"id": id, "run": "a", "host": NO, "port": 443, "waiting": 3}));
    assert!(parent.connections().is_empty() && proxy.dns.names().is_empty());

    write(proxy.path("allow.txt"), "old.test");
    proxy.control(&["ask", "allow", &id, "--save", "policy.yaml"]).exits(2).says("name a list file");
    proxy.control(&["ask", "allow", &id, "--save", "allow.txt"]).success();
    for client in &mut clients {
        client.connect_reply().assert_status(200);
        client.assert_echoes(Hello::new(NO).bytes());
    }
    tunnel(proxy, &run);
    assert_eq!(reasons(proxy), ["ALLOWED_BY_GRANT"; 4]);
    assert!(questions(proxy).is_empty());
    assert!(
        fs::read_to_string(proxy.path("allow.txt")).unwrap().starts_with("old.test\nno.example.test:443 ")
    );
    assert_eq!(answer(proxy, &id, "allow"), 404);
}

#[test]
fn a_no_is_remembered_for_the_run_and_for_no_other() {
    let Behind { mut proxy, parent } = behind(ASKING);
    let (run, other) = (start(&proxy, "a"), start(&proxy, "b"));
    let mut client = send(&proxy, &run, TARGET);
    proxy.control(&["ask", "deny", &question(&proxy, 1)]).success();
    client.connect_reply().assert_refused(403, "APPROVAL_DENIED");
    proxy.record(json!({"run": "a", "action": "ask_deny", "host": NO, "port": 443}));
    proxy.kill();
    proxy.restart();
    connect(&proxy, &run, TARGET).assert_refused(403, "APPROVAL_DENIED");
    assert!(parent.connections().is_empty());

    let mut client = send(&proxy, &other, TARGET);
    assert_eq!(answer(&proxy, &question(&proxy, 1), "allow"), 200);
    client.connect_reply().assert_status(200);
}

#[test]
fn a_single_yes_serves_those_that_wait_or_else_the_next() {
    let Behind { proxy, parent } = &behind(ASKING);
    let run = start(proxy, "a");
    let mut first = send(proxy, &run, TARGET);
    proxy.control(&["ask", "allow", &question(proxy, 1), "--once"]).success();
    first.connect_reply().assert_status(200);
    first.assert_echoes(Hello::new(NO).bytes());

    let gives_up = send(proxy, &run, TARGET);
    let id = question(proxy, 1);
    drop(gives_up);
    assert_eq!(question(proxy, 0), id);
    proxy.control(&["ask", "allow", &id, "--once"]).success();
    tunnel(proxy, &run);

    let _asks_again = send(proxy, &run, TARGET);
    question(proxy, 1);
    proxy.reload(&policy_behind(parent, &format!("{ASKING}, deny: [other.test]")));
    first.assert_echoes("it outlasts a reload");
}

#[test]
fn a_single_yes_covers_the_plain_requests_inside_its_tunnel() {
    let Behind { proxy, .. } = &behind(ASKING);
    let mut client = send(proxy, &start(proxy, "a"), "no.example.test:80");
    proxy.control(&["ask", "allow", &question(proxy, 1), "--once"]).success();
    client.connect_reply().assert_status(200);
    client.exchange("GET /a HTTP/1.1\r\nHost: no.example.test\r\n\r\n").assert_status(200);
}

#[test]
fn silence_is_a_timeout() {
    let Behind { proxy, parent } = &behind(&format!("{ASKING}, ask: {{timeout: 200ms}}"));
    let run = start(proxy, "a");
    proxy
        .client()
        .get("http://no.example.test/", &run.authorization())
        .assert_refused(403, "APPROVAL_TIMEOUT");
    assert!(questions(proxy).is_empty() && parent.connections().is_empty());
}

#[test]
fn only_what_lacks_a_rule_is_asked_and_a_yes_still_meets_the_guard() {
    let origin = website();
    let keys = format!("{ASKING}, deny: [denied.example.test], background: [quiet.example.test]");
    let proxy = serve(&origin, &keys);
    let run = start(&proxy, "a");
    connect(&proxy, &run, "denied.example.test:443").assert_refused(403, "HOST_DENIED");
    connect(&proxy, &run, "quiet.example.test:443").assert_refused(403, "BACKGROUND_CALL");
    connect(&proxy, &run, &origin.authority("127.0.0.1")).assert_refused(403, "ADDRESS_LOOPBACK");

    let mut client = send(&proxy, &run, &origin.authority(NO));
    let id = question(&proxy, 1);
    assert!(proxy.dns.names().is_empty());
    assert_eq!(answer(&proxy, &id, "allow"), 200);
    client.connect_reply().assert_refused(403, "ADDRESS_LOOPBACK");
    assert!(origin.connections().is_empty());
}

#[test]
fn a_flood_of_questions_is_bounded_for_its_run_alone() {
    let Behind { proxy, .. } = &behind(ASKING);
    let (run, other) = (start(proxy, "a"), start(proxy, "b"));
    let _waiting: Vec<_> = (0..16).map(|n| send(proxy, &run, &format!("h{n}.example.test:443"))).collect();
    wait_until("every question", || questions(proxy).len() == 16);
    connect(proxy, &run, TARGET).assert_refused(429, "RESOURCE_LIMIT_EXCEEDED");
    proxy.record(json!({"run": "a", "limit": "questions"}));
    let _other = send(proxy, &other, TARGET);
    wait_until("the other run's question", || questions(proxy).len() == 17);
}

#[test]
fn a_question_has_hints_and_runs_the_notifier_once() {
    let folder = tempfile::tempdir().unwrap();
    let said = folder.path().join("said");
    let notify = format!("[sh, -c, 'echo \"$1|$OUTGATE_ID\" >> \"$0\"', '{}', '{{host}}']", said.display());
    let Behind { proxy, .. } = &behind(&format!("{ASKING}, allow: [gitlab.com], ask: {{notify: {notify}}}"));
    let run = start(proxy, "a");
    let _waiting = ["github.com:443", "github.com:443", "g1tlab.com:443", "-rf.test:443"]
        .map(|target| send(proxy, &run, target));
    let lines = wait_for("the messages", || Some(log::text(&said)).filter(|text| text.lines().count() >= 3));

    let open = questions(proxy);
    let of = |host: &str| open.iter().find(|question| question["host"] == host).unwrap();
    assert!(of("github.com")["presets"].as_array().unwrap().contains(&json!("github")));
    assert!(of("github.com")["uploads"].is_string());
    assert_has(of("g1tlab.com"), json!({"looks_like": "gitlab.com", "presets": [], "uploads": null}));
    assert_eq!(lines.lines().count(), 3);
    assert!(lines.contains(&format!(" -rf.test|{}", of("-rf.test")["id"].as_str().unwrap())), "{lines}");
}

#[test]
fn a_client_without_a_run_is_asked_about_under_the_proxys_own() {
    only_with_a_log_folder();
    let Behind { proxy, .. } = &behind("mode: ask");
    let mut client = proxy.client();
    client.send(format!("CONNECT {TARGET} HTTP/1.1\r\nHost: {TARGET}\r\n\r\n"));
    assert_eq!(answer(proxy, &question(proxy, 1), "allow"), 200);
    client.connect_reply().assert_status(200);
}

#[test]
fn a_reload_settles_what_it_allows_denies_or_no_longer_asks() {
    let Behind { proxy, parent } = &behind(ASKING);
    let run = start(proxy, "a");
    for (keys, status) in [
        (format!("{ASKING}, allow: [{NO}]"), "Connection established"),
        (format!("{ASKING}, deny: [{NO}]"), "HOST_DENIED"),
        ("clients: []".into(), "HOST_NOT_ALLOWED"),
    ] {
        proxy.reload(&policy_behind(parent, ASKING));
        let mut client = send(proxy, &run, TARGET);
        let id = question(proxy, 1);
        proxy.reload(&policy_behind(parent, &keys));
        assert_eq!((client.connect_reply().phrase.as_str(), answer(proxy, &id, "allow")), (status, 404));
    }
}

/// Answers yes while `rival` runs, and gives the yes's status and the client's connection.
fn race(proxy: &Proxy, run: &StartedRun, rival: impl Fn() + Sync) -> (u16, Conn) {
    let client = send(proxy, run, TARGET);
    let id = question(proxy, 1);
    let statuses = in_parallel(2, |turn| match turn {
        0 => answer(proxy, &id, "allow"),
        _ => (rival(), 0).1,
    });
    (statuses[0], client)
}

#[test]
fn a_yes_that_races_with_a_stop_or_a_deny_rule_never_outlasts_it() {
    let Behind { proxy, parent } = &behind(ASKING);
    for round in 0..10 {
        let (id, denies) = (format!("r{round}"), round % 2 == 1);
        proxy.reload(&policy_behind(parent, ASKING));
        let run = start(proxy, &id);
        let (status, mut client) = race(proxy, &run, || match denies {
            true => drop(proxy.reload(&policy_behind(parent, &format!("{ASKING}, deny: [{NO}]")))),
            false => drop(proxy.api("DELETE", &format!("/v1/runs/{id}"), "").assert_status(200).status),
        });
        assert!(matches!(status, 200 | 404), "{status}");
        let reply = client.connect_reply();
        if reply.status == 200 {
            assert_eq!(status, 200);
            client.assert_closed();
        }
        connect(proxy, &run, TARGET).assert_refused(403, if denies { "HOST_DENIED" } else { "RUN_ENDED" });
        proxy.api("DELETE", &format!("/v1/runs/{id}"), "");
        assert_eq!(proxy.records(json!({"run": id, "action": "grant"})).len(), usize::from(status == 200));
        proxy.read_log(&["verify", "--run", &id, "--key", "signing.key.pub"]).success();
    }
}

#[test]
fn a_yes_that_races_with_the_timeout_either_holds_or_is_refused() {
    let Behind { proxy, .. } = &behind(&format!("{ASKING}, ask: {{timeout: 100ms}}"));
    for round in 0..12 {
        let run = start(proxy, &format!("r{round}"));
        let mut client = send(proxy, &run, TARGET);
        std::thread::sleep(std::time::Duration::from_millis(88 + 2 * round));
        let said_yes = questions(proxy)
            .first()
            .is_some_and(|open| answer(proxy, open["id"].as_str().unwrap(), "allow") == 200);
        let reply = client.connect_reply();
        assert!(reply.phrase == "APPROVAL_TIMEOUT" || (said_yes && reply.status == 200), "{reply:?}");
        assert_eq!(connect(proxy, &run, TARGET).status, if said_yes { 200 } else { 403 });
    }
}

#[test]
fn a_no_stands_while_the_run_has_no_room_for_another_question() {
    let Behind { proxy, .. } = &behind(ASKING);
    let run = start(proxy, "a");
    let mut client = send(proxy, &run, TARGET);
    proxy.control(&["ask", "deny", &question(proxy, 1)]).success();
    client.connect_reply().assert_refused(403, "APPROVAL_DENIED");
    let waiting: Vec<_> =
        (0..16).map(|number| send(proxy, &run, &format!("host{number}.example.test:443"))).collect();
    wait_until("every question", || questions(proxy).len() == waiting.len());
    connect(proxy, &run, "more.example.test:443").assert_status(429);
    connect(proxy, &run, TARGET).assert_refused(403, "APPROVAL_DENIED");
}

#[test]
fn questions_that_have_timed_out_leave_room_for_more_though_nobody_lists_them() {
    let Behind { proxy, .. } = &behind("clients: [], mode: ask, ask: {timeout: 1s}");
    let run = start(proxy, "a");
    for round in 0..2 {
        let waiting: Vec<_> = (0..16)
            .map(|number| send(proxy, &run, &format!("host{round}-{number}.example.test:443")))
            .collect();
        for mut client in waiting {
            client.connect_reply().assert_refused(403, "APPROVAL_TIMEOUT");
        }
    }
}

#[test]
fn nobody_is_asked_about_a_run_whose_budget_is_spent() {
    let origin = sink();
    let policy = policy(&origin, "clients: [], mode: ask, ask: {timeout: 10m}, limits: {upload: 4KiB}");
    let proxy = setup(&policy).start();
    let run = proxy.start_run(json!({"env": "default"}));
    upload(&proxy, &origin, OK, &run.authorization(), 10_000);
    proxy.record(json!({"event": "close", "limit": "upload"}));
    assert_ne!(connect(&proxy, &run, TARGET).status, 200);
    assert!(questions(&proxy).is_empty());
}

#[test]
fn a_single_yes_can_be_revoked_before_and_after_its_use() {
    let Behind { proxy, parent: _parent } = &behind(ASKING);
    let run = start(proxy, "a");
    let say_once = |id: String| {
        let answered = proxy.api("POST", &format!("/v1/questions/{id}/allow"), json!({"once": true})).json();
        answered["grant"]["id"].as_str().unwrap().to_owned()
    };
    let gone = send(proxy, &run, TARGET);
    question(proxy, 1);
    drop(gone);
    let kept = say_once(question(proxy, 0));
    proxy.control(&["grant", "list"]).says(&kept);
    proxy.control(&["grant", "revoke", &kept]).success();

    let mut client = send(proxy, &run, TARGET);
    let used = say_once(question(proxy, 1));
    client.connect_reply().assert_status(200);
    client.assert_echoes(Hello::new(NO).bytes());
    proxy.control(&["grant", "revoke", &used]).success();
    client.assert_closed();
}

#[test]
fn a_yes_to_one_client_without_a_token_opens_nothing_for_another() {
    let Behind { proxy, parent: _parent } = &behind("mode: ask");
    if proxy.store().is_some() {
        // A fleet asks no question for such a client.
        proxy.connect(TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
        return;
    }
    let ask_from = |address: &str| {
        let mut client = Conn::open_from(address.parse().unwrap(), proxy.address());
        client.send(format!("CONNECT {TARGET} HTTP/1.1\r\nHost: {TARGET}\r\n\r\n"));
        client
    };
    let mut first = ask_from("127.0.0.2");
    assert_eq!(answer(proxy, &question(proxy, 1), "allow"), 200);
    first.connect_reply().assert_status(200);
    ask_from("127.0.0.2").connect_reply().assert_status(200);

    let mut second = ask_from("127.0.0.3");
    let id = question(proxy, 1);
    assert_eq!(questions(proxy)[0]["client"], "127.0.0.3");
    assert_eq!(answer(proxy, &id, "deny"), 200);
    second.connect_reply().assert_refused(403, "APPROVAL_DENIED");
}
