//! What has no `decision` of its own still reaches the readers: repeated refusals, and DNS look-ups.

use serde_json::{Value, json};

use crate::Desk;
use crate::writer::{Log, merge};

fn lookup(name: &str, kind: &str, fields: Value) -> Value {
    merge(json!({"action": "dns_query", "env": "analysis", "host": name, "type": kind, "port": 443}), fields)
}

fn unlisted(name: &str, kind: &str) -> Value {
    lookup(name, kind, json!({"reason": "REPORT_ONLY", "would_deny": "HOST_NOT_ALLOWED"}))
}

#[test]
fn repeats_are_counted_by_suggest_and_shown_as_denied() {
    let repeats = json!({"reason": "HOST_NOT_ALLOWED", "count": 144, "host": "a.example.com", "port": 443, "repeated": true});
    let mut log = Log::new("job");
    log.refuse("a.example.com:443").push("suppressed", repeats);
    log.push("suppressed", json!({"reason": "RESOURCE_LIMIT_EXCEEDED", "limit": "log", "count": 7}));
    let desk = Desk::with(log.end().text());

    desk.run("log suggest log.jsonl").success().says("145 requests");
    desk.run("log show log.jsonl --verdict deny").success().says("count=144").says("count=7");
    desk.run("log show log.jsonl --verdict allow,error").success().never_says("suppressed");
}

#[test]
fn look_ups_that_only_report_mode_allowed_reach_every_reader() {
    let mut log = Log::new("job");
    for number in 0..12 {
        log.push("control", unlisted(&format!("{number:040}.example.com"), "TXT"));
    }
    log.push(
        "control",
        lookup("mail.example.org", "MX", json!({"reason": "ALLOWED", "rule": "allow.txt:1"})),
    );
    let desk = Desk::with(log.end().text());

    for form in ["summary", "summary --format markdown", "summary --json", "export --run job --format html"] {
        desk.run(&format!("log {form} log.jsonl")).success().says("let through 12 DNS look-ups");
    }
    desk.run("log refusals log.jsonl")
        .success()
        .says("DNS look-up TXT")
        .says("Many labels: 12 distinct names under example.com; 12 passed")
        .says("Long labels")
        .never_says("mail.example.org  ");
    let csv = desk.run("log export log.jsonl --run job --format csv").success();
    assert_eq!(csv.stdout.matches(",allow,REPORT_ONLY,,,dns,,HOST_NOT_ALLOWED,").count(), 12);
    csv.says(",MX,mail.example.org,,allow,ALLOWED,").never_says("not closed");
    desk.run("log show log.jsonl --verdict allow --env analysis").success().says("mail.example.org");

    let replay = |rules: &str| desk.run(&format!("log replay log.jsonl {rules}"));
    replay("--allow mail.example.org:25").says("12 would change").says("-> deny HOST_NOT_ALLOWED");
    replay("--allow *.example.com").says("13 would change").says("REPORT_ONLY -> allow ALLOWED");
}

#[test]
fn suggest_proposes_one_rule_for_the_host_of_a_look_up() {
    let mut log = Log::new("job");
    log.push("control", unlisted("_mongodb._tcp.cluster.example.com", "SRV"))
        .push("control", unlisted("cluster.example.com", "TXT"))
        .push("control", unlisted("mail.example.com", "MX"))
        .refuse("mail.example.com:587");
    let desk = Desk::with(log.end().text());

    let list = desk.run("log suggest log.jsonl --new").success().says("# 2 DNS look-ups; new").stdout;
    let rules: Vec<_> = list.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(rules, ["cluster.example.com:443", "mail.example.com:587"]);
    desk.write("list.txt", list);
    desk.run("log replay log.jsonl --allowlist list.txt").never_says("-> deny");
}
