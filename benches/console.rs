//! How soon the console shows a decision under load, and how its list of runs grows.
//!
//! `cargo bench --bench console`, as root: it runs in a lab, with Chromium.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "common/mod.rs"]
mod common;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/evidence/writer.rs"]
mod writer;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use common::table::{figure, median, print};
use support::lab::browser::Browser;
use support::lab::{self, Lab};
use support::*;
use writer::Log;

const ROUNDS: usize = 20;
const CONSOLE: &str = "127.0.0.1:8890";
const POLICY: &str =
    "environments: {default: {allow: [ok.test], limits: {requests_per_second: 1000000, log: 10GiB}}}";

fn main() -> ExitCode {
    common::main(|| {
        lab::main(&["chromium"], |lab| {
            let ((mut waits, rate), [few, many]) =
                (decisions_on_the_page(lab), [500, 50_000].map(|runs| list_of(lab, runs)));
            waits.sort_by(f64::total_cmp);
            let (slowest, ratio) = (waits[ROUNDS - 1], many / few);
            let rows = [
                ("Requests a second beside the decisions", rate),
                ("A decision on the page, median ms", waits[ROUNDS / 2]),
                ("The slowest, ms", slowest),
                ("The list of 500 runs, median ms", few),
                ("The list of 50,000 runs, median ms", many),
            ];
            print(
                &[
                    vec![vec!["Figure".into(), "Measured".into()]],
                    rows.map(|(name, value)| vec![name.into(), figure(value)]).into(),
                ]
                .concat(),
            );
            assert!(slowest <= 1000.0 && ratio <= 2.0, "a goal was missed");
        });
        Ok(true)
    })
}

fn link_of(proxy: &Proxy) -> String {
    proxy.stderr().split_whitespace().find(|word| word.contains("#login=")).unwrap().to_owned()
}

/// The milliseconds from each refusal until the page has it, and the rate of another run's requests meanwhile.
fn decisions_on_the_page(lab: &Lab) -> (Vec<f64>, f64) {
    let (_origin, proxy) =
        (lab.http("ok.test", |_| Response::ok("")), lab.proxy(POLICY).args(&["--console", CONSOLE]).start());
    let [watched, busy] = ["watched", "busy"].map(|id| proxy.start_run(json!({"env": "default", "id": id})));
    let mut browser = Browser::start(lab);
    browser.open(&link_of(&proxy));
    browser.sees("#runs", "watched");
    browser.open(&format!("http://{CONSOLE}/runs/watched"));

    let (is_over, requests, started) = (AtomicBool::new(false), AtomicUsize::new(0), Instant::now());
    let waits = thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut client = proxy.client();
                while !is_over.load(Ordering::Relaxed) {
                    client.get("http://ok.test/", &busy.authorization()).assert_status(200);
                    requests.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let wait = |round: usize| {
            thread::sleep(Duration::from_millis(37 * round as u64));
            let (host, asked) = (format!("n{round}.test"), Instant::now());
            proxy.client().connect(&format!("{host}:443"), &watched.authorization());
            browser.sees("#decision-list", &host);
            asked.elapsed().as_secs_f64() * 1e3
        };
        let waits = (0..ROUNDS).map(wait).collect();
        is_over.store(true, Ordering::Relaxed);
        waits
    });
    (waits, requests.into_inner() as f64 / started.elapsed().as_secs_f64())
}

/// After the first load, and with pauses in which nothing that was rendered stays fresh.
fn list_of(lab: &Lab, runs: usize) -> f64 {
    let mut setup = lab.proxy(POLICY).args(&["--console", CONSOLE]);
    for run in (0..runs).map(|number| format!("run-{number}")) {
        setup = setup.file(&format!("log/{run}.jsonl"), Log::new(&run).refuse("no.test:443").end().text());
    }
    let proxy = setup.start();
    let ask = |line: &str, rest: &str| {
        Conn::open(CONSOLE.parse().unwrap()).exchange(format!("{line} HTTP/1.1\r\nHost: {CONSOLE}\r\n{rest}"))
    };
    let code = json!({"code": link_of(&proxy).split_once("#login=").unwrap().1}).to_string();
    let token =
        ask("POST /login", &format!("Content-Length: {}\r\n\r\n{code}", code.len())).json()["token"].take();
    let load = |_| {
        thread::sleep(Duration::from_millis(600));
        let started = Instant::now();
        assert!(
            ask("GET /parts/runs", &format!("Authorization: Bearer {}\r\n\r\n", token.as_str().unwrap()))
                .text()
                .contains("run-")
        );
        started.elapsed().as_secs_f64() * 1e3
    };
    median(&Vec::from_iter((0..=ROUNDS).map(load))[1..]).unwrap()
}
