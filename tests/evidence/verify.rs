//! `log verify` against accidents, and against a forger who has everything but the key.

use outgate::audit::read::{Signatures, read_bytes};
use serde_json::{Value, json};

use crate::support::assert_has;
use crate::writer::{Log, join, merge, rechain};
use crate::{Desk, each};

/// Twelve lines: `run_start`, a seal, three tunnels, a seal (line 9), two refusals and `run_end`.
fn signed_run() -> (Desk, Log) {
    let desk = Desk::new();
    let mut log = Log::signed("audit-7", &desk.key("k"));
    log.tunnel("github.com:443", 10, 20).tunnel("github.com:443", 30, 40).tunnel("github.com:443", 50, 60);
    log.seal().refuse("a.test:443").refuse("b.test:443").end();
    desk.write("log.jsonl", log.text());
    (desk, log)
}

#[track_caller]
fn first_fault(desk: &Desk, lines: &[String], flags: &str) -> Value {
    let ran = desk.write("changed", join(lines)).run(format!("log verify changed --json {flags}").trim());
    let result = ran.exits(1).json();
    assert_has(&result, json!({"ok": false, "proof": "none"}));
    result["faults"][0].clone()
}

fn without_signatures(lines: &[String], more: Value) -> Vec<String> {
    let strip =
        |line: &String| merge(merge(serde_json::from_str(line).unwrap(), json!({"sig": null})), more.clone());
    rechain(&lines.iter().map(|line| strip(line).to_string()).collect::<Vec<_>>())
}

#[test]
fn it_claims_a_signature_only_for_a_key_that_was_given() {
    let (desk, _) = signed_run();
    desk.run("log verify log.jsonl --key k.pub")
        .success()
        .says("12 records in 1 chain, whole from start to end");
    assert_has(&desk.json("log verify log.jsonl --key k.pub"), json!({"ok": true, "proof": "signed"}));

    desk.run("log verify log.jsonl").success().says("accidents, not forgery").says("give yours with --key");
    assert_eq!(desk.json("log verify log.jsonl")["proof"], "hashes");
    desk.write("plain", Log::new("r").end().text());
    desk.run("log verify plain")
        .success()
        .says("accidents, not forgery")
        .says("a whole chain could be missing");
}

#[test]
fn it_names_the_line_that_was_changed_wherever_that_is() {
    let (desk, Log { lines, .. }) = signed_run();
    for at in 1..lines.len() - 1 {
        let changed = |change: &dyn Fn(&mut Vec<String>), kind: &str| {
            let mut lines = lines.clone();
            change(&mut lines);
            assert_has(&first_fault(&desk, &lines, "--key k.pub"), json!({"kind": kind, "line": at + 1}));
        };
        let retimed = lines[at].replace("2026-12-25", "2026-12-24");
        let is_seal = lines[at].contains("\"sig\"");
        changed(&|lines| lines[at] = retimed.clone(), if is_seal { "bad_signature" } else { "edited" });
        changed(&|lines| drop(lines.remove(at)), "dropped");
        changed(&|lines| lines.swap(at, at + 1), "reordered");
        changed(&|lines| lines[at..].rotate_right(1), "reordered");
        changed(
            &|lines| lines.insert(at, retimed.clone()),
            if is_seal { "bad_signature" } else { "inserted" },
        );
        changed(&|lines| lines.insert(at, lines[at - 1].replace("2026", "2025")), "inserted");
        changed(&|lines| lines.insert(at, lines[at + 1].replace("2026", "2025")), "inserted");
        changed(&|lines| lines[at] = lines[at].replace("\"seq\":", "\"seq\":7"), "edited");
        changed(&|lines| lines[at].truncate(120), "damaged");
        changed(
            &|lines| lines[at] = lines[at].replace("\":", "\": "),
            if is_seal { "unsigned" } else { "edited" },
        );
    }
    desk.run("log verify changed").exits(1).says("FAILED").says("changed line 11: edited");
}

