//! `log prune` and `log.retain`.

use crate::folder::Site;
use crate::support::*;
use crate::writer::{Log, join};
use crate::{Desk, each};

/// A log of the year 2020.
fn old(run: &str, fields: Value) -> Log {
    let mut log = Log::start(
        run,
        "5f0c9a1e",
        None,
        crate::writer::merge(json!({"time": "2020-01-01T00:00:00Z"}), fields),
    );
    log.time = "2020-01-02T00:00:00Z".parse().unwrap();
    log
}

#[test]
fn only_what_is_old_and_over_is_removed() {
    let desk = Desk::new();
    let mut recent = old("recent", json!({}));
    recent.time = jiff::Timestamp::now();
    let shutdown = |run, expires| {
        old(run, json!({"expires": expires})).push("run_end", json!({"why": "shutdown"})).text()
    };
    desk.write("log/stopped.jsonl", old("stopped", json!({})).end().text())
        .write("log/killed.jsonl", old("killed", json!({"kind": "exec"})).text())
        .write("log/expired.jsonl", shutdown("expired", "2020-02-01T00:00:00Z"))
        .write("log/live.jsonl", shutdown("live", "2999-01-01T00:00:00Z"))
        .write("log/recent.jsonl", recent.end().text())
        .write("log/export.jsonl", old("other", json!({})).end().text())
        .write("log/state/runs/stopped.ended", "kept");

    let planned = desk.json("log prune log --older-than 90d --dry-run");
    assert!(desk.path("log/stopped.jsonl").exists());
    assert_eq!(desk.json("log prune log --older-than 90d")["runs"], planned["runs"]);
    assert_eq!(each(&planned["runs"], "run"), json!(["expired", "killed", "stopped"]));
    assert_eq!(log::files(&desk.path("log")).len(), 4);
    assert_eq!(desk.read("log/state/runs/stopped.ended"), "kept");
    desk.run("log verify log").success().says("pruning removed 3 runs: expired, killed, stopped");
    desk.run("log prune log --older-than 0s --dry-run")
        .success()
        .says("recent.jsonl")
        .never_says("live.jsonl");

    desk.run("log prune log --older-than 6M").exits(2).says("minutes or months");
    desk.run("log prune missing --older-than 90d").exits(2).says("missing");
    assert!(!desk.path("missing").exists());
}

#[test]
fn what_is_left_of_a_live_chain_verifies_and_says_from_where() {
    let mut site = Site::start("segment: 1KiB");
    for _ in 0..2 {
        site.request(6);
        site.proxy.stop();
        site.sh("gzip log/r@*2.jsonl 2> /dev/null || true");
        site.proxy.restart();
        site.request(6);
        site.command("log prune log --older-than 0s").success();
    }
    site.proxy.stop();
    site.command("log prune log --older-than 0s").success();
    assert_eq!(site.files("r").len(), 2, "{:?}", site.files("r"));
    site.proxy.restart();
    site.request(3);
    site.proxy.stop();

    site.verify("log").success();
    site.command("log export log --run r --out r.jsonl").success().says("were pruned");
    let verified = site.verify("r.jsonl --json").success().json();
    assert_eq!(verified["proof"], "signed_in_part");
    assert_has(&verified["chains"][1], json!({"kind": "run", "tokenless": true}));
    let first = &log::parse(&log::text(&site.proxy.path("r.jsonl")))[1];
    site.verify("r.jsonl")
        .says(&format!("begins at seq {}", first["seq"]))
        .never_says("whole from")
        .never_says("did not verify");
    site.command("log export r.jsonl --run r --format html --key signing.key.pub")
        .says("Verified in part")
        .says("SEC-41")
        .says("a test origin");

    // A segment that goes without a record is still missed.
    site.sh(&format!("rm log/{}", site.files("r@")[1]));
    site.verify("log --run r").exits(1).says("missing start");
}

#[test]
fn a_signed_log_is_not_pruned_without_its_key() {
    let mut site = Site::start("segment: 1KiB");
    site.request(6);
    site.proxy.stop();
    site.sh("mv signing.key moved.key");
    let before = site.files("");
    site.command("log prune log --older-than 0s").exits(2).says("--key");
    assert_eq!(site.files(""), before);
    site.command("log prune log --older-than 0s --key moved.key").success();
    site.verify("log").success().says("pruned");

    site.sh(r#"sed -i 's/,"sig":"[^"]*"//' log/r@*.pruned.jsonl"#);
    site.verify("log").exits(1).says("unsigned");
}

#[test]
fn pruning_does_not_hide_that_a_segment_was_edited() {
    let (desk, mut log) = (Desk::new(), old("r", json!({})));
    log.refuse("a.test:443").refuse("b.test:443").push("control", json!({"action": "segment", "number": 2}));
    desk.write("log/r@000001.jsonl", join(&log.lines[..3]).replace("a.test", "x.test"));
    desk.write("log/r.jsonl", join(&log.lines[3..]));
    desk.run("log prune log --older-than 90d").success();
    desk.run("log verify log --allow-open").success().says("did not verify when they were removed");
}

#[test]
fn replay_still_identifies_the_clients_of_a_pruned_process_by_address() {
    let (desk, mut log) = (Desk::new(), old("p", json!({"kind": "process"})));
    log.push("control", json!({"action": "segment", "number": 2})).open("github.com:443");
    log.time = jiff::Timestamp::now();
    desk.write("log/p@000001.jsonl", join(&log.lines[..1])).write("log/p.jsonl", join(&log.end().lines[1..]));
    desk.write("policy.yaml", "environments: {analysis: {clients: [192.0.2.0/24], allow: [github.com]}}");
    let before = desk.json("log replay log --config policy.yaml")["totals"].clone();
    assert_has(&before, json!({"decisions": 1, "unchanged": 0}));

    assert_eq!(each(&desk.json("log prune log --older-than 90d")["segments"], "run"), json!(["p"]));
    assert_eq!(desk.json("log replay log --config policy.yaml")["totals"], before);
}

#[test]
fn retain_prunes_while_the_proxy_runs() {
    let mut site = Site::start("segment: 1KiB, retain: 1s");
    site.proxy.start_run(json!({"env": "build", "id": "done", "client": "127.0.0.5"}));
    site.proxy.control(&["run", "stop", "done"]).success();
    site.request(6);
    wait_until("the pruning", || {
        site.files("done").is_empty() && !site.files("r@").contains(&"r@000001.jsonl".into())
    });
    site.proxy.stop();
    site.verify("log").success().says("were pruned");

    site.proxy.restart();
    site.request(1);
    Conn::open_from([127, 0, 0, 5].into(), site.proxy.address())
        .get("http://a.test/", "")
        .assert_refused(403, "RUN_ENDED");
    site.command("log show log --run r --json").success().says(r#""retain":"1s""#);
}
