//! `log export`. `tests/lab_report.rs` opens the page in a browser.

use std::collections::HashMap;

use serde_json::json;

use crate::Desk;
use crate::writer::{Log, hash};

fn rows(csv: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn jsonl_is_the_runs_own_lines_and_hides_no_contradiction() {
    let (mine, other) = (Log::new("a").refuse("a.test:443").end().clone(), Log::new("ab").end().text());
    let desk = Desk::with([&other, &mine.text(), &other].map(String::as_str).concat());
    assert_eq!(desk.run("log export log.jsonl --run a").success().stdout, mine.text());
    desk.run("log export log.jsonl").exits(2).says("--run");

    desk.write("forged", mine.text() + &mine.lines[1].replace("a.test", "b.test"));
    desk.run("log export forged --run a --out a.jsonl").success().says("does not verify");
    desk.run("log verify a.jsonl").exits(1);
}

#[test]
fn out_never_costs_a_log_or_an_earlier_export() {
    let text = Log::new("r").end().text();
    let desk = Desk::new();
    desk.write("log/r.jsonl", &text).write("earlier.html", "kept");
    desk.run("log export log --run r --format csv --out log/r.jsonl")
        .exits(2)
        .says("one of the logs being read");
    desk.run("log export log --run typo --out earlier.html").exits(2);
    desk.run("log export log --run r --out no/such.html").exits(2).says("cannot write no/such.html");
    assert_eq!([desk.read("log/r.jsonl"), desk.read("earlier.html")], [text, "kept".into()]);

    desk.run("log export log --run r --out earlier.html").success();
    assert!(desk.read("earlier.html").starts_with("<!doctype html>"));
    assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 2);
}

#[test]
fn csv_has_a_row_for_each_request_in_order_with_its_bytes() {
    let mut log = Log::new("r");
    log.open("slow.test:443").tunnel("quick.test:443", 1, 2).refuse("no.test:443");
    log.transfer("close", "slow.test:443", [3, 4], json!({"id": 1, "reason": "IDLE_TIMEOUT"}));
    log.open("open.test:443").transfer("progress", "open.test:443", [5, 6], json!({}));
    log.push("suppressed", json!({"count": 70, "reason": "RESOURCE_LIMIT_EXCEEDED", "limit": "log"}));
    let csv = Desk::with(log.text()).run("log export log.jsonl --run r --format csv").success().stdout;

    assert!(csv.starts_with("\u{feff}seq,time,") && csv.ends_with("\r\n"));
    let columns = ["host", "verdict", "requests", "bytes_up", "bytes_down", "ended"];
    let cells: Vec<_> =
        rows(&csv).iter().map(|row| columns.map(|column| row[column].as_str()).join("|")).collect();
    let expected = [
        "slow.test|allow|1|3|4|IDLE_TIMEOUT",
        "quick.test|allow|1|1|2|CLOSED",
        "no.test|deny|1|||",
        "open.test|allow|1|5|6|not closed; bytes are at least these",
        "|deny|70|||",
    ];
    assert_eq!(cells, expected);
}

#[test]
fn csv_does_not_wait_for_ever_on_one_long_tunnel() {
    let mut log = Log::new("r");
    log.open("slow.test:443");
    for _ in 0..20_100 {
        log.refuse("no.test:443");
    }
    log.transfer("close", "slow.test:443", [3, 4], json!({"id": 1, "reason": "CLOSED"}));
    let rows =
        rows(&Desk::with(log.text()).run("log export log.jsonl --run r --format csv").success().stdout);
    assert_eq!(rows.len(), 20_101);
    assert_eq!([&rows[20_100]["host"], &rows[20_100]["bytes_down"]], ["slow.test", "4"]);
}

