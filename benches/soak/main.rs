//! A long run of mixed requests and faults in a sealed namespace, after which everything must add up.
//!
//! `cargo bench --bench soak`, as root. It needs about 1 GB under `target/`. `-- --requests 20000 --idle 500` makes it short.

mod books;
#[path = "../common/mod.rs"]
mod common;
mod mix;
mod origin;
mod proxy;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::Parser;
use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use rustix::process::{Resource, getrlimit};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use books::Books;
use common::process::Family;
use common::seal::{self, Sealed};
use common::table;
use mix::{Clients, MIX};
use proxy::Proxy;

const CLIENTS: usize = 128;
const RUNS: usize = 10;
/// What the requests, their pipes and outgate's own reserve need beside the idle tunnels.
const SPARE_DESCRIPTORS: u64 = 1500;
/// One address has no more ports for one destination.
const MAX_IDLE: u64 = 50_000;
/// Room for bounded caches to fill. Over a million requests, it is a leak of 19 bytes in each.
const MEMORY_TOLERANCE_MIB: f64 = 16.0;
/// Requests in each outage of the log: few enough that it ends before the idle tunnels are cut.
const OUTAGE_REQUESTS: usize = 500;
const PATIENCE: Duration = Duration::from_secs(60);

/// Soaks outgate in mixed requests, faults and reloads, and prints Markdown. Needs root.
///
/// $OUTGATE names another binary. The exit status is 1 if anything does not add up.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    requests: u64,
    /// Idle tunnels to hold throughout [default: as many as the descriptor limit allows]
    #[arg(long)]
    idle: Option<u64>,
    #[arg(long, hide = true)]
    bench: bool,
}

/// How many requests of each kind in `MIX` were sent.
type Counts = [u64; MIX.len()];

/// How many requests for a host that is not allowed got each reason, around the outages of the log.
#[derive(Default)]
struct Outages {
    unavailable: u64,
    not_allowed: u64,
}

#[derive(Default)]
struct Checks {
    rows: Vec<Vec<String>>,
    failed: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    common::main(|| {
        let sealed = seal::enter()?;
        common::runtime()?.block_on(soak(sealed, &options))
    })
}

async fn soak(sealed: Sealed, options: &Options) -> io::Result<bool> {
    let mut proxy = Proxy::start(&origin::start(sealed)?).await?;
    let logins =
        (0..RUNS).map(|_| proxy.start_run("soak")).chain([Ok(String::new())]).collect::<Result<_, _>>()?;
    let (impatient, tls) = (proxy.start_run("impatient")?, common::tls::client(&proxy.path("ca/ca.pem"))?);
    let clients = Arc::new(Clients { sealed, proxy: proxy::LISTEN, logins, impatient, tls });
    let readings = proxy.readings();
    let descriptors = readings.descriptors()?;

    let room = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS) / 2;
    let idle = options.idle.unwrap_or(room.min(MAX_IDLE));
    let opening = clients.logins.iter().cycle().take(idle as usize).map(|login| clients.tunnel(login));
    let held: Vec<_> = stream::iter(opening).buffer_unordered(CLIENTS).try_collect().await?;

    let (started, mut counts, mut memory) = (Instant::now(), Counts::default(), Vec::new());
    let mut outages = Outages::default();
    let load = async {
        for tenth in 0..10 {
            let [first, end] = [tenth, tenth + 1].map(|tenth| options.requests * tenth / 10);
            send_all(&clients, first..end, &mut counts).await?;
            timeout(PATIENCE, outages.cause_one(&proxy, &clients)).await??;
            let mib = readings.anonymous_kib()? / 1024.0;
            eprintln!("{end} requests, {mib:.1} MiB");
            memory.push(mib);
        }
        io::Result::Ok(())
    };
    tokio::select! {
        outcome = load => outcome?,
        outcome = proxy.keep_reloading() => outcome?,
    }
    let seconds = started.elapsed().as_secs_f64();

    let mut checks = Checks::default();
    let pings =
        held.into_iter().map(async |mut tunnel| timeout(PATIENCE, mix::bounce(&mut tunnel, 1)).await?);
    let alive = join_all(pings).await.iter().filter(|outcome| outcome.is_ok()).count() as u64;
    checks.equal("Idle tunnels that still carry data", idle, alive);
    checks.at_most(
        "Descriptors, as at the start",
        descriptors,
        settled_descriptors(&readings, descriptors).await?,
    );
    checks.at_most(
        "Memory, MiB: as after the first tenth, plus 16",
        memory[0] + MEMORY_TOLERANCE_MIB,
        memory[9],
    );
    proxy.stop()?;
    checks.equal("Panics", 0, proxy.stderr()?.matches("panicked").count() as u64);
    checks.equal(
        "Failures of `log verify`",
        0,
        proxy.verify_log().inspect_err(|error| eprintln!("{error}")).is_err().into(),
    );
    // An idle tunnel leaves the same records as the first kind.
    counts[0] += idle;
    checks.balance(&Books::read(&proxy.path("log"))?, &counts, &outages);

    let requests = options.requests;
    println!(
        "{}. {requests} requests in {seconds:.0} s, beside {idle} idle tunnels.\n",
        common::process::machine()?
    );
    table::print(
        &[vec![["Check", "Expected", "Found", "Held"].map(String::from).into()], checks.rows].concat(),
    );
    Ok(!checks.failed)
}

