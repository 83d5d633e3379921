//! `log suggest` and `log replay`.

use serde_json::json;

use crate::support::{assert_has, dedent};
use crate::writer::Log;
use crate::{Desk, each};

#[test]
fn suggest_gives_a_list_that_loads_and_would_have_served_the_run() {
    let mut log = Log::new("r");
    log.tunnel("github.com:443", 1, 1)
        .refuse("codeload.github.com:443")
        .refuse("a.test:8443")
        .refuse("a.test:80");
    log.decide("b.test:443", "REPORT_ONLY", json!({"would_deny": "HOST_NOT_ALLOWED", "address": "11.1.0.2"}));
    log.decide("[2a0e::1]:443", "IP_LITERAL_NOT_ALLOWED", json!({}));
    let desk = Desk::with(log.text());

    let suggested = desk.json("log suggest log.jsonl");
    let rules = [
        "[2a0e::1]:443",
        "a.test:80",
        "a.test:8443",
        "b.test:443",
        "codeload.github.com:443",
        "github.com:443",
    ];
    assert_eq!(each(&suggested["rules"], "rule"), json!(rules));
    assert_has(&suggested["rules"][5], json!({"new": false, "marks": ["upload"], "preset": "github"}));
    assert_has(&suggested["rules"][4], json!({"new": true, "marks": []}));
    assert_eq!(each(&suggested["presets"], "name"), json!(["github"]));
    assert_eq!(each(&desk.json("log suggest log.jsonl --new")["rules"], "rule"), json!(rules[..5]));

    desk.write(
        "allow.txt",
        desk.run("log suggest log.jsonl").success().says("--preset github").says("[upload]").stdout,
    );
    for rule in rules {
        desk.run(&format!("explain {rule} --allowlist allow.txt")).success();
    }
    for wider in ["a.test:443", "x.a.test:80", "api.github.com:443"] {
        desk.run(&format!("explain {wider} --allowlist allow.txt")).exits(1);
    }
}

#[test]
fn suggest_names_the_preset_that_a_host_belongs_to_and_not_one_that_borrows_it() {
    for (host, preset) in
        [("github.com", "github"), ("api.github.com", "github"), ("api.anthropic.com", "anthropic")]
    {
        let desk = Desk::with(Log::new("r").refuse(&format!("{host}:443")).text());
        assert_eq!(each(&desk.json("log suggest log.jsonl")["presets"], "name"), json!([preset]));
    }
}

#[test]
fn suggest_never_opens_the_inside_or_undoes_a_deliberate_choice() {
    let mut log = Log::new("r");
    log.decide("169.254.169.254:80", "ADDRESS_METADATA", json!({"address": "169.254.169.254"}));
    log.refuse("rebound.test:443").decide(
        "rebound.test:80",
        "ADDRESS_PRIVATE",
        json!({"address": "10.0.0.1"}),
    );
    log.decide("mirror.test:443", "ALLOWED_BY_EXCEPTION", json!({"address": "10.20.0.7"}));
    log.refuse("localhost:80").refuse("metadata.google.internal:80").refuse("127.0.0.1.dns.test:80");
    log.decide("10.0.0.2:443", "IP_LITERAL_NOT_ALLOWED", json!({})).decide(
        "denied.test:443",
        "HOST_DENIED",
        json!({}),
    );
    log.decide("front.test:443", "SNI_MISMATCH", json!({"offered": "behind.test"}));
    log.decide("api.test:443", "ALLOWED", json!({"inspected": true}))
        .refuse("a.test\n.evil.test:443")
        .refuse("*.test:443");
    let desk = Desk::with(log.refuse("fine.test:443").text());

    let ran = desk
        .run("log suggest log.jsonl")
        .success()
        .says("left out rebound.test:443: it leads to an inside address");
    assert_eq!(ran.stdout.lines().skip(1).collect::<Vec<_>>(), ["fine.test:443  # 1 request; new"]);
    assert_eq!(desk.json("log suggest log.jsonl")["left_out"].as_array().unwrap().len(), 13);
}

