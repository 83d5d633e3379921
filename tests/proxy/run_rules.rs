//! The rules that one run has of its own.

use crate::fixtures::*;
use crate::grants::{Behind, TARGET, behind, connect, policy_behind, start, tunnel};

const CEILING: &str = "clients: [], allow: [base.example.test], ceiling: ['*.example.test']";

pub fn start_with(proxy: &Proxy, id: &str, mut rules: Value) -> StartedRun {
    rules["env"] = "default".into();
    rules["id"] = id.into();
    proxy.start_run(rules)
}

/// Gives the labels, each below `example.test`, that the run may reach.
fn reachable<'a>(proxy: &Proxy, run: &StartedRun, labels: &[&'a str]) -> Vec<&'a str> {
    let is_open = |label: &&str| connect(proxy, run, &format!("{label}.example.test:443")).status == 200;
    labels.iter().copied().filter(is_open).collect()
}

fn try_start(proxy: &Proxy, flags: &[&str]) -> Ran {
    proxy.control(&[&["run", "start", "--env", "default"], flags].concat())
}

#[test]
fn under_a_ceiling_each_run_adds_hosts_of_its_own() {
    let Behind { proxy, parent: _parent } = &behind(CEILING);
    let one = start_with(proxy, "one", json!({"allow": ["a.example.test"]}));
    let two = start_with(proxy, "two", json!({"allow": ["*.example.test"], "deny": ["a.example.test"]}));
    let alone = start_with(proxy, "alone", json!({"allow": ["b.example.test"], "only": true}));
    let labels = ["base", "a", "b"];
    assert_eq!(reachable(proxy, &one, &labels), ["base", "a"]);
    assert_eq!(reachable(proxy, &two, &labels), ["base", "b"]);
    assert_eq!(reachable(proxy, &alone, &labels), ["b"]);
    assert_eq!(reachable(proxy, &start(proxy, "plain"), &labels), ["base"]);
    proxy.record(json!({"run": "two", "reason": "HOST_DENIED", "rule": "run:deny:1"}));
    proxy.record(json!({"run": "one", "event": "run_start", "rules": {"allow": ["a.example.test"]}}));
}

