//! The readers on what the real proxy writes, today and in version 1 of the format.

use std::path::Path;

use serde_json::json;

use crate::support::{Origin, Proxy, Response, Run, assert_has, exception, outgate};
use crate::{Desk, each};

const HOST: &str = "ok.example.test";

fn proxy(origin: &Origin, log: &str) -> Proxy {
    let policy = format!(
        "log: {log}\nenvironments: {{build: {{clients: [], exceptions: [{}]}}}}",
        exception(HOST, origin)
    );
    Proxy::with(&policy).resolve(HOST, origin).signed().start()
}

#[test]
fn a_real_run_rolls_into_segments_exports_and_verifies_alone() {
    let origin = Origin::http(|_| Response::ok("hello"));
    let mut proxy = proxy(&origin, "{dir: log, segment: 64KiB}");
    let [mine, other] = ["mine", "other"].map(|id| proxy.start_run(json!({"env": "build", "id": id})));
    for _ in 0..200 {
        proxy.client().get(&origin.url(HOST, "/"), &mine.authorization()).assert_status(200);
    }
    proxy.client().connect("no.example.test:443", &other.authorization()).assert_status(403);
    proxy.stop();
    assert!(proxy.path("log/mine@000001.jsonl").exists());

    let verified =
        proxy.command(&["log", "verify", "log", "--key", "signing.key.pub", "--json"]).success().json();
    assert_has(&verified, json!({"proof": "signed", "skipped": {"other": 0, "files": []}}));
    proxy.command(&["log", "export", "log", "--run", "mine", "--out", "mine.jsonl"]).success();
    proxy.command(&["log", "verify", "mine.jsonl", "--key", "signing.key.pub"]).success().says("in 1 chain");

    let summary = proxy.command(&["log", "summary", "mine.jsonl", "--json"]).success().json();
    assert_has(
        &summary["totals"],
        proxy.record(json!({"event": "run_end", "run": "mine"}))["totals"].clone(),
    );
    assert_has(&summary["totals"], json!({"allowed": 200, "denied": 0, "bytes_up": origin.received().len()}));

    let replay =
        proxy.command(&["log", "replay", "log", "--config", "policy.yaml", "--json"]).success().json();
    assert_has(&replay["totals"], json!({"decisions": 201, "unchanged": 201}));
    proxy
        .command(&["log", "suggest", "log", "--run", "other"])
        .success()
        .says("no.example.test:443  # 1 request; new");
    proxy
        .command(&["log", "export", "log", "--run", "mine", "--format", "html"])
        .success()
        .says("<td>a test origin</td>");
}

#[test]
fn what_a_kill_leaves_passes_as_open_and_is_whole_after_the_next_start() {
    let origin = Origin::http(|_| Response::ok("hello"));
    let mut proxy = proxy(&origin, "{dir: log}");
    let run = proxy.start_run(json!({"env": "build", "id": "r"}));
    let request = |proxy: &Proxy| {
        drop(proxy.client().get(&origin.url(HOST, "/"), &run.authorization()).assert_status(200).text())
    };
    let verify = |proxy: &Proxy, more: &[&str]| {
        proxy.command(&[&["log", "verify", "log", "--key", "signing.key.pub"], more].concat())
    };
    request(&proxy);
    proxy.kill();
    verify(&proxy, &[]).exits(1).says("missing end");
    verify(&proxy, &["--allow-open"]).success().says("the log is open");

    for _ in 0..2 {
        proxy.restart();
        request(&proxy);
        proxy.stop();
    }
    verify(&proxy, &[]).success().says("went through a crash").never_says("not linked");
    verify(&proxy, &["--run", "r"]).success().says("in 2 chains");
    proxy.command(&["log", "summary", "log", "--run", "r"]).success().says("3x GET");
}

#[test]
fn standard_output_mixed_with_diagnostics_verifies() {
    let mut proxy = proxy(&Origin::echo(), "{stdout: true}");
    proxy.connect("no.example.test:443").assert_status(407);
    proxy.stop();
    let desk = Desk::with(proxy.stderr() + &proxy.log_text());
    desk.write("k.pub", std::fs::read(proxy.path("signing.key.pub")).unwrap());
    desk.run("log verify log.jsonl --key k.pub").success().says("with no record").says("could be missing");
}

/// The sample was written by the first release, and must never be regenerated.
#[test]
fn a_log_and_keys_of_version_1_still_open() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/evidence/samples/v1");
    let run = |arguments: &str| outgate().current_dir(&samples).args(arguments.split(' ')).run().success();

    let verified = run("log verify log --key sample.key.pub --json").json();
    assert_eq!(verified["proof"], "signed");
    let summary = run("log summary log --run audit-7 --json").json();
    assert_eq!(
        each(&summary["rows"], "reason"),
        json!(["ALLOWED_BY_EXCEPTION", "ADDRESS_LOOPBACK", "HOST_NOT_ALLOWED"])
    );
    run("log export log --run audit-7 --format html --key sample.key.pub")
        .says("<strong>Verified</strong>")
        .says("allow.txt:1");

    let private = outgate::audit::keys::SigningKey::load(&samples.join("sample.key")).unwrap();
    assert_eq!(verified["chains"][0]["key"], private.public_base64());
}