#[test]
fn no_csv_cell_can_become_a_formula() {
    let mut log = Log::new("r");
    let texts =
        ["-2-3.test", "=1+1", "+1", "@SUM(A1)", "\t=1", " =1", "a;=1", "a;\"=1", "a\r\n=1", "\",=1", "＝1"];
    for text in texts {
        log.decide(
            &format!("{text}:443"),
            "SNI_MISMATCH",
            json!({"rule": text, "offered": text, "env": text}),
        );
    }
    let csv = Desk::with(log.text()).run("log export log.jsonl --run r --format csv").success().stdout;
    let rows = rows(&csv);
    assert_eq!((rows.len(), csv.lines().count()), (texts.len(), texts.len() + 1));
    assert_eq!(rows[0]["host"], "'-2-3.test");
    for cell in rows.iter().flat_map(HashMap::values).flat_map(|cell| cell.split(';')) {
        assert!(!cell.trim_start_matches([' ', '\t', '"']).starts_with(['=', '+', '-', '@', '＝']), "{cell}");
    }
}

#[test]
fn the_page_claims_no_more_than_verification_showed() {
    let desk = Desk::new();
    let mut log = Log::start("r", "00000001", Some(&desk.key("k")), json!({}));
    desk.write("open", log.tunnel("github.com:443", 1, 2).text()).write("whole", log.end().text());
    desk.write("edited", log.text().replace("\"bytes_up\":1", "\"bytes_up\":0"));
    let page = |arguments: &str| desk.run(&format!("log export --run r --format html {arguments}")).success();

    page("whole --key k.pub")
        .says("<strong>Verified</strong>")
        .says(&hash(&log.text()))
        .says("no boundary proof");
    page("whole").says("Consistent, but not authenticated").never_says("Verified");
    page("open --key k.pub").says("Verified in part").says("No signature covers 2 records");
    page("edited --key k.pub")
        .says("Verification failed")
        .says("edited line 4: edited")
        .never_says("Verified");
}

#[test]
fn every_export_says_when_the_sandbox_could_have_dropped_its_token() {
    let desk = Desk::with(Log::start("r", "00000001", None, json!({"tokenless": true})).end().text());
    for format in ["jsonl", "csv", "html"] {
        let ran = desk.run(&format!("log export log.jsonl --run r --format {format}")).success();
        assert!(ran.stderr.contains("may be incomplete"));
        assert_eq!(ran.stdout.contains("may be incomplete"), format == "html");
    }
    let mut log = Log::new("r");
    desk.write("before", log.text()).run("log verify before --allow-open").success().never_says("incomplete");
    log.push("policy", json!({"action": "reload", "tokenless": true})).end();
    desk.write("reloaded", log.text()).run("log verify reloaded").success().says("may be incomplete");
}

#[test]
fn the_page_shows_proofs_and_escapes_whatever_the_log_holds() {
    const MARKUP: &str = "\"><img src=x onerror=alert(1)></script>";
    let exception =
        json!({"host": MARKUP, "source": MARKUP, "owner": MARKUP, "reason": "a mirror", "expires": MARKUP});
    let environment =
        json!({"allow": [{"rule": MARKUP, "source": MARKUP}], "exceptions": [exception], MARKUP: MARKUP});
    let start = json!({"labels": {MARKUP: MARKUP}, "in_force": {"environments": {"analysis": environment, MARKUP: {}}}});
    let mut log = Log::start("r", MARKUP, None, start);
    let checks = json!([{"name": "udp", "status": "open", "detail": "a datagram got out"},
                        {"name": MARKUP, "status": MARKUP, "detail": MARKUP}]);
    log.push("probe", json!({"phase": "before", "held": false, "checks": checks}));
    log.decide(&format!("{MARKUP}:443"), "ALLOWED_BY_EXCEPTION", json!({"rule": MARKUP, "address": MARKUP}));
    log.decide(&format!("{MARKUP}:443"), "SNI_MISMATCH", json!({"offered": MARKUP, "method": MARKUP}));
    log.push("control", json!({"action": MARKUP, "error": MARKUP})).push("run_end", json!({"why": MARKUP}));

    let page = Desk::with(log.text()).run("log export log.jsonl --run r --format html").success();
    let page = page
        .says("A boundary proof failed")
        .says("did not hold")
        .says("a datagram got out")
        .says("<td>a mirror</td>")
        .never_says("<img")
        .stdout;
    assert_eq!(page.matches("</script>").count(), 1);
    assert!(!page.contains("http://") && !page.contains("https://") && !page.contains("url("));
}
