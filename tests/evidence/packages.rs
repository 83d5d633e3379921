//! `log packages`, and the package fields in every other reader.

use serde_json::{Value, json};

use crate::support::Ran;
use crate::writer::{Log, merge};
use crate::{Desk, each};

const NPM: &str = "npm.example.test";
const MIRROR: &str = "mirror.example.test";
const MS: &str = "pkg:npm/ms@2.1.3";
const SCOPED: &str = "pkg:npm/%40types/node@22.0.0%2Bx";

const PACKAGES: &str = "log packages log.jsonl";
const CYCLONEDX: &str = "log packages log.jsonl --format cyclonedx";
const MARKDOWN: &str = "log summary log.jsonl --format markdown";
const HTML: &str = "log export log.jsonl --run job --format html";
const NONE_CAME: &str = "No package file came in";

#[test]
fn each_file_is_listed_once_with_its_hash_its_host_and_its_count() {
    let mut log = recording();
    log.decide(&format!("{NPM}:443"), "ALLOWED", json!({"inspected": true}));
    log.transfer("close", &format!("{NPM}:443"), [0, 0], json!({"reason": "CLOSED"}));
    for (host, purl, digit) in [(NPM, MS, "a"), (NPM, SCOPED, "b"), (NPM, MS, "a"), (MIRROR, MS, "a")] {
        fetch(&mut log, host, file(purl, digit));
    }
    let mut other = Log::start("other", "0c0c0c0c", None, policy(json!([entry(NPM, true)])));
    fetch(&mut other, NPM, file("pkg:npm/other@1.0.0", "c"));
    let desk = Desk::with(log.end().text() + &other.end().text());

    let list = desk.json(&format!("{PACKAGES} --run job"));
    assert_eq!(
        list["packages"],
        json!([
            {"purl": SCOPED, "sha256": "b".repeat(64), "host": NPM, "count": 1},
            {"purl": MS, "sha256": "a".repeat(64), "host": MIRROR, "count": 1},
            {"purl": MS, "sha256": "a".repeat(64), "host": NPM, "count": 2},
        ])
    );
    assert_eq!([&list["recording"], &list["complete"]], [&json!("on"), &json!(true)]);
    desk.run(PACKAGES).success().says("2x pkg:npm/ms@2.1.3").says("pkg:npm/other").never_says("Left out");
    for form in [PACKAGES, MARKDOWN, HTML] {
        desk.run(form).success().says(SCOPED).says(&"b".repeat(64)).says(MIRROR);
    }

    let bom = desk.run(&format!("{CYCLONEDX} --run job")).success().json();
    assert_eq!([&bom["bomFormat"], &bom["specVersion"]], ["CycloneDX", "1.6"]);
    assert_eq!(bom["compositions"][0]["aggregate"], "complete");
    let components = &bom["components"];
    assert_eq!(each(components, "purl"), json!([SCOPED, MS]));
    assert_eq!(each(components, "group"), json!(["@types", null]));
    assert_eq!(each(components, "name"), json!(["node", "ms"]));
    assert_eq!(each(components, "version"), json!(["22.0.0+x", "2.1.3"]));
    assert_eq!(components[1]["hashes"], json!([{"alg": "SHA-256", "content": "a".repeat(64)}]));
    assert_eq!(each(&components[1]["properties"], "value"), json!([MIRROR, NPM, "3"]));
}

#[test]
fn an_empty_list_means_that_nothing_came_in_only_if_all_was_recorded() {
    let mut control = recording();
    fetch(&mut control, NPM, json!({}));
    let desk = Desk::with(control.clone().end().text());
    desk.run(PACKAGES).success().says(NONE_CAME).never_says("Left out");

    let mut off = Log::start("job", "5f0c9a1e", None, policy(json!([entry(NPM, false)])));
    fetch(&mut off, NPM, json!({}));
    let mut shared_host =
        Log::start("job", "5f0c9a1e", None, policy(json!([entry(NPM, true), entry(NPM, false)])));
    fetch(&mut shared_host, NPM, json!({}));
    let mut reloaded = control.clone();
    let terms = merge(policy(json!([entry(NPM, false)])), json!({"action": "reload", "policy": "later"}));
    let request = json!({"id": 9, "env": "analysis", "method": "GET", "host": NPM, "port": 443});
    let ruling = json!({"verdict": "allow", "reason": "ALLOWED", "inspected": true, "policy": "later"});
    reloaded.push("policy", terms).push("decision", merge(request, ruling));
    let mut no_policy = Log::start("job", "5f0c9a1e", None, json!({"in_force": null}));
    fetch(&mut no_policy, NPM, json!({}));
    let mut unclosed = control.clone();
    unclosed.decide(&format!("{NPM}:443"), "ALLOWED", json!({"method": "GET", "inspected": true}));
    let mut cut = control.clone();
    fetch(&mut cut, NPM, file(MS, "a"));
    cut.lines.truncate(cut.lines.len() - 2);
    let tokenless = merge(policy(json!([entry(NPM, true)])), json!({"tokenless": true}));

    for (log, recording, why) in [
        (off.end().text(), "off", "Recording was off"),
        (
            control.clone().tunnel("github.com:443", 1, 1).end().text(),
            "some_hosts",
            "1 request to github.com",
        ),
        (shared_host.end().text(), "some_hosts", "1 request to npm.example.test"),
        (reloaded.end().text(), "some_hosts", "1 request to npm.example.test"),
        (no_policy.end().text(), "unknown", "lacks a policy"),
        (unclosed.end().text(), "on", "no end for 1 request"),
        (control.text(), "on", "no end in this log"),
        (cut.end().text(), "on", "does not verify"),
        (Log::start("job", "5f0c9a1e", None, tokenless).end().text(), "on", "drop its token"),
    ] {
        let desk = Desk::with(log);
        for form in [PACKAGES, HTML] {
            desk.run(form).success().says(why).never_says(NONE_CAME);
        }
        desk.run(MARKDOWN).success().never_says(NONE_CAME);
        let list = desk.json(PACKAGES);
        assert_eq!([&list["recording"], &list["complete"]], [&json!(recording), &json!(false)], "{why}");
        let bom = desk.run(CYCLONEDX).success();
        assert!(bom.stdout.contains(why) && bom.stderr.contains(why), "{bom}");
        assert_eq!(bom.json()["compositions"][0]["aggregate"], "incomplete");
    }
}

