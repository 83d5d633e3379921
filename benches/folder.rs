//! What a log folder with many runs costs those who do not read them: an idle `log show --follow`, and
//! `exec -- true`.
//!
//! `cargo bench --bench folder [-- RUNS]`, as root: it runs in a lab. The default is 50,000 runs.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "common/mod.rs"]
mod common;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/evidence/writer.rs"]
mod writer;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use common::table::{figure, median, print};
use support::lab::{self, Lab};
use support::{OUTGATE, wait_until, write};
use writer::Log;

const EXEC_ROUNDS: usize = 30;
const IDLE: Duration = Duration::from_secs(10);
/// The most that either may cost beside the runs, as a multiple of its cost in an empty folder.
const GOAL: f64 = 2.0;

fn main() -> ExitCode {
    common::main(|| {
        lab::main(&[], compare);
        Ok(true)
    })
}

fn compare(_: &Lab) {
    let runs: usize = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(50_000);
    let base = tempfile::tempdir_in("/run").unwrap();
    let folders = ["empty", "full"].map(|name| base.path().join(name));
    for folder in folders.iter().chain([&base.path().join("work")]) {
        fs::create_dir(folder).unwrap();
    }
    for run in (0..runs).map(|number| format!("run-{number}")) {
        write(folders[1].join(format!("{run}.jsonl")), Log::new(&run).end().text());
        write(folders[1].join(format!("state/runs/{run}.ended")), "");
    }

    let mut rows = vec![vec![
        "Cost".into(),
        "Empty folder".into(),
        format!("{} runs", figure(runs as f64)),
        "Ratio".into(),
    ]];
    let mut worst: f64 = 0.0;
    for (name, [empty, full]) in [
        ("Idle `log show --follow`, µs of CPU a second", idle_follow(&folders)),
        ("`exec -- true`, median ms", exec(&folders, &base.path().join("work"))),
    ] {
        worst = worst.max(full / empty);
        rows.push(vec![name.into(), figure(empty), figure(full), figure(full / empty)]);
    }
    print(&rows);
    println!("The goal is a ratio of at most {GOAL}. Measured on {}.", common::process::machine().unwrap());
    assert!(worst <= GOAL, "the goal was missed");
}

fn idle_follow(folders: &[impl AsRef<Path>; 2]) -> [f64; 2] {
    let followers = folders.each_ref().map(|folder| {
        let (folder, shown) = (folder.as_ref(), folder.as_ref().with_extension("shown"));
        let mut command = Command::new(OUTGATE);
        command.args(["log", "show", "--follow", "--host", "marker.test"]).arg(folder);
        let child = command.stdout(File::create(&shown).unwrap()).spawn().unwrap();
        // The second marker is shown only once everything before it has been read.
        for run in ["first", "second"] {
            write(folder.join(format!("{run}.jsonl")), Log::new(run).refuse("marker.test:443").text());
            wait_until("the follower to catch up", || fs::read_to_string(&shown).unwrap().contains(run));
        }
        child
    });
    let before = followers.each_ref().map(|child| cpu_nanoseconds(child.id()));
    std::thread::sleep(IDLE);
    let after = followers.each_ref().map(|child| cpu_nanoseconds(child.id()));
    for mut child in followers {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    [0, 1].map(|index| (after[index] - before[index]) / 1000.0 / IDLE.as_secs_f64())
}

fn exec(folders: &[impl AsRef<Path>; 2], work: &Path) -> [f64; 2] {
    let mut times = [const { Vec::new() }; 2];
    for _ in 0..EXEC_ROUNDS {
        for (folder, times) in folders.iter().zip(&mut times) {
            let mut command = Command::new(OUTGATE);
            command
                .args(["exec", "--allow", "a.test", "--log-dir"])
                .arg(folder.as_ref())
                .args(["--", "true"]);
            let started = Instant::now();
            assert!(
                command
                    .current_dir(work)
                    .stdin(Stdio::null())
                    .stderr(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            );
            times.push(started.elapsed().as_secs_f64() * 1000.0);
        }
    }
    times.map(|times| median(&times).unwrap())
}

/// The clock ticks of /proc/PID/stat are too coarse for an idle process. The follower has one thread.
fn cpu_nanoseconds(pid: u32) -> f64 {
    fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap().split(' ').next().unwrap().parse().unwrap()
}