#[test]
fn replay_lists_what_would_change_and_what_the_log_cannot_settle() {
    let mut log = Log::new("r");
    for host in ["kept", "removed", "removed", "inspected"] {
        log.tunnel(&format!("{host}.test:443"), 1, 1);
    }
    log.decide("blocked.test:443", "ALLOWED", json!({"address": "11.9.0.1"}));
    log.decide("mirror.test:443", "ADDRESS_PRIVATE", json!({"address": "10.20.0.7"}));
    log.decide("kept.test:443", "ALLOWED", json!({"address": "11.1.0.1", "protocol": "raw"}));
    log.decide("kept.test:443", "SNI_MISMATCH", json!({})).decide("kept.test:443", "DNS_FAILED", json!({}));
    log.refuse("added.test:443").refuse("pinned.test:443").refuse("still.test:443");
    // The exception below has expired by then.
    log.wait(86_400).decide("mirror.test:443", "ADDRESS_PRIVATE", json!({"address": "10.20.0.7"}));
    let desk = Desk::with(log.text());
    let policy = "
        block: [11.9.0.0/16]
        dns: {hosts: {pinned.test: [11.1.0.9]}}
        tls: {ca: ca}
        environments:
          other: {clients: [10.1.0.0/16]}
          analysis:
            clients: []
            allow: [kept.test, added.test, pinned.test, blocked.test]
            inspect: [{host: inspected.test, requests: ['GET /']}]
            exceptions:
              - {host: mirror.test, addresses: [10.20.0.0/24], ports: [443], owner: o, reason: r, expires: 2026-12-25}
    ";
    desk.write("new.yaml", dedent(policy));

    let replay = desk.json("log replay log.jsonl --config new.yaml");
    assert_has(&replay["totals"], json!({"decisions": 13, "changed": 5, "unsettled": 3, "unchanged": 5}));
    assert_eq!(
        each(&replay["changed"], "host"),
        json!(["removed.test", "blocked.test", "mirror.test", "pinned.test"])
    );
    let reasons = json!(["HOST_NOT_ALLOWED", "ADDRESS_BLOCKED", "ALLOWED_BY_EXCEPTION", "ALLOWED"]);
    assert_eq!(each(&each(&replay["changed"], "now"), "reason"), reasons);
    assert_eq!(each(&replay["unsettled"], "host"), json!(["inspected.test", "kept.test", "added.test"]));

    let ran = desk.run("log replay log.jsonl --config new.yaml").success();
    ran.says("allow ALLOWED -> deny HOST_NOT_ALLOWED")
        .says("The log cannot settle")
        .says("no address for the guard");
    assert!(!desk.path("ca").exists());
}

#[test]
fn replay_finds_the_environment_as_the_proxy_would() {
    let mut process = Log::start("proxy", "00000001", None, json!({"kind": "process", "env": null}));
    let desk = Desk::with(Log::new("r").tunnel("a.test:443", 1, 1).text());
    desk.write("proxy.jsonl", process.tunnel("a.test:443", 1, 1).text());
    let policy =
        "environments: {near: {clients: [10.89.77.0/24]}, far: {clients: [10.1.0.0/16], allow: [a.test]}}";
    desk.write("new.yaml", policy).write("far.yaml", policy.replace("10.89.77", "10.2.0"));

    let replay = |arguments: &str| desk.json(&format!("log replay {arguments}"));
    assert_eq!(replay("proxy.jsonl --config new.yaml")["changed"][0]["now"]["reason"], "HOST_NOT_ALLOWED");
    assert_eq!(replay("proxy.jsonl --config far.yaml")["changed"][0]["now"]["reason"], "CLIENT_UNKNOWN");
    assert_eq!(replay("log.jsonl --config new.yaml")["totals"]["unsettled"], 1);
    assert_eq!(replay("log.jsonl --config new.yaml --env far")["totals"]["unchanged"], 1);
    assert_eq!(replay("log.jsonl --allow a.test")["totals"]["unchanged"], 1);
    desk.run("log replay log.jsonl --config new.yaml --env nope").exits(2).says("it has near, far");
    desk.run("log replay log.jsonl").exits(2).says("no policy was given");
}