#[test]
fn no_single_byte_can_change_unnoticed_or_be_blamed_on_another_line() {
    let desk = Desk::new();
    let key = desk.key("k");
    let text = Log::signed("r", &key).tunnel("github.com:443", 1, 2).end().text().into_bytes();
    let mut line = 1;
    for at in 0..text.len() {
        let mut bytes = text.clone();
        bytes[at] ^= 1 << (at % 3);
        let reading = read_bytes(&bytes, Signatures::Require(vec![key.public()]), &mut |_| Ok(())).unwrap();
        let blamed = reading.verify(false).faults.first().and_then(|fault| Some(fault.place.as_ref()?.line));
        assert_eq!(blamed, Some(line), "{}", String::from_utf8_lossy(&bytes));
        line += u64::from(text[at] == b'\n');
    }
}

#[test]
fn a_missing_start_or_end_and_an_empty_input_fail() {
    let (desk, Log { lines, .. }) = signed_run();
    assert_has(&first_fault(&desk, &lines[2..], "--allow-open"), json!({"kind": "missing_start", "line": 1}));
    assert_has(&first_fault(&desk, &lines[..9], "--key k.pub"), json!({"kind": "missing_end", "line": 9}));
    assert_eq!(first_fault(&desk, &[], "--allow-open")["kind"], "empty");
    assert_eq!(first_fault(&desk, &["outgate: ready".into()], "--allow-open")["kind"], "empty");
    assert_eq!(first_fault(&desk, &rechain(&lines[2..]), "")["kind"], "edited");
}

#[test]
fn a_log_signed_by_another_key_or_by_none_fails() {
    let (desk, Log { lines, .. }) = signed_run();
    desk.key("other");
    assert_has(&first_fault(&desk, &lines, "--key other.pub"), json!({"kind": "wrong_key", "line": 1}));
    assert_eq!(first_fault(&desk, &Log::new("r").end().lines, "--key k.pub")["kind"], "unsigned");
}

#[test]
fn a_forger_who_recomputes_every_hash_is_caught_by_the_signatures() {
    let (desk, Log { mut lines, .. }) = signed_run();
    let flags = "--key k.pub --allow-open";
    lines.drain(4..6);
    let fault = first_fault(&desk, &rechain(&lines), flags);
    assert_has(&fault, json!({"kind": "bad_signature", "line": 7}));
    assert!(fault["message"].as_str().unwrap().contains("rewritten at or after changed line 3"));

    assert_eq!(first_fault(&desk, &without_signatures(&lines, json!({})), flags)["kind"], "unsigned");
    assert_eq!(
        first_fault(&desk, &without_signatures(&lines, json!({"key": null})), flags)["kind"],
        "unsigned"
    );
    lines.retain(|line| !line.contains("\"sig\""));
    assert_eq!(first_fault(&desk, &rechain(&lines), flags)["kind"], "unsigned");
}

#[test]
fn a_forger_cannot_bring_in_a_key_of_their_own_by_a_restart() {
    let desk = Desk::new();
    let (mut log, other) = (Log::signed("r", &desk.key("k")), desk.key("other"));
    log.push("control", json!({"action": "restart", "key": other.public_base64()}));
    log.key = Some(other);
    log.seal().refuse("a.test:443").end();
    assert_has(&first_fault(&desk, &log.lines, "--key k.pub"), json!({"kind": "wrong_key", "line": 3}));
    desk.run("log verify changed --key k.pub --key other.pub").success().says("went through a crash");
}

#[test]
fn nothing_can_be_added_after_the_end_or_beside_the_chain() {
    let (desk, mut log) = signed_run();
    let (flags, whole) = ("--key k.pub --allow-open", log.lines.clone());
    log.refuse("late.test:443");
    assert_has(&first_fault(&desk, &log.lines, flags), json!({"kind": "inserted", "line": 13}));

    let mut beside =
        Log::start("audit-7", "00000001", None, json!({"key": log.key.unwrap().public_base64()}));
    let lines = [&whole[..], &beside.tunnel("github.com:443", 1, 1).lines].concat();
    assert_has(&first_fault(&desk, &lines, flags), json!({"kind": "unsigned", "line": 13}));

    let stray = json!({"event": "decision", "host": "a.test", "verdict": "allow"}).to_string();
    assert_has(
        &first_fault(&desk, &[whole, vec![stray]].concat(), flags),
        json!({"kind": "damaged", "line": 13}),
    );
}

