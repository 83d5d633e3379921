//! What `outgate exec -- true` costs, both proofs included, beside the two things that it stands in for:
//! `unshare -rn true`, and one curl through an outgate that is already running.
//!
//! `cargo bench --bench exec`, as root: it runs in a lab.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "common/mod.rs"]
mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use common::table::{figure, median, print};
use support::lab::{self, Lab};
use support::{Response, json, log};

const ROUNDS: usize = 200;
const WARM_UP: usize = 5;
/// The kernel takes a network namespace apart in the background, which must not be charged to the next command.
const SETTLE: Duration = Duration::from_millis(50);
/// The most that `exec` may take, as a multiple of the other two together.
const GOAL: f64 = 3.0;
const HOST: &str = "ok.example.test";

fn main() -> ExitCode {
    common::main(|| {
        lab::main(&["curl"], compare);
        Ok(true)
    })
}

fn compare(lab: &Lab) {
    // Plain HTTP, which makes curl as quick as it gets, and the goal as hard.
    let origin = lab.http(HOST, |_| Response::ok("hello"));
    let proxy = lab.proxy(&format!("environments: {{default: {{allow: [{HOST}]}}}}")).start();
    let as_user = |line: String| {
        let mut words = line.split(' ');
        let mut command = lab.as_user(words.next().unwrap());
        command.args(words).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let mut commands = [
        ("`unshare -rn true`", as_user("unshare -rn true".into())),
        ("curl through a running outgate", as_user(format!("curl -sf -x {} http://{HOST}/", proxy.url()))),
        ("`outgate exec -- true`", as_user(format!("outgate exec --allow {HOST} -- true"))),
    ];

    let mut times = [const { Vec::new() }; 3];
    for round in 0..WARM_UP + ROUNDS {
        for ((_, command), times) in commands.iter_mut().zip(&mut times) {
            let milliseconds = time(command);
            times.extend((round >= WARM_UP).then_some(milliseconds));
        }
    }
    let proofs =
        log::records(&lab.user_home().join(".local/state/outgate"), &json!({"event": "probe", "held": true}));
    assert_eq!((proofs.len(), origin.requests().len()), (2 * (WARM_UP + ROUNDS), WARM_UP + ROUNDS));

    let mut rows = vec![["Command", "Median, ms", "90th percentile, ms"].map(String::from).to_vec()];
    for ((name, _), times) in commands.iter().zip(&mut times) {
        times.sort_by(f64::total_cmp);
        rows.push(vec![(*name).into(), figure(median(times).unwrap()), figure(times[ROUNDS * 9 / 10])]);
    }
    print(&rows);
    let [unshare, curl, exec] = times.map(|times| median(&times).unwrap());
    let ratio = exec / (unshare + curl);
    let machine = common::process::machine().unwrap();
    println!("`exec` takes {ratio:.2} times as long as the other two together; the goal is at most {GOAL}.");
    println!("{ROUNDS} runs of each, as a user who is not root, on {machine}.");
    assert!(ratio <= GOAL, "the goal was missed");
}

fn time(command: &mut Command) -> f64 {
    std::thread::sleep(SETTLE);
    let started = Instant::now();
    let status = command.status().unwrap();
    let elapsed = started.elapsed();
    assert!(status.success(), "{command:?}: {status}");
    elapsed.as_secs_f64() * 1000.0
}
