//! The secret goes to its host and nowhere else, and no other credential does.

use std::fs;

use outgate::policy::inspect::{KEY_FIELDS, KEY_PARAMETERS};

use crate::fixture::*;
use crate::support::*;

#[test]
fn the_secret_takes_the_form_that_the_entry_names() {
    for (keys, field, sent, expected) in [
        ("header: X-Key, value: '{secret}'", "x-key", STAND_IN.into(), SECRET.into()),
        (
            "header: x-key, value: 'k=\"{secret}\"'",
            "x-key",
            format!("k=\"{STAND_IN}\""),
            format!("k=\"{SECRET}\""),
        ),
        ("stand_in: sk-fake", "authorization", "bearer sk-fake".into(), format!("Bearer {SECRET}")),
        (
            "basic: robot",
            "authorization",
            basic(&format!("me:{STAND_IN}")),
            basic(&format!("robot:{SECRET}")),
        ),
        ("basic: robot", "authorization", basic(&format!("{STAND_IN}:")), basic(&format!("robot:{SECRET}"))),
    ] {
        let host = Inspected::start(&format!("credential: {{{keys}, from: {{env: REAL_KEY}}}}"));
        for fields in [format!("{field}: {sent}\r\n"), String::new(), format!("Connection: {field}\r\n")] {
            host.ask("GET /", &fields).assert_status(200);
            assert_eq!(host.received(field), [expected.as_str()], "{keys}");
        }
        host.proxy.record(json!({"method": "GET", "brokered": true, "protocol": "https"}));
    }
}

#[test]
fn the_stand_in_is_replaced_nowhere_else() {
    let host = Inspected::start(KEYED);
    let fields = format!("Authorization: Bearer {STAND_IN}\r\nUser-Agent: {STAND_IN}\r\n");
    host.send(&format!("POST /{STAND_IN}?key={STAND_IN}"), &fields, STAND_IN).assert_status(200);
    assert_eq!(String::from_utf8_lossy(&host.origin.received()).matches(SECRET).count(), 1);
    assert_eq!(host.received("x-api-key"), [SECRET]);
    assert!(host.received("authorization").is_empty());
}

#[test]
fn every_documented_place_for_a_key_is_checked() {
    let docs = include_str!("../../docs/reference/inspection.md");
    let host = Inspected::start(KEYED);
    for name in KEY_FIELDS {
        assert!(docs.contains(&format!("`{name}`")), "{name} is not in the docs");
        host.ask("GET /", &format!("{}: mine\r\n", name.to_uppercase()))
            .assert_refused(403, "FOREIGN_CREDENTIAL");
    }
    for name in KEY_PARAMETERS {
        assert!(docs.contains(&format!("`{name}`")), "{name} is not in the docs");
        host.ask(&format!("GET /?a=1&{name}=mine"), "").assert_refused(403, "FOREIGN_CREDENTIAL");
    }
    host.ask("GET /?page_token=1&keyword=2", "").assert_status(200);
    assert_eq!(host.seen().len(), 1);
}

#[test]
fn a_foreign_key_cannot_hide_beside_the_stand_in() {
    let host = Inspected::start(KEYED);
    for fields in [
        format!("x-api-key: {STAND_IN}\r\nx-api-key: mine\r\n"),
        format!("x-api-key: {STAND_IN}, mine\r\n"),
        format!("x-api-key: {STAND_IN}\r\nAuthorization: Bearer mine\r\n"),
        format!("Authorization: {}\r\n", basic(&format!("{STAND_IN}:mine"))),
        "x_api_key: mine\r\n".into(),
    ] {
        host.ask("GET /", &fields).assert_refused(403, "FOREIGN_CREDENTIAL");
    }
    for query in ["%6Bey=mine", "a=1;KEY=mine", "access.token=mine", "token[]=mine", "+key=mine"] {
        host.ask(&format!("GET /?{query}"), "").assert_refused(403, "FOREIGN_CREDENTIAL");
    }
    assert!(host.origin.received().is_empty());

    host.ask("GET /", &format!("Authorization: {}\r\n", basic(&format!("mine:{STAND_IN}"))))
        .assert_status(200);
    assert!(host.received("authorization").is_empty());
}

#[test]
fn cookies_are_dropped_only_where_a_credential_is_brokered() {
    for (keys, kept) in [(KEYED, false), ("", true)] {
        let serve = |_: &Request| Response::ok("").with("Set-Cookie", "a=1").with("set-cookie", "b=2");
        let host = Inspected::with(keys, |at| at.http(serve), |setup| setup);
        let reply = host.ask("GET /", "Cookie: session=mine\r\ncookie: other=mine\r\n");
        assert_eq!(reply.assert_status(200).header("set-cookie").is_some(), kept);
        assert_eq!(host.received("cookie").join("; "), if kept { "session=mine; other=mine" } else { "" });
    }
}

