//! `log summary` and `log refusals`.

use serde_json::json;

use crate::support::{Run, assert_has, outgate};
use crate::writer::Log;
use crate::{Desk, each};

#[test]
fn summary_counts_requests_and_bytes_for_each_destination() {
    let mut log = Log::new("audit-7");
    for _ in 0..6 {
        log.tunnel("api.anthropic.com:443", 1024, 1 << 20);
    }
    log.open("github.com:443").transfer("progress", "github.com:443", [100, 1], json!({}));
    let cut = json!({"reason": "RESOURCE_LIMIT_EXCEEDED", "limit": "upload"});
    log.transfer("close", "github.com:443", [300, 2], cut).refuse("a.test:443").refuse("a.test:443");
    log.decide("github.com:443", "DNS_FAILED", json!({}));
    log.push(
        "suppressed",
        json!({"count": 1500, "reason": "RESOURCE_LIMIT_EXCEEDED", "limit": "connections"}),
    )
    .end();
    let desk = Desk::with(log.text());

    let expected = "\
Run audit-7, 2026-12-25T04:00:00Z to 2026-12-25T04:00:00Z

Allowed: 7 requests, 6.3 KiB up, 6.0 MiB down
  6x CONNECT api.anthropic.com:443  6.0 KiB up, 6.0 MiB down
  1x CONNECT github.com:443         300 B up, 2 B down; 1 cut by RESOURCE_LIMIT_EXCEEDED (upload)

Refused: 2 requests
  2x CONNECT a.test:443  HOST_NOT_ALLOWED

Failed: 1 request
  1x CONNECT github.com:443  DNS_FAILED

Refused and only counted: 1,500 requests
  1500x  RESOURCE_LIMIT_EXCEEDED (connections)
";
    assert_eq!(desk.run("log summary log.jsonl").success().stdout, expected);
    let summary = desk.json("log summary log.jsonl");
    let totals = json!({"allowed": 7, "denied": 2, "errors": 1, "suppressed": 1500, "bytes_up": 6444});
    assert_has(&summary["totals"], totals);
    assert_has(&summary["rows"][0], json!({"count": 6, "host": "api.anthropic.com", "bytes_down": 6 << 20}));
}

#[test]
fn a_client_that_distrusts_the_ca_is_not_shown_as_allowed() {
    let mut log = Log::new("r");
    log.tunnel("a.test:443", 10, 20);
    for host in ["a.test:443", "b.test:443"] {
        log.open(host).transfer("close", host, [0, 0], json!({"reason": "CLIENT_TLS_FAILED"}));
    }
    let desk = Desk::with(log.end().text());
    desk.run("log summary log.jsonl")
        .says("Allowed: 1 request, 10 B up, 20 B down\n  1x CONNECT a.test:443  10 B up, 20 B down\n\n")
        .says("Not trusted by the client: 2 requests\n  1x CONNECT a.test:443  CLIENT_TLS_FAILED\n  1x CONNECT b.test:443");
    assert_has(&desk.json("log summary log.jsonl")["rows"][0], json!({"count": 2, "untrusted": 1}));
    desk.run("log summary log.jsonl --format markdown")
        .says("Allowed: 1 request")
        .says("by the client: 2 requests");
    desk.run("log export log.jsonl --run r --format html").says("CA not trusted");
}

#[test]
fn an_unclosed_tunnel_counts_as_at_least_its_last_progress() {
    let mut log = Log::new("r");
    log.open("github.com:443").transfer("progress", "github.com:443", [10, 20], json!({}));
    log.transfer("progress", "github.com:443", [30, 40], json!({}));
    let desk = Desk::with(log.text());
    desk.run("log summary log.jsonl").success().says("at least 30 B up, at least 40 B down; 1 not closed");
}

#[test]
fn runs_and_environments_are_kept_apart_though_their_ids_collide() {
    let (mut a, mut b) = (Log::new("a"), Log::start("b", "5f0c9a1e", None, json!({"env": "build"})));
    a.tunnel("a.test:443", 1, 2);
    b.decide("b.test:443", "ALLOWED", json!({"env": "build"})).transfer(
        "close",
        "b.test:443",
        [10, 20],
        json!({}),
    );
    let desk =
        Desk::with(a.lines.iter().zip(&b.lines).map(|(a, b)| format!("{a}\n{b}\n")).collect::<String>());
    for (flags, bytes) in [("", json!([1, 10])), (" --run a", json!([1])), (" --env build", json!([10]))] {
        assert_eq!(each(&desk.json(&format!("log summary log.jsonl{flags}"))["rows"], "bytes_up"), bytes);
    }
    desk.run("log summary log.jsonl --env biuld").exits(2).says("the log has analysis, build");
}