async fn send_all(clients: &Arc<Clients>, numbers: Range<u64>, counts: &mut Counts) -> io::Result<()> {
    let next = Arc::new(AtomicU64::new(numbers.start));
    let mut tasks = JoinSet::new();
    for _ in 0..CLIENTS {
        let (clients, next) = (clients.clone(), next.clone());
        tasks.spawn(async move {
            let mut sent = Vec::new();
            while let Some(number) = Some(next.fetch_add(1, Relaxed)).filter(|&number| number < numbers.end) {
                sent.push(timeout(PATIENCE, clients.send(number)).await??);
            }
            io::Result::Ok(sent)
        });
    }
    while let Some(sent) = tasks.join_next().await {
        sent??.into_iter().for_each(|index| counts[index] += 1);
    }
    Ok(())
}

/// Closes, and the release of pooled pipes, take a moment.
async fn settled_descriptors(readings: &Family, level: f64) -> io::Result<f64> {
    let deadline = Instant::now() + PATIENCE;
    while readings.descriptors()? > level && Instant::now() < deadline {
        sleep(Duration::from_millis(200)).await;
    }
    readings.descriptors()
}

impl Outages {
    /// Fails the log, and waits for its recovery. The mix pauses, since its outcomes would be left to chance.
    async fn cause_one(&mut self, proxy: &Proxy, clients: &Clients) -> io::Result<()> {
        let before = self.unavailable;
        proxy.fail_writes(true)?;
        for login in clients.logins.iter().cycle().take(OUTAGE_REQUESTS) {
            self.ask(clients, login).await?;
        }
        proxy.fail_writes(false)?;
        common::ensure(self.unavailable > before, "no request met the outage of the log")?;
        while self.ask(clients, "").await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    async fn ask(&mut self, clients: &Clients, login: &str) -> io::Result<bool> {
        let met = clients.meets_outage(login).await?;
        *if met { &mut self.unavailable } else { &mut self.not_allowed } += 1;
        Ok(met)
    }
}

impl Checks {
    /// Holds the log against what the clients did and what the origins counted.
    fn balance(&mut self, books: &Books, counts: &Counts, outages: &Outages) {
        let mut decisions = BTreeMap::from([
            ("LOG_UNAVAILABLE".to_owned(), outages.unavailable),
            ("HOST_NOT_ALLOWED".to_owned(), outages.not_allowed),
        ]);
        let mut closes = BTreeMap::new();
        for ((_, _, decided, closed), count) in MIX.iter().zip(counts) {
            for (sums, reasons) in [(&mut decisions, decided), (&mut closes, closed)] {
                reasons.iter().for_each(|&reason| *sums.entry(reason.to_owned()).or_default() += count);
            }
        }
        self.by_reason("Decisions", decisions, &books.decisions);
        self.by_reason("Closes", closes, &books.closes);
        self.equal("Allows without exactly one close", 0, books.unmatched.len() as u64);
        for (source, bytes) in [("closes", &books.closed), ("`run_end`", &books.totals)] {
            self.equal(
                &format!("Bytes up in {source}, as the origins read"),
                origin::BYTES_READ.load(Relaxed),
                bytes.bytes_up,
            );
            self.equal(
                &format!("Bytes down in {source}, as they wrote"),
                origin::BYTES_WRITTEN.load(Relaxed),
                bytes.bytes_down,
            );
        }
    }

    /// One row for the sum, and one for each reason that is off.
    fn by_reason(&mut self, what: &str, mut expected: BTreeMap<String, u64>, found: &BTreeMap<String, u64>) {
        self.equal(
            &format!("{what}, compared reason by reason"),
            expected.values().sum(),
            found.values().sum(),
        );
        for reason in found.keys() {
            expected.entry(reason.clone()).or_default();
        }
        for (reason, expected) in expected {
            let found = found.get(&reason).copied().unwrap_or(0);
            if found != expected {
                self.equal(&format!("{what} for {reason}"), expected, found);
            }
        }
    }

    fn equal(&mut self, what: &str, expected: u64, found: u64) {
        self.add(what, expected.to_string(), found.to_string(), expected == found);
    }

    fn at_most(&mut self, what: &str, most: f64, found: f64) {
        self.add(what, format!("≤ {most:.0}"), format!("{found:.0}"), found <= most);
    }

    fn add(&mut self, what: &str, expected: String, found: String, held: bool) {
        self.failed |= !held;
        self.rows.push(vec![what.into(), expected, found, if held { "yes" } else { "**no**" }.into()]);
    }
}