#[test]
fn a_file_is_read_again_when_it_changes() {
    let keys = "credential: {header: x-api-key, from: {file: key.txt}}";
    let host = Inspected::with(keys, answering, |setup| setup.file("key.txt", "first\n"));
    let file = host.proxy.path("key.txt");
    for (content, secret) in
        [(&b"first\n"[..], "first"), (b"other\n", "other"), (b"\xef\xbb\xbfmarked\r\n", "marked")]
    {
        write(&file, content);
        host.ask("GET /", "").assert_status(200);
        assert_eq!(host.received("x-api-key"), [secret]);
        // By now the file is old enough for outgate to go by its stamp, which the next write must change.
        std::thread::sleep(std::time::Duration::from_millis(100));
        host.ask("GET /", "").assert_status(200);
    }

    for content in ["", "\n", "a\r\nX-Injected: b", &"a".repeat(20_000)] {
        write(&file, content);
        host.ask("GET /", "").assert_refused(503, "CREDENTIAL_UNAVAILABLE");
    }
    fs::remove_file(&file).unwrap();
    host.ask("GET /", "").assert_refused(503, "CREDENTIAL_UNAVAILABLE");
    assert_eq!(host.seen().len(), 6);
    wait_until("a warning", || host.proxy.stderr().contains("key.txt: it gave no text"));
}

#[test]
fn a_missing_secret_stops_the_start_and_a_reload() {
    let host = Inspected::start(KEYED);
    for (from, message) in
        [("env: NO_SUCH_KEY", "variable NO_SUCH_KEY: it is not set"), ("file: no.txt", "no.txt")]
    {
        let broken = policy(&format!("credential: {{from: {{{from}}}}}"), &host.origin);
        setup(&broken, &host.origin, &Ca::generate()).run().exits(2).says("policy.yaml:6").says(message);
        assert_has(&host.proxy.reload(&broken), json!({"action": "reload_failed"}));
    }
    host.ask("GET /", "").assert_status(200);
    assert_eq!(host.received("x-api-key"), [SECRET]);
}

#[test]
fn a_run_that_has_ended_gets_no_secret_on_a_connection_that_it_kept() {
    let host = Inspected::start(KEYED);
    let run = host.proxy.start_run(json!({"env": "default"}));
    let mut client = host.open_with(&run.authorization());
    client.exchange(host.head("GET /live", "")).assert_status(200);
    host.proxy.control(&["run", "stop", &run.id]).success();

    let _closed = std::io::Write::write_all(&mut client, host.head("GET /ended", "").as_bytes());
    client.rest();
    assert_eq!(host.seen(), ["GET /live"]);
}

#[test]
fn the_canary_is_in_nothing_that_outgate_writes() {
    for from in ["env: REAL_KEY", "file: key.txt", &format!("command: [/bin/sh, -xc, 'echo {SECRET}']")] {
        let keys = format!("requests: ['GET /ok']\ncredential: {{header: x-api-key, from: {{{from}}}}}");
        let mut host = Inspected::with(&keys, answering, |setup| {
            setup
                .file("key.txt", SECRET)
                .args(&["--run", "job"])
                .env("RUST_LOG", "trace")
                .env("RUST_BACKTRACE", "full")
        });
        let mut written = String::new();
        for (line, fields) in
            [("GET /ok", ""), ("TRACE /ok", ""), ("GET /no", ""), ("GET /ok", "x-api-key: mine\r\n")]
        {
            written += &format!("{:?}", host.ask(line, fields));
        }
        assert_eq!(host.received("x-api-key"), [SECRET]);
        written += &host.proxy.scrape("/metrics").text();
        host.proxy.hang_up();
        host.proxy.stop();

        written += &(host.proxy.log_text() + &host.proxy.stderr());
        for command in [
            "check --config policy.yaml",
            "check --config policy.yaml --json",
            "log show log",
            "log export log --run job --format csv",
            "log export log --run job --format html",
        ] {
            written += &host.proxy.command(&command.split(' ').collect::<Vec<_>>()).success().output();
        }
        assert!(written.contains("x-api-key") && !written.contains(SECRET), "{from}");
    }
}

#[test]
fn a_run_that_moves_to_another_environment_leaves_the_secret_behind() {
    let host = Inspected::start(KEYED);
    let exception = exception(HOST, &host.origin);
    let rest = format!(
        "    clients: []\n  plain: {{clients: [], exceptions: [{exception}], inspect: [{{host: {HOST}}}]}}\n"
    );
    assert_has(&host.proxy.reload(&(policy(KEYED, &host.origin) + &rest)), json!({"action": "reload"}));
    let run = host.proxy.start_run(json!({"env": "default"}));
    let mut client = host.open_with(&run.authorization());
    client.exchange(host.head("GET /", "")).assert_status(200);
    assert_eq!(host.received("x-api-key"), [SECRET]);

    host.proxy.control(&["run", "move", &run.id, "--env", "plain"]).success();
    client.exchange(host.head("GET /", "")).assert_status(200);
    assert!(host.received("x-api-key").is_empty());
}