#[test]
fn refusals_put_inside_addresses_and_mismatches_first_and_name_the_rule_needed() {
    let mut log = Log::new("r");
    log.refuse("often.test:443").wait(60).refuse("often.test:8443").refuse("often.test:443");
    log.decide("github.com:22", "PROTOCOL_NOT_ALLOWED", json!({}));
    log.decide("gist.github.com:443", "HOST_DENIED", json!({"rule": "policy.yaml:9"}));
    log.decide("github.com:443", "SNI_MISMATCH", json!({"offered": "other.test"}));
    log.decide("rebound.test:80", "ADDRESS_METADATA", json!({"address": "169.254.169.254"}));
    log.refuse("vault.internal:443").decide("down.test:443", "UPSTREAM_FAILED", json!({}));
    log.decide("new.test:443", "REPORT_ONLY", json!({"would_deny": "HOST_NOT_ALLOWED"}));
    let desk = Desk::with(log.tunnel("github.com:443", 2048, 0).text());

    let groups = &desk.json("log refusals log.jsonl")["refusals"];
    let hosts = [
        "rebound.test",
        "vault.internal",
        "github.com",
        "often.test",
        "github.com",
        "gist.github.com",
        "new.test",
    ];
    assert_eq!(each(groups, "host"), json!(hosts));
    assert_has(&groups[0], json!({"class": "inside", "addresses": ["169.254.169.254"], "rules": []}));
    assert_has(&groups[1], json!({"class": "inside", "rules": []}));
    assert_has(&groups[2], json!({"class": "mismatch", "offered": ["other.test"]}));
    assert_has(
        &groups[3],
        json!({"count": 3, "first": "2026-12-25T04:00:00.002Z", "last": "2026-12-25T04:01:00.004Z"}),
    );
    assert_eq!(groups[3]["rules"], json!(["often.test:443", "often.test:8443"]));
    assert_eq!(groups[4]["rules"], json!(["{host: 'github.com', ports: [22], raw: true}"]));

    let ran = desk.run("log refusals log.jsonl").success().says("3x often.test:443,8443  HOST_NOT_ALLOWED");
    ran.says("deny rule at policy.yaml:9").says("at least 2.0 KiB up").says("not that anyone meant harm");
}

#[test]
fn each_suggested_rule_is_taken_by_allow_as_printed() {
    let mut log = Log::new("r");
    log.refuse("a.test:443").refuse("a.test:8443").refuse("_b.test:80");
    log.decide("[2a0e::1]:443", "IP_LITERAL_NOT_ALLOWED", json!({}));
    for port in [22, 2222] {
        log.decide(&format!("git.test:{port}"), "PROTOCOL_NOT_ALLOWED", json!({}));
    }
    let desk = Desk::with(log.text());
    let (text, report) = (desk.run("log refusals log.jsonl").stdout, desk.json("log refusals log.jsonl"));
    let printed: Vec<_> =
        text.lines().filter_map(|line| line.trim().strip_prefix("needed: allow ")).collect();
    assert_eq!(printed.len(), 4, "{text}");

    for (printed, group) in printed.into_iter().zip(report["refusals"].as_array().unwrap()) {
        for (port, listed) in
            group["ports"].as_array().unwrap().iter().zip(group["rules"].as_array().unwrap())
        {
            let target = format!("{}:{port}", group["host"].as_str().unwrap());
            for rule in [printed, listed.as_str().unwrap()] {
                let flags = ["explain", &target, "--json", "--allow", "other.test", "--allow", rule];
                let verdict = outgate().args(flags).run().success().json();
                assert_eq!(verdict["rule"], "--allow:2");
                assert_eq!(verdict["raw"] == true, group["reason"] == "PROTOCOL_NOT_ALLOWED", "{rule}");
            }
        }
    }
}

#[test]
fn refusals_point_to_init_for_a_host_that_is_named_like_a_registry() {
    let refusals =
        |target| Desk::with(Log::new("r").refuse(target).text()).run("log refusals log.jsonl").success();
    refusals("npm.example.test:443").says("outgate init --registries");
    refusals("a.test:443").never_says("outgate init");
}

#[test]
fn refusals_point_out_patterns_without_reading_intent_into_them() {
    let mut log = Log::new("r");
    log.refuse("g1thub.com:443").refuse("anthropic.com.other.test:443").refuse("unrelated.test:443");
    for port in 20..26 {
        log.decide(&format!("github.com:{port}"), "PORT_NOT_ALLOWED", json!({}));
    }
    for number in 0..12 {
        log.refuse(&format!("n{number:02}.sink.co.uk:443"));
    }
    log.decide(&format!("{}.anthropic.com:443", "a".repeat(50)), "DNS_FAILED", json!({}));
    let desk = Desk::with(log.text());
    let expected = [
        "g1thub.com differs only in look-alike characters from github.com",
        "anthropic.com.other.test is under another domain, but contains anthropic.com",
        "github.com was asked for on 6 ports: 20, 21, 22, 23, 24, 25",
        "12 distinct names under sink.co.uk; none passed the name rules, so none was looked up",
        "1 name under anthropic.com with labels of up to 50 characters; 1 passed the name rules and may have \
         reached DNS, with 64 characters in all",
    ];
    assert_eq!(each(&desk.json("log refusals log.jsonl")["observations"], "text"), json!(expected));
    let ran = desk.run("log refusals log.jsonl").success().says(expected[1]);
    ran.never_says("attack").never_says("malicious").never_says("exfiltrat");

    desk.write("calm", Log::new("r").refuse("unrelated.test:443").refuse("gist.github.com:443").text());
    assert_eq!(desk.json("log refusals calm")["observations"], json!([]));
}

