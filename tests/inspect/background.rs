//! Calls whose refusal a policy expects.

use crate::fixture::*;
use crate::support::*;

const KEYS: &str = "requests: ['GET /ok']\nbackground: ['POST /telemetry', 'GET /ok']";

fn start() -> Inspected {
    let ca = Ca::generate();
    let origin = answering(crate::versions::origin(crate::versions::under_test().1, &ca, &[HOST]));
    let hosts = "    background: [news.test, denied.test]\n    deny: [denied.test]\n";
    let policy = format!("log: {{dir: log}}\n{}{hosts}", policy(KEYS, &origin));
    Inspected { proxy: setup(&policy, &origin, &ca).start(), origin }
}

#[test]
fn a_background_call_is_refused_and_changes_no_other_verdict() {
    let host = start();
    host.ask("POST /telemetry", "").assert_refused(403, "BACKGROUND_CALL");
    host.ask("POST /telemetry", "X-HTTP-Method: PUT\r\n").assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.ask("POST /other", "").assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.ask("GET /ok", "").assert_status(200);
    assert_eq!(host.seen(), ["GET /ok"]);

    for (target, reason) in [
        ("news.test:443", "BACKGROUND_CALL"),
        ("news.test:22", "HOST_NOT_ALLOWED"),
        ("denied.test:443", "HOST_DENIED"),
    ] {
        host.proxy.client().connect(target, "").assert_refused(403, reason);
    }
}

#[test]
fn every_report_lists_background_calls_apart() {
    let host = start();
    host.ask("POST /telemetry", "").assert_status(403);
    host.proxy.client().connect("news.test:443", "").assert_status(403);
    let folder = host.proxy.path("log");
    let pattern = json!({"verdict": "deny", "reason": "BACKGROUND_CALL"});
    wait_until("both records", || log::records(&folder, &pattern).len() == 2);
    let first = log::records(&folder, &pattern).remove(0);
    let read = |words: &[&str]| outgate().arg("log").args(words).arg(&folder).run().success();

    read(&["summary"]).says("Background calls").says("1x CONNECT news.test:443").never_says("Refused");
    read(&["summary", "--format", "markdown"]).says("### Background calls").never_says("Refused");
    read(&["refusals"]).says("Nothing was refused, apart from background calls").says("news.test");
    read(&["export", "--format", "html", "--run", first["run"].as_str().unwrap()])
        .says("apart from background calls")
        .says("<code>news.test:443");
    let found = read(&["refusals", "--json"]).json();
    log::assert_has(&found, json!({"refusals": [], "totals": {"denied": 0}}));
    assert_eq!(found["background"].as_array().unwrap().len(), 2);
}
