//! Three replicas, each 5 ms from their store: what thousands of starts and expiries cost a bystander, and how soon
//! the replicas serve again after an outage.
//!
//! `cargo bench --bench fleet [-- RUNS]`, as root: it runs in a lab. The default is 5,000 runs.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/proxy/fixtures.rs"]
mod fixtures;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/lab_fleet/fleet.rs"]
mod fleet;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use common::table::{figure, print};
use fixtures::*;
use fleet::{Fleet, Raise, for_runs, start};

const ROUND_TRIP: Duration = Duration::from_millis(5);
const CALLERS: usize = 128;
const QUIET: Duration = Duration::from_secs(10);
const LIFE: Duration = Duration::from_secs(15);
const OUTAGE: Duration = Duration::from_secs(11);
/// Each replica has so many bystanders, and each of them pauses so long between two requests.
const BYSTANDERS: usize = 2;
const PAUSE: Duration = Duration::from_millis(10);

struct Bench {
    fleet: Fleet,
    link: Link,
    origin: Origin,
    replicas: [Proxy; 3],
    bystander: StartedRun,
}

/// What the bystanders met in one phase.
struct Phase {
    seconds: f64,
    p99_ms: f64,
    failed: usize,
}

fn main() -> ExitCode {
    common::main(|| {
        support::lab::main(&[], |_| measure());
        Ok(true)
    })
}

fn measure() {
    let runs: usize = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(5000);
    let bench = Bench::new();
    let quiet = bench.watch(|| sleep(QUIET));
    let expiry = Instant::now() + LIFE;
    let starting = bench.watch(|| bench.start_runs(runs, expiry));
    sleep(expiry.saturating_duration_since(Instant::now()));
    let expiring = bench.watch(|| bench.await_lists(runs));
    let store = &bench.fleet.store;
    let after_crash = bench.time_recovery(|| store.crash(), || store.resume());
    let after_cut = bench.time_recovery(|| bench.link.set_cut(true), || bench.link.set_cut(false));
    let standby = store.standby();
    standby.begin_to_lag(store);
    bench.start_runs(runs / 10, Instant::now() + 10 * LIFE);
    let after_failover = bench.time_recovery(|| store.crash(), || store.fail_over_to(standby));

    let failed = quiet.failed + starting.failed + expiring.failed;
    let figures = [
        (format!("{runs} runs start, from {CALLERS} callers, s"), starting.seconds, Some(10.0)),
        ("They expire together, until each has its list, s".into(), expiring.seconds, None),
        ("A bystander's p99 while all is quiet, ms".into(), quiet.p99_ms, None),
        ("Its p99 during the starts, as a multiple".into(), starting.p99_ms / quiet.p99_ms, Some(2.0)),
        ("Its p99 during the expiry, as a multiple".into(), expiring.p99_ms / quiet.p99_ms, Some(2.0)),
        ("Its requests that failed".into(), failed as f64, Some(0.0)),
        ("All replicas serve again after the store's crash, s".into(), after_crash, Some(2.0)),
        ("After a cut link, s".into(), after_cut, Some(2.0)),
        (format!("After a failover that lost {} starts, s", runs / 10), after_failover, Some(2.0)),
    ];
    let mut rows = vec![vec!["Figure".into(), "Measured".into(), "Goal".into()]];
    rows.extend(
        figures.iter().map(|(name, value, goal)| {
            vec![name.clone(), figure(*value), goal.map(figure).unwrap_or_default()]
        }),
    );
    print(&rows);
    println!("Measured on {}.", common::process::machine().unwrap());
    assert!(
        figures.iter().all(|(_, value, goal)| goal.is_none_or(|goal| *value <= goal)),
        "a goal was missed"
    );
}

impl Bench {
    fn new() -> Self {
        let (fleet, origin) = (Fleet::new(), website());
        // A server that has been running recycles the files of its write-ahead log. A new one stalls to make each.
        fleet.store.sql(
            &("alter system set min_wal_size = '512MB'; select pg_reload_conf();".to_owned()
                + &"select pg_logical_emit_message(true, '', ''); select pg_switch_wal();".repeat(16)
                + "checkpoint"),
        );
        let link = Link::with_round_trip(fleet.store.address, ROUND_TRIP);
        let replicas = [(); 3].map(|()| fleet.behind(&link, &for_runs(&origin, "")));
        let bystander = start(&replicas[0], "bystander");
        Self { fleet, link, origin, replicas, bystander }
    }

    fn is_served_on(&self, client: &mut Conn) -> bool {
        client.get(&self.origin.url(OK, "/"), &self.bystander.authorization()).status == 200
    }

    /// Times the bystanders' requests while `work` lasts.
    fn watch(&self, work: impl FnOnce()) -> Phase {
        let (is_over, failed) = (AtomicBool::new(false), AtomicUsize::new(0));
        let stand_by = |replica: &Proxy| {
            let mut client = replica.client();
            let mut times = Vec::new();
            while !is_over.load(Ordering::Relaxed) {
                let asked = Instant::now();
                if !self.is_served_on(&mut client) {
                    failed.fetch_add(1, Ordering::Relaxed);
                    client = replica.client();
                }
                times.push(asked.elapsed());
                sleep(PAUSE);
            }
            times
        };
        let (took, mut times) = thread::scope(|scope| {
            let places = self.replicas.iter().flat_map(|replica| [replica; BYSTANDERS]);
            let bystanders = Vec::from_iter(places.map(|replica| scope.spawn(|| stand_by(replica))));
            let (ending, began) = (Raise(&is_over), Instant::now());
            work();
            drop(ending);
            (
                began.elapsed(),
                Vec::from_iter(bystanders.into_iter().flat_map(|bystander| bystander.join().unwrap())),
            )
        });
        times.sort();
        Phase {
            seconds: took.as_secs_f64(),
            p99_ms: times[times.len() * 99 / 100].as_secs_f64() * 1e3,
            failed: failed.into_inner(),
        }
    }

    fn start_runs(&self, runs: usize, expiry: Instant) {
        in_parallel(CALLERS, |caller| {
            for _ in (caller..runs).step_by(CALLERS) {
                let ttl = expiry.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
                self.replicas[caller % 3]
                    .start_run(json!({"env": "default", "ttl": format!("{}ms", ttl.as_millis())}));
            }
        });
    }

    /// It asks seldom, since each question starts a process.
    fn await_lists(&self, runs: usize) {
        while self.fleet.store.sql("select count(*) from outgate.runs where stage = 'ended'")
            != format!("{runs}\n")
        {
            sleep(Duration::from_secs(1));
        }
    }

    /// Gives the seconds from the end of an outage until each replica has served a request.
    fn time_recovery(&self, begin: impl FnOnce(), end: impl FnOnce()) -> f64 {
        begin();
        sleep(OUTAGE);
        end();
        let back = Instant::now();
        for replica in &self.replicas {
            while !self.is_served_on(&mut replica.client()) {
                sleep(PAUSE);
            }
        }
        back.elapsed().as_secs_f64()
    }
}
