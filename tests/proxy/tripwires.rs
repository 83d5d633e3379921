//! The refusals that end a run.

use std::fs;

use crate::fixtures::*;
use crate::grants::{Behind, TARGET, behind, connect, start, tunnel};
use crate::run_rules::start_with;

const ALLOWING: &str =
    "clients: [], allow: ['*.example.test'], deny: [a.test, b.test], background: [stats.test]";
const ANSWERS: &str = "answers.example.test:443";

fn stopping_on(tripwires: &str) -> Behind {
    behind(&format!("{ALLOWING}, stop_on: {{{tripwires}}}"))
}

#[track_caller]
fn assert_ended(proxy: &Proxy, run: &StartedRun, id: &str, tripwire: Value) {
    connect(proxy, run, TARGET).assert_refused(403, "RUN_ENDED");
    proxy.record(json!({"run": id, "event": "run_end", "why": "tripwire", "tripwire": tripwire}));
}

#[test]
fn a_named_host_is_refused_and_ends_its_run_alone_for_good() {
    let Behind { mut proxy, parent: _parent } = stopping_on("hosts: [answers.example.test]");
    let run = start(&proxy, "a");
    let other = start(&proxy, "b");
    let mut open = tunnel(&proxy, &run);
    let mut others = tunnel(&proxy, &other);

    connect(&proxy, &run, ANSWERS).assert_refused(403, "HOST_DENIED");
    assert_ended(
        &proxy,
        &run,
        "a",
        json!({"key": "hosts", "value": "answers.example.test", "reason": "HOST_DENIED"}),
    );
    open.assert_closed();
    others.assert_echoes("still here");
    assert_eq!(proxy.metric("outgate_tripwires_total", &["hosts"]), 1.0);
    let summary = wait_for("the run's end", || {
        Some(proxy.api("GET", "/v1/runs/a/summary", "").json())
            .filter(|summary| summary["ended"] == "tripwire")
    });
    assert_has(&summary["tripwires"][0], json!({"key": "hosts", "host": "answers.example.test"}));
    proxy.read_log(&["verify", "--run", "a"]).success();

    proxy.kill();
    proxy.restart();
    connect(&proxy, &run, TARGET).assert_refused(403, "RUN_ENDED");
}

#[test]
fn a_rule_trips_and_its_neighbour_on_the_line_does_not() {
    let Behind { proxy, parent: _parent } = &stopping_on("rules: [b.test]");
    let run = start(proxy, "a");
    connect(proxy, &run, "a.test:443").assert_refused(403, "HOST_DENIED");
    tunnel(proxy, &run);
    connect(proxy, &run, "b.test:443").assert_refused(403, "HOST_DENIED");
    assert_ended(proxy, &run, "a", json!({"key": "rules", "value": "b.test"}));
}

#[test]
fn a_look_for_metadata_and_a_background_call_trip_only_what_names_them() {
    let Behind { proxy, parent: _parent } = &behind(ALLOWING);
    let innocent = ["metadata.google.internal:80", "stats.test:443"];
    let wary = start_with(proxy, "wary", json!({"stop_on": {"refusals": 2, "reasons": ["SNI_MISMATCH"]}}));
    let strict = start_with(proxy, "strict", json!({"stop_on": {"reasons": ["HOST_NOT_ALLOWED"]}}));
    for run in [&wary, &strict] {
        for target in innocent.repeat(2) {
            connect(proxy, run, target).assert_status(403);
        }
        tunnel(proxy, run);
        connect(proxy, run, "other.test:443").assert_refused(403, "HOST_NOT_ALLOWED");
    }
    assert_ended(proxy, &strict, "strict", json!({"key": "reasons"}));
    tunnel(proxy, &wary);
    connect(proxy, &wary, "a.test:443").assert_refused(403, "HOST_DENIED");
    assert_ended(proxy, &wary, "wary", json!({"key": "refusals", "value": "2"}));

    for (target, (id, reason)) in
        innocent.iter().zip([("cloud", "ADDRESS_METADATA"), ("calls", "BACKGROUND_CALL")])
    {
        let run = start_with(proxy, id, json!({"stop_on": {"reasons": [reason]}}));
        connect(proxy, &run, target).assert_status(403);
        assert_ended(proxy, &run, id, json!({"value": reason}));
    }
}

#[test]
fn a_move_keeps_the_runs_tripwires_unless_it_names_others() {
    let Behind { proxy, parent: _parent } = &behind(ALLOWING);
    let [kept, disarmed] =
        ["kept", "disarmed"].map(|id| start_with(proxy, id, json!({"stop_on": {"hosts": [ANSWERS]}})));
    proxy.control(&["run", "move", "kept", "--phase", "agent"]).success();
    proxy.control(&["run", "move", "disarmed", "--stop-on", "none"]).success();
    connect(proxy, &disarmed, ANSWERS).assert_status(200);
    connect(proxy, &kept, ANSWERS).assert_status(403);
    assert_ended(proxy, &kept, "kept", json!({"key": "hosts"}));
}

#[test]
fn the_notify_command_tells_people() {
    let folder = tempfile::tempdir().unwrap();
    let note = folder.path().join("note");
    let command = format!("notify: [sh, -c, 'echo \"$OUTGATE_MESSAGE\" > $0', '{}']", note.display());
    let Behind { proxy, parent: _parent } = &stopping_on(&format!("refusals: 1, {command}"));
    connect(proxy, &start(proxy, "a"), "a.test:443").assert_status(403);
    let message =
        wait_for("the message", || fs::read_to_string(&note).ok().filter(|text| text.ends_with('\n')));
    assert_eq!(
        message,
        "The run a was ended by the tripwire stop_on.refusals 1, by HOST_DENIED for a.test.\n"
    );
}

#[test]
fn a_tripwire_that_could_never_trip_is_refused() {
    for (tripwires, problem) in [
        ("rules: [c.test]", "is no rule under `deny`"),
        ("reasons: [DNS_FAILED]", "not the code of a refusal"),
    ] {
        let policy = format!("environments: {{default: {{{ALLOWING}, stop_on: {{{tripwires}}}}}}}");
        Proxy::with(&policy).run().exits(2).says(problem);
    }
    let Behind { proxy, parent: _parent } = &behind(ALLOWING);
    proxy
        .control(&["run", "start", "--env", "default", "--stop-on", "rule=c.test"])
        .exits(2)
        .says("is no rule");
    let with_command = json!({"env": "default", "stop_on": {"refusals": 1, "notify": ["true"]}});
    proxy.api("POST", "/v1/runs", with_command).assert_status(400);
}

#[test]
fn a_rule_trips_behind_a_wider_one() {
    let Behind { proxy, parent: _parent } = &behind("clients: [], deny: ['*.evil.test']");
    let run = start_with(proxy, "a", json!({"deny": ["a.evil.test"], "stop_on": {"rules": ["a.evil.test"]}}));
    connect(proxy, &run, "a.evil.test:443").assert_refused(403, "HOST_DENIED");
    assert_ended(proxy, &run, "a", json!({"key": "rules", "value": "a.evil.test"}));
}
