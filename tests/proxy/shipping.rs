//! `log ship`, to a collector that can be made to fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::fixtures::*;

/// It answers with the status that it is given, and after a 503 with 200.
fn collector() -> (Origin, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(200));
    let next = status.clone();
    let answer = move |_: &Request| {
        let status =
            next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |now| (now == 503).then_some(200));
        Response::new(status.unwrap_or_else(|same| same), r#"{"message": "as told"}"#)
            .with("Retry-After", "0")
    };
    (Origin::http(answer), status)
}

fn records(request: &Request) -> Vec<Value> {
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    body["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().unwrap().clone()
}

fn lines(requests: &[Request]) -> String {
    requests
        .iter()
        .flat_map(records)
        .map(|record| format!("{}\n", record["body"]["stringValue"].as_str().unwrap()))
        .collect()
}

fn ship(proxy: &Proxy, collector: &Origin) -> std::process::Command {
    let mut command = outgate();
    command.args(["log", "ship", &proxy.log_source(), "--otlp", &format!("http://{}", collector.address())]);
    command.current_dir(proxy.path("")).env("XDG_STATE_HOME", proxy.path("state"));
    command
}

#[test]
fn each_record_arrives_as_its_own_line_and_a_second_call_sends_only_what_is_new() {
    let (origin, (collector, _)) = (website(), collector());
    let mut proxy = serve(&origin, "");
    (0..600).for_each(|index| _ = proxy.connect(&format!("n{index}.example.test:443")));
    ship(&proxy, &collector).env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=made%20up").run().success();
    proxy.get(&origin.url(OK, "/secret-path"));
    proxy.stop();
    ship(&proxy, &collector).run().success();
    ship(&proxy, &collector).run().success().says("sent 0 records");

    let requests = collector.requests();
    assert_eq!(lines(&requests), proxy.log_text());
    assert_eq!((requests[0].path(), requests[0].header("x-key")), ("/v1/logs", Some("made up")));
    let refusal = &records(&requests[0])[1];
    assert_has(refusal, json!({"eventName": "outgate.decision", "severityText": "WARN"}));
    let host = json!({"key": "server.address", "value": {"stringValue": "n0.example.test"}});
    assert!(refusal["attributes"].as_array().unwrap().contains(&host), "{refusal}");
}

#[test]
fn what_a_collector_did_not_take_is_sent_again() {
    let (origin, (collector, status)) = (website(), collector());
    let mut proxy = serve(&origin, "");
    proxy.stop();
    status.store(401, Ordering::Relaxed);
    ship(&proxy, &collector).run().exits(1).says("401 Unauthorized as told");
    status.store(503, Ordering::Relaxed);
    ship(&proxy, &collector).run().success().says("trying again");
    assert_eq!(lines(&collector.requests()), proxy.log_text().repeat(3));
}

#[test]
fn a_follower_sends_records_as_they_come_and_holds_its_position_alone() {
    let (origin, (collector, _)) = (website(), collector());
    let proxy = serve(&origin, "");
    let mut follower = ship(&proxy, &collector).arg("--follow").spawn().unwrap();
    proxy.connect(&format!("{NO}:443"));
    wait_until("the refusal to be shipped", || lines(&collector.requests()).contains(NO));
    let second = ship(&proxy, &collector).run();
    follower.kill().and(follower.wait()).unwrap();
    second.exits(2).says("another `log ship` is using it");
}

#[test]
fn a_position_of_version_1_is_read_and_a_damaged_one_is_kept() {
    let (origin, (collector, _)) = (website(), collector());
    let mut proxy = serve(&origin, "");
    proxy.stop();
    let start = &proxy.records(json!({"event": "run_start"}))[0];
    let chain = format!("{}/{}", start["run"].as_str().unwrap(), start["chain"].as_str().unwrap());
    let newest = proxy
        .store()
        .map_or("0".into(), |store| store.sql("select max(xid::text::int8) + 1 from outgate.log"));
    write(
        proxy.path("p"),
        format!(r#"{{"version":1,"chains":{{"{chain}":2}},"store":{{"xid":{newest},"id":0}}}}"#),
    );
    ship(&proxy, &collector).args(["--position", "p"]).run().success().says("sent 0 records");

    write(proxy.path("p"), "{");
    ship(&proxy, &collector)
        .args(["--position", "p"])
        .run()
        .exits(2)
        .says("delete it to send everything again");
    assert_eq!(std::fs::read(proxy.path("p")).unwrap(), b"{");
}

#[test]
fn a_record_that_the_collector_refuses_is_set_aside_and_holds_up_no_other() {
    let has_it = |request: &Request| lines(std::slice::from_ref(request)).contains("poison.example.test");
    let collector = Origin::http(move |request| Response::new(if has_it(request) { 400 } else { 200 }, "{}"));
    let mut proxy = serve(&website(), "");
    ["first", "poison", "last"]
        .into_iter()
        .for_each(|name| _ = proxy.connect(&format!("{name}.example.test:443")));
    proxy.stop();
    ship(&proxy, &collector)
        .args(["--position", "p"])
        .run()
        .exits(1)
        .says("rejected 1 record")
        .says("p.rejected.jsonl");
    ship(&proxy, &collector).args(["--position", "p"]).run().success().says("sent 0 records");

    let log = proxy.log_text();
    let (refused, others): (String, String) =
        log.split_inclusive('\n').partition(|line| line.contains("poison"));
    assert_eq!(
        lines(&Vec::from_iter(collector.requests().into_iter().filter(|request| !has_it(request)))),
        others
    );
    assert_eq!(log::text(&proxy.path("p.rejected.jsonl")), refused);
    let lenient = website();
    proxy
        .command(&[
            "log",
            "ship",
            "p.rejected.jsonl",
            "--position",
            "q",
            "--otlp",
            &format!("http://{}", lenient.address()),
        ])
        .success();
    assert_eq!(lines(&lenient.requests()), refused);
}

#[test]
fn records_wait_for_a_collector_that_rejects_them_all() {
    let mut proxy = serve(&website(), "");
    proxy.stop();
    let drops_all = Origin::http(|request| {
        Response::ok(json!({"partialSuccess": {"rejectedLogRecords": records(request).len().to_string(), "errorMessage": "too old"}}).to_string())
    });
    let refuses_all = Origin::http(|_| Response::new(400, r#"{"message": "too old"}"#));
    for collector in [drops_all, refuses_all] {
        ship(&proxy, &collector)
            .args(["--position", "p"])
            .run()
            .exits(1)
            .says("rejected 2 records")
            .says("too old");
    }
    let mended = website();
    ship(&proxy, &mended).args(["--position", "p"]).run().success();
    assert_eq!(lines(&mended.requests()), proxy.log_text());
}

#[test]
fn a_whole_batch_of_rejected_records_holds_up_no_later_one() {
    let mut proxy = serve(&website(), "");
    (0..600).for_each(|index| _ = proxy.connect(&format!("n{index}.example.test:443")));
    proxy.stop();
    let collector = Origin::http(|request| {
        let count = records(request).len();
        let dropped = if lines(std::slice::from_ref(request)).contains("run_start") { count } else { 0 };
        Response::ok(json!({"partialSuccess": {"rejectedLogRecords": dropped}}).to_string())
    });
    ship(&proxy, &collector).args(["--position", "p"]).run().exits(1).says("500 records set aside");
    assert_eq!(
        log::text(&proxy.path("p.rejected.jsonl")) + &lines(&collector.requests()[1..]),
        proxy.log_text()
    );
}
