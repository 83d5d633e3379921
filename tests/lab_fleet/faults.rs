//! Three replicas behind HAProxy, under load, while replicas are killed, links are cut, and the store crashes
//! or fails over to a standby that lags.
//!
//! `OUTGATE_FAULT_SEED` chooses other faults, and `OUTGATE_FAULTS` how many.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::fixtures::*;
use crate::fleet::*;
use crate::support::lab;

const BUDGET: usize = 400 << 10;
/// What docs/guides/fleet.md states for a replica that cannot hear of a stop.
const STATED_TIME: Duration = Duration::from_secs(5);
const BALANCER: &str = "127.0.0.1:8000";
const CLIENTS: usize = 6;

/// What the origin saw of one request, whose name is its own.
struct Arrival {
    host: String,
    bytes: usize,
    last: Instant,
}

struct Job {
    run: StartedRun,
    stopped: Mutex<Option<Instant>>,
}

impl Job {
    fn own<'a>(&self, arrivals: &'a [Arrival]) -> impl Iterator<Item = &'a Arrival> {
        let label = format!(".{}.", self.run.id);
        arrivals.iter().filter(move |arrival| arrival.host.contains(&label))
    }

    fn spent(&self, arrivals: &[Arrival]) -> usize {
        self.own(arrivals).map(|arrival| arrival.bytes).sum()
    }
}

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The host is the first line of what a client sends.
fn recording_origin(arrivals: Arc<Mutex<Vec<Arrival>>>) -> Origin {
    Origin::raw(move |mut conn| {
        let (mut seen, mut buffer, mut last) = (Vec::new(), [0; 4096], Instant::now());
        while let Ok(length @ 1..) = conn.read(&mut buffer) {
            seen.extend(&buffer[..length]);
            last = Instant::now();
        }
        let host = String::from_utf8_lossy(seen.split(|&byte| byte == b'\n').next().unwrap()).into_owned();
        arrivals.lock().unwrap().extend((!seen.is_empty()).then_some(Arrival {
            host,
            bytes: seen.len(),
            last,
        }));
    })
}

