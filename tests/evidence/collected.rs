//! Logs as people collect them. Whatever the form, the export must be the lines that outgate wrote.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::support::{Run, assert_has};
use crate::writer::{Log, join};
use crate::{Desk, each};

const STAMP: &str = "2026-12-25T05:47:10.123456789+01:00";

fn log() -> Log {
    let labels = json!({"labels": {"note": "café 日本 🦀, at 2026-01-01T00:00:00Z {\"v\":1,\"time\":\" "}});
    let mut log = Log::start("audit-7", "5f0c9a1e", None, labels);
    log.tunnel("github.com:443", 10, 20).refuse("a.test:443").tunnel("github.com:443", 30, 40).end();
    log
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Each line in chunks of 90 characters, as an engine stores a long one.
fn chunked(text: &str, store: impl Fn(&str) -> String) -> Vec<u8> {
    let chunks =
        |line: &str| line.chars().collect::<Vec<_>>().chunks(90).map(String::from_iter).collect::<Vec<_>>();
    text.split_inclusive('\n').flat_map(chunks).map(|chunk| store(&chunk)).collect::<String>().into_bytes()
}

#[test]
fn every_form_gives_back_the_same_lines() {
    let text = log().text();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let prefixed =
        |prefix: &str| text.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>().into_bytes();
    let forms = [
        (
            "diagnostics",
            format!("outgate: ready\n\n{}", text.replace('\n', "\noutgate: warning {x}\n")).into_bytes(),
        ),
        ("timestamps", prefixed(&format!("{STAMP} "))),
        ("compose", prefixed("\x1b[36mproxy-1  | \x1b[0m")),
        ("compose with timestamps", prefixed(&format!("proxy-1  | {STAMP} "))),
        ("journal", prefixed("Dec 25 04:47:10 host outgate[812]: ")),
        ("timestamps on chunks", chunked(&text, |chunk| format!("{STAMP} {chunk}"))),
        ("names and timestamps on chunks", chunked(&text, |chunk| format!("proxy {STAMP} {chunk}"))),
        (
            "json-file",
            chunked(&text, |chunk| format!("{}\n", json!({"log": chunk, "stream": "stdout", "time": STAMP}))),
        ),
        (
            "k8s-file",
            chunked(&text, |chunk| match chunk.strip_suffix('\n') {
                Some(last) => format!("{STAMP} stdout F {last}\n"),
                None => format!("{STAMP} stdout P {chunk}\n{STAMP} stderr F outgate: ready\n"),
            }),
        ),
        ("BOM and CRLF", windows.clone().into_bytes()),
        ("CR", text.replace('\n', "\r").into_bytes()),
        ("no final newline", text.trim_end().into()),
        ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&windows, u16::to_be_bytes)),
        ("UTF-16 without BOM", utf16(&text, u16::to_le_bytes)),
        ("gzip", gzip(&text)),
        ("gzip in two members", [gzip(&text.as_bytes()[..500]), gzip(&text.as_bytes()[500..])].concat()),
        ("gzip of UTF-16", gzip(utf16(&windows, u16::to_le_bytes))),
        ("twice", [text.trim_end(), &windows].concat().into_bytes()),
        ("NUL after a power loss", [text.as_bytes(), &[0; 4096]].concat()),
    ];
    for (name, bytes) in forms {
        let desk = Desk::with(&bytes);
        assert_eq!(desk.run("log export log.jsonl --run audit-7").success().stdout, text, "{name}");
        desk.command("log verify -").run_with_input(&bytes).success();
    }
}

#[test]
fn every_reader_says_what_it_skipped() {
    let mut lines = log().lines;
    lines[3] = lines[3].replace("\"port\":443", "\"port\":\"https\"");
    let text = format!("outgate: ready\n{}{}\nbye\n{}", join(&lines), lines[1], &lines[2][..150]);
    let desk = Desk::with(text);
    let commands =
        ["show", "summary", "refusals", "suggest", "replay --allow a.test", "export --run audit-7"];
    for command in commands {
        let told = desk.run(&format!("log {command} log.jsonl")).success().stderr;
        for part in [
            "skipped 2 lines with no record (first: log.jsonl line 1)",
            "skipped 1 duplicate line",
            "skipped 1 damaged line, log.jsonl line 5",
            "skipped 1 torn line, log.jsonl line 11",
            "does not verify",
        ] {
            assert!(told.contains(part), "{command}: {told}");
        }
    }
    let skipped = &desk.json("log summary log.jsonl")["skipped"];
    assert_has(skipped, json!({"other": 2, "duplicates": 1, "damaged": 1, "torn": 1}));
    assert_eq!(desk.write("clean", log().text()).run("log summary clean").success().stderr, "");
}

#[test]
fn a_record_is_found_behind_a_torn_one() {
    let (killed, next) = (log().text(), Log::start("audit-7", "00000002", None, json!({})).end().text());
    for between in ["", "outgate: listening on 127.0.0.1:8888\n"] {
        let desk = Desk::with([&killed[..killed.len() - 40], between, &next].concat());
        let result = desk.json("log verify log.jsonl --allow-open");
        assert_eq!(each(&result["chains"], "records"), json!([6, 2]));
        assert_has(&result["skipped"], json!({"torn": 1, "damaged": 0}));
    }
}