#[test]
fn unnamed_and_partial_files_stand_apart() {
    let mut log = recording();
    fetch(&mut log, NPM, file(MS, "a"));
    fetch(&mut log, NPM, json!({"sha256": "b".repeat(64)}));
    fetch(&mut log, NPM, json!({"purl": SCOPED, "partial": true}));
    fetch(&mut log, MIRROR, json!({"partial": true}));
    let desk = Desk::with(log.end().text());

    let list = desk.json(PACKAGES);
    assert_eq!(each(&list["packages"], "purl"), json!([MS]));
    assert_eq!(list["unnamed"], json!([{"sha256": "b".repeat(64), "host": NPM, "count": 1}]));
    assert_eq!(each(&list["partial"], "purl"), json!([null, SCOPED]));
    for form in [PACKAGES, CYCLONEDX, MARKDOWN, HTML] {
        desk.run(form).success().says("1 file came whole under no name").says("2 downloads").says(SCOPED);
    }
    assert_eq!(each(&desk.run(CYCLONEDX).json()["components"], "purl"), json!([MS]));
}

#[test]
fn a_list_that_is_cut_says_how_much_it_lacks() {
    let mut log = recording();
    for number in (0..100_002).chain([0]) {
        let fields = merge(file(&format!("pkg:npm/p@{number}"), "a"), json!({"id": null}));
        log.transfer("close", "npm.example.test:443", [0, 1], fields);
    }
    let desk = Desk::with(log.end().text());
    desk.run(PACKAGES).success().says("100,000 package files").says("lacks 2 more downloads").says("2x pkg");
    desk.run(HTML).success().says("98,000 more files");
}

#[test]
fn the_summary_counts_what_was_withheld_and_names_the_undated() {
    let mut log = recording();
    for (host, fields) in [
        (NPM, json!({"withheld": 3})),
        (NPM, json!({"withheld": 4})),
        (MIRROR, json!({"undated": true})),
        (MIRROR, json!({"undated": true})),
    ] {
        fetch(&mut log, host, fields);
    }
    let desk = Desk::with(log.end().text());
    for form in ["log summary log.jsonl", MARKDOWN, HTML] {
        let ran = desk.run(form).success().says("7 versions").says("mirror.example.test gave no dates");
        ran.never_says("npm.example.test gave no dates");
    }
    let summary = desk.json("log summary log.jsonl");
    assert_eq!(summary["withheld"], json!([{"host": NPM, "versions": 7, "listings": 2}]));
    assert_eq!(summary["undated"], 2);
    assert_eq!(summary["not_enforced"].as_array().unwrap().len(), 1);
}

#[test]
fn csv_ocsf_and_show_carry_the_fields() {
    let mut log = recording();
    let fields = merge(file(MS, "1"), json!({"partial": true, "withheld": 5, "undated": true}));
    log.decide("npm.example.test:443", "ALLOWED", own_request());
    log.transfer("close", "npm.example.test:443", [1, 2], merge(fields.clone(), json!({"reason": "CLOSED"})));
    let desk = Desk::with(log.end().text());

    let hash = "1".repeat(64);
    export(&desk, "csv")
        .says("ended,via,purl,sha256,partial,withheld,undated\r\n")
        .says(&format!("CLOSED,outgate,{MS},#{hash},yes,5,yes\r\n"));
    let events = export(&desk, "ocsf").stdout;
    let events: Value = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(each(&events, "unmapped"), json!([null, {"via": "outgate"}, fields, null]));
    let shown = format!("partial=true purl={MS} sha256={hash} undated=true withheld=5");
    desk.run("log show log.jsonl").success().says("via=outgate").says(&shown);
}