/// Some tunnels are over at once, and some trickle for long enough to meet a fault.
fn send(job: &Job, host: &str, port: u16, pieces: usize) -> std::io::Result<()> {
    #[allow(clippy::disallowed_methods, reason = "the test's own balancer")]
    let mut socket = TcpStream::connect(BALANCER)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    write!(socket, "CONNECT {host}:{port} HTTP/1.1\r\n{}\r\n", job.run.authorization())?;
    let mut status = [0; 256];
    if socket.read(&mut status)? > 0 && status.starts_with(b"HTTP/1.1 200") {
        for _ in 0..pieces {
            socket.write_all(format!("{host}\n{:1500}", "").as_bytes())?;
            sleep(Duration::from_millis(if pieces > 1 { 200 } else { 0 }));
        }
        socket.shutdown(std::net::Shutdown::Write)?;
        socket.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

#[test]
#[ignore = "lab"]
fn the_promises_hold_through_kills_crashes_failovers_and_cut_links() {
    lab::run(&["haproxy"], |lab| {
        let (fleet, arrivals) = (Fleet::new(), Arc::<Mutex<Vec<Arrival>>>::default());
        let (origin, links) =
            (recording_origin(arrivals.clone()), [(); 3].map(|()| Link::to(fleet.store.address)));
        let (rule, port) = (exception("*.example.test", &origin), origin.port());
        let raw = format!("allow: [{{host: '*.example.test', ports: [{port}], raw: true}}]");
        let mut replicas = [0, 1, 2].map(|index| {
            let policy = format!(
                "environments: {{default: {{clients: [], exceptions: [{rule}], {raw}, limits: {{upload: 400KiB}}}}}}\n\
                 listen: 127.0.0.1:800{0}\nmetrics: 127.0.0.1:900{0}\nproxy_protocol: {{from: [127.0.0.1]}}\n",
                index + 1
            );
            fleet.behind(&links[index], &policy)
        });
        let servers = (1..=3).map(|n| {
            format!(
                " server r{n} 127.0.0.1:800{n} send-proxy{} check port 900{n} inter 300\n",
                ["", "-v2"][n % 2]
            )
        });
        let head = "defaults\n mode tcp\n timeout connect 2s\n timeout client 1m\n timeout server 1m\n";
        let config = format!(
            "{head}listen fleet\n bind {BALANCER}\n option httpchk GET /readyz\n{}",
            String::from_iter(servers)
        );
        let mut haproxy = Command::new("haproxy")
            .args(["-q", "-db", "-f"])
            .arg(lab.write("haproxy.cfg", config))
            .spawn()
            .unwrap();

        let new_job = |replica: &Proxy, id: usize| {
            Arc::new(Job { run: start(replica, &format!("job{id}")), stopped: Mutex::default() })
        };
        let jobs = Mutex::new(Vec::from_iter((0..3).map(|id| new_job(&replicas[id], id))));
        let (is_over, requests) = (AtomicBool::new(false), AtomicU64::new(0));
        let mut random = fastrand::Rng::with_seed(number("OUTGATE_FAULT_SEED", 17));
        let await_all = |replicas: &[Proxy]| {
            let is_ready = |each: &Proxy| {
                each.api("GET", "/v1/runs", "").status == 200 && each.scrape("/readyz").status == 200
            };
            wait_until("the replicas to be ready", || replicas.iter().all(is_ready))
        };
        let stop = |job: &Job, replica: &Proxy| {
            let reply = replica.api("DELETE", &format!("/v1/runs/{}", job.run.id), "");
            assert!(reply.status == 200 || reply.text().contains("the run is stopped"), "{}", reply.text());
        };

        thread::scope(|scope| {
            for mut random in (0..CLIENTS).map(|_| random.fork()).collect::<Vec<_>>() {
                let (jobs, is_over, requests) = (&jobs, &is_over, &requests);
                scope.spawn(move || {
                    while !is_over.load(Ordering::Relaxed) {
                        let job = random.choice(jobs.lock().unwrap().iter().rev().take(5)).unwrap().clone();
                        let host = format!(
                            "n{}.{}.example.test",
                            requests.fetch_add(1, Ordering::Relaxed),
                            job.run.id
                        );
                        send(&job, &host, port, if random.u8(..40) == 0 { 50 } else { 1 }).ok();
                        sleep(Duration::from_millis(20));
                    }
                });
            }
            let _clients = Raise(&is_over);
            let mut kinds = Vec::from_iter((0..number("OUTGATE_FAULTS", 8)).map(|index| index % 4));
            random.shuffle(&mut kinds);
            for (round, kind) in kinds.into_iter().enumerate() {
                sleep(Duration::from_millis(random.u64(500..1500)));
                let (victim, lasts) = (random.usize(..3), Duration::from_millis(random.u64(500..4000)));
                match kind {
                    0 => replicas[victim].kill(),
                    1 => links[victim].set_cut(true),
                    2 => {
                        let standby = fleet.store.standby();
                        standby.begin_to_lag(&fleet.store);
                        sleep(lasts);
                        fleet.store.fail_over_to(standby);
                        await_all(&replicas);
                    }
                    _ => {
                        fleet.store.crash();
                        sleep(lasts);
                        fleet.store.resume();
                        await_all(&replicas);
                    }
                }
                // The stop comes while the fault lasts, and waits until the victim has been fenced.
                let (oldest, healthy) = (jobs.lock().unwrap()[round].clone(), &replicas[(victim + 1) % 3]);
                *oldest.stopped.lock().unwrap() = Some(Instant::now());
                thread::scope(|scope| {
                    let stopping = scope.spawn(|| stop(&oldest, healthy));
                    if random.bool() {
                        sleep(lasts)
                    } else {
                        stopping.join().unwrap()
                    }
                    links[victim].set_cut(false);
                });
                if kind == 0 {
                    replicas[victim].restart();
                }
                await_all(&replicas);
                let job = new_job(&replicas[victim], round + 3);
                jobs.lock().unwrap().push(job);
            }
            // On a slow machine, the faults are over before any run has come near its budget.
            wait_until("a budget to be put to the test", || {
                let (jobs, arrivals) = (jobs.lock().unwrap(), arrivals.lock().unwrap());
                jobs.iter().any(|job| job.spent(&arrivals) > BUDGET * 8 / 10)
            });
        });

        let jobs = jobs.into_inner().unwrap();
        jobs.iter()
            .filter(|job| job.stopped.lock().unwrap().is_none())
            .for_each(|job| stop(job, &replicas[0]));
        replicas[0].await_records(jobs.len(), json!({"action": "chain_list"}));
        origin.finished(origin.connections().len());
        haproxy.kill().and(haproxy.wait()).unwrap();

        let arrivals = arrivals.lock().unwrap();
        for job @ Job { run, stopped } in jobs.iter().map(Arc::as_ref) {
            let export = fleet.export(&run.id);
            fleet.verify(&export).success();
            let mut decisions = log::parse(&export);
            decisions.retain(|record| record["verdict"] == "allow");
            let allowed = column(&decisions, "host");
            for arrival in job.own(&arrivals) {
                assert!(allowed.contains(&arrival.host), "{} arrived without a decision", arrival.host);
                assert!(
                    stopped.lock().unwrap().is_none_or(|at| arrival.last < at + STATED_TIME),
                    "{} outlived its stop",
                    arrival.host
                );
            }
        }
        assert!(
            !replicas[0].records(json!({"action": "store_restored"})).is_empty(),
            "no failover lost anything"
        );
        let spent = BTreeMap::from_iter(jobs.iter().map(|job| (&job.run.id, job.spent(&arrivals))));
        println!(
            "{} requests, {} arrivals, bytes of each run: {spent:?}",
            requests.into_inner(),
            arrivals.len()
        );
        assert!(spent.values().all(|&bytes| bytes <= BUDGET), "{spent:?}");
    });
}