#[test]
fn a_flood_of_names_is_condensed_keeps_exact_totals_and_hides_nothing_else() {
    let mut log = Log::new("r");
    for number in 0..10_500 {
        log.refuse(&format!("n{number}.flood.test:443"));
    }
    log.decide("10.0.0.1:22", "ADDRESS_PRIVATE", json!({"address": "10.0.0.1"})).tunnel(
        "github.com:443",
        7,
        7,
    );
    let desk = Desk::with(log.text());

    let report = desk.json("log refusals log.jsonl");
    assert_has(&report, json!({"condensed": true, "totals": {"denied": 10_501, "bytes_up": 7}}));
    assert_eq!(report["refusals"][0]["host"], "10.0.0.1");
    assert_has(&report["refusals"][1], json!({"host": "*.flood.test", "count": 500, "rules": []}));
    let ran =
        desk.run("log summary log.jsonl").success().says("1x CONNECT github.com:443").says("9,952 more rows");
    assert!(ran.stdout.lines().count() < 70);
}

#[test]
fn numbers_that_no_proxy_wrote_overflow_nothing() {
    let mut log = Log::new("r");
    log.tunnel("a.test:443", u64::MAX, u64::MAX).tunnel("a.test:443", u64::MAX, 1);
    for time in ["9999-12-30T00:00:00Z", "0000-01-01T00:00:00Z"] {
        log.push("suppressed", json!({"count": u64::MAX, "time": time, "seq": u64::MAX}));
    }
    let desk = Desk::with(log.refuse("b.test:443").text());
    let most = u64::MAX;
    let totals = json!({"allowed": 2, "denied": 1, "suppressed": most, "bytes_up": most, "bytes_down": most});
    for command in ["summary", "refusals"] {
        assert_has(&desk.json(&format!("log {command} log.jsonl"))["totals"], totals.clone());
    }
    let replay = desk.json("log replay --allow a.test log.jsonl");
    assert_has(&replay["totals"], json!({"decisions": 3, "suppressed": most}));
    for command in ["show", "summary", "export --run r --format html"] {
        desk.run(&format!("log {command} log.jsonl")).success().says("16.0 EiB").says("b.test");
    }
}

#[test]
fn the_commands_default_to_the_folder_of_exec_and_take_its_last_run() {
    let desk = Desk::new();
    let command = |arguments: &str| {
        let mut command = desk.command(arguments);
        command.env("XDG_STATE_HOME", desk.path("state"));
        command
    };
    command("log summary").run().exits(2).says("has logged no run");

    let started = |run, hour| {
        Log::start(
            run,
            &format!("0000000{hour}"),
            None,
            json!({"time": format!("2020-01-01T0{hour}:00:00Z")}),
        )
    };
    // `again` has the oldest start and the newest, and is neither the last by name nor the last written.
    let again = started("again", 1).end().text() + &started("again", 3).refuse("new.test:443").end().text();
    let other = started("other", 2).refuse("old.test:443").end().text();
    desk.write("state/outgate/again.jsonl", &again).write("state/outgate/other.jsonl", &other);

    command("log summary").run().success().says("new.test").says("old.test").says("state/outgate");
    for name in ["show", "summary", "refusals", "suggest", "export", "replay --allow new.test"] {
        command(&format!("log {name} --last")).run().success().says("new.test").never_says("old.test");
    }
    command("log verify --last").run().success().says("in 2 chains");
    command("log summary - --last")
        .run_with_input(again + &other)
        .success()
        .says("new.test")
        .never_says("old.test");
    command("log summary --last --run other").run().exits(2);
}

#[test]
fn a_markdown_summary_keeps_the_text_of_a_log_in_code_spans() {
    let mut log = Log::new("r");
    log.tunnel("github.com:443", 1, 2048).refuse("a.test:443").refuse("x`|\n![i](u) @me <b>:443");
    log.push("suppressed", json!({"count": 7, "reason": "AUTH_FAILED"})).end();
    let desk = Desk::with(log.text());
    let ran = desk.run("log summary log.jsonl --format markdown").success();
    for line in [
        "## Egress of `r`",
        "| 1 | `CONNECT github.com:443` | 1 B | 2.0 KiB |  |",
        "### Refused: 2 requests",
        "| 1 | `CONNECT a.test:443` | `HOST_NOT_ALLOWED` |",
        r"| 1 | `CONNECT x'\u{7c}\n![i](u) @me <b>:443` | `HOST_NOT_ALLOWED` |",
        "| 7 | `AUTH_FAILED` |",
    ] {
        assert!(ran.stdout.lines().any(|found| found == line), "no {line} in {ran}");
    }
    assert_eq!(desk.run("log summary log.jsonl --format json").json(), desk.json("log summary log.jsonl"));

    desk.write("log.jsonl", log.text().replace("a.test", "b.test"));
    let edited = desk.run("log summary log.jsonl --format markdown");
    assert!(edited.stdout.contains("> **Warning:** `this log does not verify"), "{edited}");
}
