//! Lists as `serve` loads and applies them.
//!
//! Only an exception opens loopback, so a name that a list allows gets as far as the guard:
//! `ADDRESS_LOOPBACK` here means that the name passed.

use crate::fixtures::*;

const PASSED: &str = "ADDRESS_LOOPBACK";
const REFUSED: &str = "HOST_NOT_ALLOWED";

#[test]
fn a_list_means_the_same_however_it_was_saved() {
    let clean = "a.example.test\n*.b.example.test\n^c\\.example\\.test$\n";
    let messy = "\u{feff}A.Example.Test  \r\n# no.example.test\r\n\r\n\t*.b.example.test # builds\r\n  ^c\\.example\\.test$";
    let utf16: Vec<u8> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();

    for list in [clean.as_bytes(), messy.as_bytes(), &utf16] {
        let hosts = ["a.example.test", "x.y.b.example.test", "c.example.test", "b.example.test", NO];
        assert_eq!(verdicts(list, &hosts), [PASSED, PASSED, PASSED, REFUSED, REFUSED]);
    }
}

#[test]
fn a_rule_that_cannot_work_stops_the_start() {
    with_list(&website(), "a.example.test\napi-*.example.test\n")
        .run()
        .exits(2)
        .says("allow.txt:2")
        .says("^api-");
}

#[test]
fn an_alternation_with_a_loose_branch_stops_the_start() {
    for rule in [r"a\.example\.test|b\.example\.test", r"^a\.example\.test|b\.example\.test$"] {
        with_list(&website(), rule).run().exits(2).says("allow.txt:1");
    }
    let hosts = ["a.example.test.no.test", "xb.example.test", "b.example.test"];
    assert_eq!(verdicts(r"^(a\.example\.test|b\.example\.test)$", &hosts), [REFUSED, REFUSED, PASSED]);
}

#[test]
fn a_dot_in_a_name_is_only_a_dot() {
    assert_eq!(verdicts("a.b.example.test", &["axb.example.test", "a.b.example.test"]), [REFUSED, PASSED]);

    let origin = website();
    with_list(&origin, r".*example\.test").run().exits(2).says("allow.txt:1");
    let warned = with_list(&origin, r"^.*example\.test$").start().stderr();
    assert!(warned.contains("warning") && warned.contains("allow.txt:1"), "{warned}");
}

#[test]
fn an_empty_list_allows_nothing_and_a_missing_one_stops_the_start() {
    for list in ["", "# a.example.test\n"] {
        assert_eq!(verdicts(list, &["a.example.test"]), [REFUSED]);
    }
    setup(&policy(&website(), "allowlists: [absent.txt]")).run().exits(2).says("absent.txt");
}

#[test]
fn deny_wins_over_allow_and_over_an_exception() {
    let origin = website();
    let keys = format!("allow: ['{}'], deny: ['^no\\.example\\.test$']", origin.authority(NO));
    let proxy = setup(&policy_for(&[(OK, &origin), (NO, &origin)], &keys)).start();

    proxy.get(&origin.url(NO, "/")).assert_refused(403, "HOST_DENIED");
    assert_has(&proxy.record(json!({"host": NO})), json!({"rule": "policy.yaml:2"}));
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn an_expired_exception_opens_nothing() {
    let origin = website();
    let expired = exception(OK2, &origin).replace("2999-01-01", "2020-01-01");
    let proxy =
        setup(&format!("environments: {{default: {{exceptions: [{}, {expired}]}}}}", exception(OK, &origin)))
            .start();

    proxy.get(&origin.url(OK2, "/")).assert_refused(403, "EXCEPTION_EXPIRED");
    assert_nothing_left(&proxy, &origin);
}

#[test]
fn report_mode_lets_names_past_the_list_but_not_past_the_other_checks() {
    let origin = website();
    let proxy = serve(&origin, &format!("mode: report, ports: [{}], deny: [{NO}]", origin.port()));

    proxy.get(&origin.url(NO, "/")).assert_refused(403, "HOST_DENIED");
    assert_nothing_left(&proxy, &origin);

    proxy.get(&origin.url("unlisted.example.test", "/")).assert_refused(403, PASSED);
    assert_eq!(proxy.dns.names(), [OK, "unlisted.example.test"]);
    assert_eq!(origin.connections().len(), 1);
}

#[test]
fn explain_gives_the_verdict_of_the_live_path() {
    let origin = website();
    let proxy = with_list(&origin, "*.b.example.test\n").start();

    for authority in [
        origin.authority(OK),
        origin.authority(NO),
        origin.authority("a.b.example.test"),
        origin.authority("127.0.0.1"),
    ] {
        proxy.get(&format!("http://{authority}/"));
        let live = proxy.records(json!({"event": "decision"})).pop().unwrap();
        let explained =
            proxy.command(&["explain", &authority, "--config", "policy.yaml", "--resolve", "--json"]).json();
        assert_has(
            &explained,
            json!({"verdict": live["verdict"], "reason": live["reason"], "rule": live["rule"]}),
        );
    }
}

fn with_list(origin: &Origin, list: impl AsRef<[u8]>) -> Setup {
    setup(&policy(origin, &format!("ports: [{}], allowlists: [allow.txt]", origin.port())))
        .file("allow.txt", list)
}

/// The reason that each host gets under `list`. Only those that passed may have been looked up.
#[track_caller]
fn verdicts(list: impl AsRef<[u8]>, hosts: &[&str]) -> Vec<String> {
    let origin = website();
    let proxy = with_list(&origin, list).start();
    let verdicts: Vec<_> = hosts.iter().map(|host| proxy.get(&origin.url(host, "/")).phrase).collect();
    for (host, verdict) in hosts.iter().zip(&verdicts) {
        assert_eq!(proxy.dns.names().contains(&host.to_string()), verdict == PASSED, "{host}");
    }
    proxy.get(&origin.url(OK, "/")).assert_status(200);
    assert_eq!(origin.connections().len(), 1);
    verdicts
}
