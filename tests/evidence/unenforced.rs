//! Every form of a summary says what was not enforced.

use serde_json::json;

use crate::Desk;
use crate::writer::Log;

const FORMS: [&str; 4] = [
    "log summary log.jsonl",
    "log summary log.jsonl --format markdown",
    "log summary log.jsonl --json",
    "log export log.jsonl --run job --format html",
];

#[test]
fn each_format_lists_what_was_not_enforced() {
    let check = |name, status| json!({"name": name, "status": status, "detail": ""});
    let checks = [check("routes", "held"), check("dns", "open"), check("gateway", "accepted")];
    let mut log = Log::start("job", "5f0c9a1e", None, json!({"tokenless": true}));
    log.push("control", json!({"action": "sandbox", "stage": "sealed", "not_enforced": ["disk", "memory"]}))
        .push("probe", json!({"phase": "before", "held": false, "checks": checks}))
        .decide("a.test:443", "REPORT_ONLY", json!({}))
        .decide("b.test:443", "ALLOWED", json!({"guarded": false}))
        .decide("c.test:22", "ALLOWED", json!({"protocol": "raw"}))
        .decide("d.test:443", "ALLOWED", json!({"ech": true}))
        .decide("d.test:443", "ALLOWED", json!({"ech": true}))
        .decide("d.test:443", "SNI_MISMATCH", json!({"ech": true}))
        .decide("e.test:443", "ALLOWED", json!({"ech": true, "inspected": true}))
        .end();
    let desk = Desk::with(log.text());

    let expected = [
        "disk",
        "memory",
        "check dns did not hold",
        "check gateway is unproven",
        "could drop its token",
        "Report mode let through 1 request",
        "left to the parent proxy for 1 request",
        "1 raw tunnel",
        "2 tunnels offered Encrypted Client Hello",
    ];
    for form in FORMS {
        expected.iter().fold(desk.run(form).success(), |ran, line| ran.says(line)).never_says("check routes");
    }
    let summary = desk.json("log summary log.jsonl");
    assert_eq!(summary["not_enforced"].as_array().unwrap().len(), expected.len());
    assert_eq!([&summary["ech"], &summary["unguarded"]], [2, 1]);
}

#[test]
fn a_run_in_which_all_was_enforced_lists_nothing() {
    let desk = Desk::with(Log::new("job").tunnel("github.com:443", 1, 1).end().text());
    desk.run(FORMS[0]).success().never_says("Not enforced");
    desk.run(FORMS[1]).success().never_says("Not enforced");
    assert_eq!(desk.json("log summary log.jsonl")["not_enforced"], json!([]));
}

#[test]
fn a_forged_line_cannot_leave_its_place() {
    let forged = json!({"action": "sandbox", "stage": "sealed", "not_enforced": ["`<b>x\n# y\u{1b}[2J"]});
    let desk = Desk::with(Log::new("job").push("control", forged).end().text());
    desk.run(FORMS[0]).success().says("<b>x").never_says("\n# y").never_says("\u{1b}");
    desk.run(FORMS[1]).success().says("- `'<b>x").never_says("\n# y");
    desk.run(FORMS[3]).success().never_says("<b>x");
}