#[test]
fn overlapping_files_are_read_in_any_order_even_if_one_ends_in_mid_line() {
    let log = log();
    let desk = Desk::new();
    desk.write("a", join(&log.lines[..3]) + &log.lines[3][..130]).write("c", gzip(join(&log.lines[4..])));
    for sources in ["a - c", "c - a", "- c a", "c a - a"] {
        let run = |command: &str| {
            desk.command(&format!("{command} {sources}")).run_with_input(join(&log.lines[1..5]))
        };
        assert_eq!(run("log export --run audit-7").success().stdout, log.text());
        assert_eq!(run("log show --json").success().stdout, log.text());
        run("log verify").success();
    }
}

#[test]
fn a_folder_is_read_by_segment_even_if_the_clock_went_back() {
    let mut log = Log::new("r");
    log.open("github.com:443").wait(-3600).transfer("progress", "github.com:443", [1, 1], json!({}));
    log.wait(-3600).transfer("close", "github.com:443", [5, 6], json!({"reason": "CLOSED"})).end();
    let desk = Desk::new();
    desk.write("log/r@000001.jsonl.gz", gzip(join(&log.lines[..2])))
        .write("log/r@000002.jsonl", join(&log.lines[2..3]));
    desk.write("log/r.jsonl", join(&log.lines[3..]))
        .write("log/state/r.jsonl", "{\"v\":1,")
        .write("log/notes.md", "");

    desk.run("log verify log").success().says("did not read log/notes.md").never_says("state");
    assert_eq!(desk.run("log show log --json").success().stdout, log.text());

    // As `cat log/*` would order them: the counts are still right, and the order is reported.
    desk.write("cat", join(&log.lines[3..]) + &join(&log.lines[..3]));
    assert_has(
        &desk.json("log summary cat")["totals"],
        json!({"allowed": 1, "bytes_up": 5, "bytes_down": 6, "unclosed": 0}),
    );
    desk.run("log verify cat").exits(1).says("reordered");

    std::fs::remove_file(desk.path("log/r@000002.jsonl")).unwrap();
    desk.run("log verify log").exits(1).says("log/r.jsonl line 1: dropped: seq 3 is missing");
}

#[test]
fn an_unknown_run_is_an_error_that_lists_the_known_ones() {
    let desk = Desk::new();
    desk.write("log/a.jsonl", Log::new("a").text()).write("log/b.jsonl", Log::new("b").text());
    let commands = ["show", "summary", "refusals", "suggest", "replay --allow a.test", "verify", "export"];
    for command in commands.into_iter().chain(["export --format csv", "export --format html"]) {
        let ran = desk
            .run(&format!("log {command} log --run c"))
            .exits(2)
            .says("no run c in this log; it holds a, b");
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn what_is_not_a_log_is_an_error_and_never_an_empty_report() {
    let desk = Desk::new();
    desk.run("log summary missing").exits(2).says("cannot read missing");
    desk.write("empty", "").run("log summary empty").exits(1).says("no outgate records");
    desk.write("noise", crate::support::noise(5000))
        .run("log refusals noise")
        .exits(1)
        .says("no outgate records");
    let pretty = serde_json::to_string_pretty(&crate::support::log::parse(&log().text())).unwrap();
    desk.write("pretty", pretty).run("log summary pretty").exits(1).says("must stand on one line");
    desk.write("zst", b"\x28\xb5\x2f\xfd....").run("log summary zst").exits(2).says("zstd; unpack it first");
    desk.write("v2", log().text().replace("{\"v\":1,", "{\"v\":2,"))
        .run("log summary v2")
        .exits(1)
        .says("format version 2");
}

#[test]
fn later_fields_events_and_reasons_are_no_damage() {
    let mut log = Log::new("r");
    log.push("control", json!({"action": "later", "host": {"of": "another shape"}}))
        .push("later", json!({"id": "x"}));
    log.push("decision", json!({"id": 9, "verdict": "deny", "reason": "LATER", "more": [1]})).end();
    let desk = Desk::with(log.text());
    desk.run("log verify log.jsonl").success().never_says("skipped");
    desk.run("log refusals log.jsonl").success().says("1x (no valid target)  LATER");
}

#[test]
fn a_cut_gzip_file_gives_what_it_has_and_does_not_verify() {
    let packed = gzip(log().text());
    let desk = Desk::with(&packed[..packed.len() - 4]);
    desk.run("log summary log.jsonl")
        .success()
        .says("2x CONNECT github.com:443")
        .says("gzip data is cut short");
    desk.run("log verify log.jsonl --allow-open").exits(1);
}

#[test]
fn a_run_start_of_tens_of_megabytes_is_a_record() {
    let policy = json!({"in_force": {"environments": {}, "padding": "x".repeat(30 << 20)}});
    let desk = Desk::with(Log::start("r", "00000001", None, policy).end().text());
    desk.run("log verify log.jsonl").success().says("2 records");
}

/// Under a cap on memory that the unpacked or unending input is far beyond.
#[cfg(target_os = "linux")]
#[test]
fn an_endless_line_and_a_gzip_bomb_are_refused() {
    let desk = Desk::new();
    desk.write("bomb", gzip(format!("{}\n", "x".repeat(1 << 20))).repeat(2000));
    for (source, message) in
        [("/dev/zero", "line 1 is longer than 256 MiB"), ("bomb", "more than 200 times its size")]
    {
        let script = format!("ulimit -d 700000 && exec \"$0\" log summary {source}");
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", &script, crate::support::OUTGATE])
            .current_dir(desk.path(""))
            .run()
            .exits(2)
            .says(message);
    }
}