#[test]
fn a_repeated_line_passes_only_if_it_is_the_same() {
    let (desk, Log { lines, .. }) = signed_run();
    let mut twice = [&lines[..], &lines[..6]].concat();
    desk.write("twice", join(&twice)).run("log verify twice --key k.pub").success().says("6 duplicate lines");
    twice[17] = twice[17].replace("\"bytes_up\":30", "\"bytes_up\":3");
    assert_has(&first_fault(&desk, &twice, "--key k.pub"), json!({"kind": "inserted", "line": 18}));
}

#[test]
fn allow_open_passes_every_prefix_and_says_what_is_not_signed() {
    let (desk, log) = signed_run();
    let (text, keys) = (log.text(), vec![log.key.as_ref().unwrap().public()]);
    for end in (log.lines[0].len()..text.len() - 1).step_by(7) {
        let reading =
            read_bytes(&text.as_bytes()[..end], Signatures::Require(keys.clone()), &mut |_| Ok(())).unwrap();
        assert!(reading.verify(true).ok && !reading.verify(false).ok, "{}", &text[..end]);
    }

    desk.write("killed", &text[..text.len() - 50]);
    let ran = desk.run("log verify killed --key k.pub --allow-open").success().never_says("whole from start");
    ran.says("the given key signed 9")
        .says("no signature covers 2 records")
        .says("1 torn line, killed line 12");
    assert_eq!(desk.json("log verify killed --key k.pub --allow-open")["proof"], "signed_in_part");
}

#[test]
fn allow_open_does_not_pass_a_long_stretch_without_seals() {
    let desk = Desk::new();
    let mut log = Log::signed("r", &desk.key("k"));
    log.refuse("a.test:443").wait(3600).refuse("a.test:443");
    desk.write("jumped", log.text()).run("log verify jumped --key k.pub --allow-open").success();
    log.wait(10).refuse("a.test:443").wait(10).refuse("a.test:443");
    assert_has(
        &first_fault(&desk, &log.lines, "--key k.pub --allow-open"),
        json!({"kind": "unsigned", "line": 3}),
    );
}

#[test]
fn a_later_chain_vouches_for_the_one_before() {
    let (desk, first) = signed_run();
    let next = |fields| Log::start("audit-7", "00000002", first.key.as_ref(), fields).end().lines.clone();
    let linked = next(json!({"previous": first.head()}));
    desk.write("second", join(&linked));
    desk.run("log verify second log.jsonl --key k.pub").success().says("2 chains").never_says("not linked");

    let flags = "--key k.pub --allow-open";
    assert_eq!(first_fault(&desk, &linked, flags)["kind"], "missing_chain");
    assert_eq!(first_fault(&desk, &[&first.lines[..9], &linked].concat(), flags)["kind"], "missing_chain");

    desk.write("unlinked", join(&next(json!({}))));
    desk.run("log verify log.jsonl unlinked --key k.pub")
        .success()
        .says("not linked, so a whole one could be missing");
}

#[test]
fn it_names_started_runs_that_are_absent_and_verifies_one_run_among_many() {
    let mut process = Log::start("proxy", "00000001", None, json!({"kind": "process"}));
    for run in ["here", "gone"] {
        process.push("control", json!({"action": "run_start", "subject": run}));
    }
    let desk = Desk::with(process.text() + &Log::new("here").end().text());
    desk.run("log verify log.jsonl --allow-open").success().says("1 run that this input does not hold: gone");
    assert_eq!(
        each(&desk.run("log verify log.jsonl --json").exits(1).json()["faults"], "run"),
        json!(["proxy"])
    );
    desk.run("log verify log.jsonl --run here").success();
}