#[test]
fn neither_a_rule_nor_a_grant_passes_the_ceiling() {
    let Behind { proxy, parent: _parent } = &behind(CEILING);
    start(proxy, "a");
    for rule in ["other.test", ".example.test", "^.*$", "a.example.test:22", "192.0.2.1"] {
        try_start(proxy, &["--allow", rule]).exits(1).says("not within the `ceiling`");
        let refusal = proxy.api("POST", "/v1/grants", json!({"run": "a", "rule": rule, "reason": "why"}));
        assert_eq!((refusal.status, &refusal.json()["code"]), (403, &json!("too_wide")), "{rule}");
    }
    try_start(proxy, &["--preset", "github"]).exits(1).says("github.com, of the preset github");
    let raw = json!({"run": "a", "rule": TARGET, "raw": true, "reason": "why"});
    proxy.api("POST", "/v1/grants", raw).assert_status(403);
    assert_eq!(proxy.api("GET", "/v1/runs", "").json()["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn without_a_ceiling_a_run_only_narrows() {
    let keys = "clients: [], allow: ['*.example.test'], limits: {upload: 1MiB, upload_per_host: {a.example.test: 1KiB}}";
    let Behind { proxy, parent: _parent } = &behind(keys);
    let run = start_with(proxy, "a", json!({"allow": ["a.example.test"], "limits": {"upload": "2KiB"}}));
    assert_eq!(reachable(proxy, &run, &["a", "b"]), ["a"]);
    assert_has(
        &proxy.api("GET", "/v1/runs/a", "").json()["budgets"][0],
        json!({"limit": "upload", "bytes": 2048}),
    );

    try_start(proxy, &["--allow", "other.test"]).exits(1).says("without a `ceiling` a run may only narrow");
    try_start(proxy, &["--preset", "github"]).exits(1).says("without a `ceiling`");
    try_start(proxy, &["--upload", "2MiB"]).exits(1).says("may only lower it");
    try_start(proxy, &["--upload-per-host", "a.example.test=2KiB"]).exits(1).says("may only lower it");
    try_start(proxy, &["--before", "2026-01-01"]).exits(2).says("would have no effect");
    try_start(proxy, &["--phase", "a b"]).exits(2).says("a phase's name");
    try_start(proxy, &["--deny", "https://a.test/x"]).exits(2).says("bad rule");
    proxy.api("POST", "/v1/runs", json!({"env": "default", "alow": ["a.test"]})).assert_status(400);
}

#[test]
fn a_runs_own_budget_cuts_its_stream() {
    let Behind { proxy, parent: _parent } = &behind(CEILING);
    let run = start_with(proxy, "a", json!({"allow": [NO], "limits": {"upload_per_host": {NO: "2KiB"}}}));
    tunnel(proxy, &run).send([0; 4096]).rest();
    proxy.record(json!({"run": "a", "event": "close", "limit": "upload_per_host"}));
}

#[test]
fn a_move_replaces_the_rules_ends_the_grants_and_cuts_what_no_longer_holds() {
    let Behind { proxy, parent: _parent } = &behind(CEILING);
    let run = start_with(proxy, "a", json!({"phase": "setup", "allow": [NO]}));
    let grant = proxy
        .api("POST", "/v1/grants", json!({"run": "a", "rule": "g.example.test", "reason": "why"}))
        .json();
    let mut open = tunnel(proxy, &run);
    assert_eq!(reachable(proxy, &run, &["g", "model"]), ["g"]);

    proxy.control(&["run", "move", "a", "--phase", "agent", "--allow", "other.test"]).exits(1);
    open.assert_echoes("a move that is refused changes nothing");
    proxy
        .control(&["run", "move", "a", "--phase", "agent", "--allow", "model.example.test"])
        .says("default, phase agent");
    open.assert_closed();
    assert_eq!(reachable(proxy, &run, &["no", "g", "model"]), ["model"]);

    proxy.record(json!({"run": "a", "host": NO, "verdict": "allow", "phase": "setup"}));
    proxy.record(json!({"run": "a", "host": NO, "verdict": "deny", "phase": "agent"}));
    proxy.record(json!({"run": "a", "action": "move", "rules": {"phase": "agent"}}));
    proxy.record(json!({"run": "a", "action": "grant_revoke", "grant": grant["id"]}));
    proxy.control(&["run", "stop", "a"]).success();
    proxy
        .read_log(&["export", "--run", "a", "--format", "html"])
        .says("phase: agent, allow: model.example.test");
}

#[test]
fn the_rules_outlive_a_crash_and_yield_to_a_lower_ceiling() {
    let Behind { mut proxy, parent } = behind(CEILING);
    let run =
        start_with(&proxy, "a", json!({"allow": [NO, "b.example.test"], "deny": ["base.example.test"]}));
    proxy.kill();
    proxy.restart();
    assert_eq!(reachable(&proxy, &run, &["base", "no", "b"]), ["no", "b"]);

    let mut open = tunnel(&proxy, &run);
    proxy.reload(&policy_behind(
        &parent,
        "clients: [], allow: [base.example.test], ceiling: [b.example.test]",
    ));
    open.assert_closed();
    assert_eq!(reachable(&proxy, &run, &["base", "no", "b"]), ["b"]);
}

#[test]
fn explain_and_replay_know_a_runs_rules() {
    let Behind { proxy, parent } = &behind(CEILING);
    let run = start_with(proxy, "a", json!({"phase": "setup", "allow": [NO]}));
    tunnel(proxy, &run);
    let policy = |keys| write(proxy.path("other.yaml"), policy_behind(parent, keys));
    policy(CEILING);
    let explained = proxy.control(&["explain", NO, "--run", "a", "--config", "other.yaml", "--json"]);
    assert_has(&explained.success().json(), json!({"rule": "run:allow:1", "phase": "setup", "pattern": NO}));

    proxy.control(&["run", "stop", "a"]).success();
    let changed = || {
        proxy.read_log(&["replay", "--run", "a", "--config", "other.yaml", "--json"]).json()["totals"]["changed"].clone()
    };
    assert_eq!(changed(), 0);
    policy("clients: [], allow: []");
    assert_eq!(changed(), 1);
}

#[test]
fn a_host_that_only_a_grant_reopens_closes_with_that_grant() {
    let Behind { proxy, parent: _parent } = &behind("clients: [], allow: ['*.example.test']");
    let run = start_with(proxy, "a", json!({"only": true}));
    connect(proxy, &run, TARGET).assert_refused(403, "HOST_NOT_ALLOWED");
    proxy.record(json!({"run": "a", "reason": "HOST_NOT_ALLOWED", "rule": "run:only"}));
    let grant = json!({"run": "a", "rule": TARGET, "ttl": "2s", "reason": "why"});
    proxy.api("POST", "/v1/grants", grant).assert_status(201);
    tunnel(proxy, &run).assert_closed();
    proxy.record(json!({"run": "a", "reason": "ALLOWED_BY_GRANT"}));
}
