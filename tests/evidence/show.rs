//! `log show`, and what every reader may send to a terminal.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::process::Child;

use serde_json::{Value, json};

use crate::Desk;
use crate::support::{log, wait_until};
use crate::writer::{Log, join};

/// Follows until it is dropped.
struct Following(Child);

impl Drop for Following {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn each_filter_picks_its_records() {
    let desk = Desk::new();
    let mut log = Log::signed("r", &desk.key("k"));
    log.tunnel("github.com:443", 1, 2).wait(3600).refuse("a.example.test:443").refuse("b.example.test:80");
    log.wait(86_400).decide("github.com:443", "DNS_FAILED", json!({"env": "build"})).end();
    desk.write("log.jsonl", log.text());
    for (flags, seqs) in [
        ("--run r", json!([1, 3, 4, 5, 6, 7, 8])),
        ("--event seal,run_end", json!([2, 8])),
        ("--host GitHub.com", json!([3, 4, 7])),
        ("--host *.example.test", json!([5, 6])),
        ("--host *.example.test:80 --host github.com:22", json!([6])),
        ("--verdict allow", json!([3])),
        ("--verdict deny,error", json!([5, 6, 7])),
        ("--reason dns_failed", json!([7])),
        ("--env build", json!([7])),
        ("--env analysis --host github.com", json!([3, 4])),
        ("--since 2026-12-25T06:00+01:00 --until 2026-12-25", json!([5, 6])),
        ("--since 2026-12-26", json!([7, 8])),
        ("--until 2026-12-25T04:30:00", json!([1, 3, 4])),
    ] {
        let shown = log::parse(&desk.run(&format!("log show log.jsonl --json {flags}")).success().stdout);
        assert_eq!(shown.iter().map(|record| record["seq"].clone()).collect::<Value>(), seqs, "{flags}");
    }
    for flags in [
        "--verdict refused",
        "--reason NOPE",
        "--since 12/25/2026",
        "--event close_",
        "--host https://a.test/",
    ] {
        desk.run(&format!("log show log.jsonl {flags}")).exits(2);
    }
}

#[test]
fn an_age_counts_back_from_now() {
    let mut log = Log::new("r");
    log.time = jiff::Timestamp::now();
    let desk = Desk::with(log.wait(-7200).refuse("old.test:443").wait(7200).refuse("new.test:443").text());
    desk.run("log show log.jsonl --since 1h").success().says("new.test").never_says("old.test");
}

#[test]
fn the_runs_of_a_folder_are_shown_as_they_happened() {
    let (desk, mut a, mut b) = (Desk::new(), Log::new("a"), Log::new("b"));
    a.wait(1).refuse("1.test:443").wait(2).refuse("3.test:443");
    b.wait(2).refuse("2.test:443").wait(2).refuse("4.test:443");
    desk.write("log/a.jsonl", a.text()).write("log/b.jsonl", b.text());
    let shown = desk.run("log show log --verdict deny").success().stdout;
    let targets: Vec<_> = shown.lines().map(|line| line.split_whitespace().nth(4).unwrap()).collect();
    assert_eq!(targets, ["1.test:443", "2.test:443", "3.test:443", "4.test:443"]);
}

#[test]
fn follow_keeps_up_with_half_written_lines_segments_and_new_runs() {
    let (desk, mut log) = (Desk::new(), Log::new("r"));
    let (lines, other) =
        (log.refuse("a.test:443").refuse("b.test:443").end().lines.clone(), Log::new("s").text());
    desk.write("log/r.jsonl", join(&lines[..1]) + &lines[1][..50]);
    let mut command = desk.command("log show log --follow --json");
    command
        .stdout(File::create(desk.path("shown")).unwrap())
        .stderr(File::create(desk.path("told")).unwrap());
    let _following = Following(command.spawn().unwrap());
    let shows = |expected: String| wait_until(&expected, || desk.read("shown") == expected);

    shows(join(&lines[..1]));
    let mut file = OpenOptions::new().append(true).open(desk.path("log/r.jsonl")).unwrap();
    writeln!(file, "{}", &lines[1][50..]).unwrap();
    shows(join(&lines[..2]));
    writeln!(file, "{}", lines[2]).unwrap();
    fs::rename(desk.path("log/r.jsonl"), desk.path("log/r@000001.jsonl")).unwrap();
    desk.write("log/r.jsonl", join(&lines[3..]));
    shows(join(&lines));
    desk.write("log/s.jsonl", &other);
    shows(join(&lines) + &other);
    assert!(!desk.read("told").contains("torn"));
}

#[test]
fn colour_is_for_terminals_only() {
    let desk = Desk::with(Log::new("r").refuse("a.test:443").text());
    assert!(desk.on_terminal("log show log.jsonl").contains("\x1b[31mdeny \x1b[0m CONNECT a.test:443"));
    desk.run("log show log.jsonl")
        .success()
        .says("deny  CONNECT a.test:443 HOST_NOT_ALLOWED")
        .never_says("\x1b");
}

#[test]
fn text_in_a_log_cannot_steer_the_terminal() {
    const HOSTILE: &str = "x\x1b]0;title\x07\u{9b}2J\u{202e}\r\nok: forged";
    let mut log = Log::start("r", HOSTILE, None, json!({"labels": {HOSTILE: HOSTILE}, HOSTILE: 1}));
    let fields =
        json!({"method": HOSTILE, "offered": HOSTILE, "rule": HOSTILE, "env": HOSTILE, "limit": HOSTILE});
    log.decide(&format!("{HOSTILE}:443"), "SNI_MISMATCH", fields).tunnel(&format!("{HOSTILE}:443"), 1, 1);
    log.push("run_end", json!({"why": HOSTILE}));
    let desk = Desk::with(log.text());
    let reports = ["show", "summary", "refusals", "suggest", "verify", "replay --allow a.test"];
    let exports = ["jsonl", "csv", "html"].map(|format| format!("export --run r --format {format}"));
    for command in
        reports.iter().flat_map(|report| [report.to_string(), format!("{report} --json")]).chain(exports)
    {
        let shown = desk.on_terminal(&format!("log {command} log.jsonl"));
        for part in ["\x1b]", "\x07", "\u{9b}", "\u{202e}", "\nok: forged"] {
            assert!(!shown.contains(part), "{command}: {shown:?}");
        }
    }
}