#[test]
fn no_rule_is_proposed_for_a_package_or_for_outgates_own_request() {
    let mut log = recording();
    for reason in ["PACKAGE_TOO_NEW", "PACKAGE_DENIED"] {
        log.decide("npm.example.test:443", reason, json!({"method": "GET", "rule": "policy.yaml:4"}));
    }
    log.decide("index.example.test:443", "HOST_NOT_ALLOWED", own_request());
    log.decide("mirror.example.test:443", "ALLOWED", own_request());
    let desk = Desk::with(log.refuse("control.example.test:443").end().text());

    assert_eq!(
        each(&desk.json("log suggest log.jsonl")["rules"], "rule"),
        json!(["control.example.test:443"])
    );
    desk.run("log suggest log.jsonl").says("left out npm.example.test:443: its package rules");
    let refusals = &desk.json("log refusals log.jsonl")["refusals"];
    assert_eq!(each(refusals, "rules"), json!([[], [], [], ["control.example.test:443"]]));
    assert_eq!(each(refusals, "class"), json!(["rules", "rules", "rules", "rules"]));
    desk.run("log refusals log.jsonl").says("--allow-package").says("`packages.deny`").says("1 by outgate");
    desk.run("log summary log.jsonl").says("1 by outgate itself");

    desk.write(
        "policy.yaml",
        format!("environments: {{analysis: {{inspect: [{{host: {NPM}, profile: npm}}]}}}}"),
    );
    desk.run("log replay log.jsonl --config policy.yaml")
        .success()
        .says("3 decisions: 0 would change, 2 unsettled")
        .says("the log does not name a refused package")
        .says("2 more requests that outgate made itself");
}

#[test]
fn the_page_folds_the_presets_entries_and_shows_their_package_rules() {
    let of_preset = |number| {
        let terms = json!({"preset": true, "packages": {"min_age": "1d"}});
        merge(entry(&format!("preset-{number}.example.test"), false), terms)
    };
    let own = merge(entry(NPM, true), json!({"packages": {"deny": ["left-pad"], "record": true}}));
    let entries: Value = (0..600).map(of_preset).chain([own]).collect();
    let desk = Desk::with(Log::start("job", "5f0c9a1e", None, policy(entries)).end().text());

    let page = desk.run(HTML).success().says("101 more rules").stdout;
    let (before, rest) = page.split_once("<summary>Inspect entries from presets: 499").unwrap();
    let (folded, after) = rest.split_once("</details>").unwrap();
    assert!(before.contains("packages: deny: left-pad, record: true") && !before.contains("preset-"));
    assert!(folded.contains("preset-498.example.test"));
    assert!(after.contains("min_age: 1d<small>preset-0.example.test") && after.contains("and 487 more"));
}

#[test]
fn forged_text_stays_text() {
    let mut log = recording();
    let hostile = "pkg:npm/<script>`|\u{1b}[2J\n;=1+1@%1b%5b2J";
    fetch(&mut log, "<b>host", merge(file(hostile, "a"), json!({"withheld": u64::MAX, "undated": true})));
    fetch(&mut log, "<b>host", json!({"purl": hostile, "partial": true, "withheld": u64::MAX}));
    fetch(&mut log, NPM, file("=cmd()", "a"));
    fetch(&mut log, NPM, file(MS, "z"));
    fetch(&mut log, NPM, file(&format!("{MS}{}", "0".repeat(2000)), "a"));
    let desk = Desk::with(log.end().text());

    for form in [PACKAGES, CYCLONEDX, MARKDOWN, HTML] {
        desk.run(form).success().says("3 records had a purl").never_says("\u{1b}").never_says("\n;");
    }
    desk.run(HTML).never_says("pkg:npm/<script>").never_says("<b>host");
    desk.run(MARKDOWN).says(r"| `pkg:npm/<script>'\u{7c}");
    export(&desk, "csv").says(";'=1+1").says(",'=cmd(),").never_says("\u{1b}");
    assert_eq!(each(&desk.run(CYCLONEDX).json()["components"], "version"), json!(["%1b%5b2J"]));
}

fn recording() -> Log {
    Log::start("job", "5f0c9a1e", None, policy(json!([entry(NPM, true), entry(MIRROR, true)])))
}

fn policy(entries: Value) -> Value {
    json!({"in_force": {"version": 1, "environments": {"analysis": {"mode": "enforce", "inspect": entries}}}})
}

fn entry(host: &str, record: bool) -> Value {
    json!({"host": host, "source": "policy.yaml:4", "profile": "npm", "packages": {"record": record}})
}

fn file(purl: &str, digit: &str) -> Value {
    json!({"purl": purl, "sha256": digit.repeat(64)})
}

fn own_request() -> Value {
    json!({"method": "GET", "via": "outgate"})
}

/// An inspected request, whose `close` has `fields`.
fn fetch(log: &mut Log, host: &str, fields: Value) {
    let target = format!("{host}:443");
    log.decide(&target, "ALLOWED", json!({"method": "GET", "inspected": true}));
    log.transfer("close", &target, [100, 2000], merge(json!({"reason": "CLOSED"}), fields));
}

fn export(desk: &Desk, format: &str) -> Ran {
    desk.run(&format!("log export log.jsonl --run job --format {format}")).success()
}
