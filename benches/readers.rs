//! Shows that the log readers stream: `cargo bench --bench readers [-- MEGABYTES]`.
//!
//! It writes a signed log of that size (1,000 by default) and one a tenth as large, runs each reader on
//! both with a terminal as its standard error, and checks every answer against what it wrote.

#[path = "common/mod.rs"]
mod common;
#[path = "../tests/evidence/writer.rs"]
mod writer;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::process::{Family, machine};
use common::table::{self, figure};
use outgate::audit::keys::SigningKey;
use outgate::audit::read::thousands;
use writer::Log;

const MAX_MEGABYTES_RESIDENT: f64 = 100.0;
const MIN_SPEEDUP_OVER_JQ: f64 = 3.0;
/// Ten times the log may take this many times as long.
const MAX_GROWTH: f64 = 13.0;
/// Each reader's best time of this many counts. jq takes long enough to run once.
const ROUNDS: usize = 3;

/// Counts the allowed requests for each target, as `summary` does, but adds up no bytes.
const JQ: &str =
    r#"jq -r 'select(.verdict == "allow") | "\(.method) \(.host):\(.port)"' log.jsonl | sort | uniq -c"#;

struct Sample {
    folder: tempfile::TempDir,
    records: u64,
    decisions: u64,
    /// Allowed requests to `host-0`.
    first_host: u64,
}

struct Measured {
    seconds: f64,
    megabytes: f64,
    showed_progress: bool,
    output: String,
}

fn main() -> ExitCode {
    common::main(|| {
        let megabytes: u64 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
        let samples = [Sample::write(megabytes / 10)?, Sample::write(megabytes)?];
        let [_, large] = &samples;
        let head = ["Command", &format!("{} MB", megabytes / 10), &format!("{} MB", thousands(megabytes))];
        let mut rows =
            vec![[&head[..], &["Growth", "Peak memory"]].concat().into_iter().map(String::from).collect()];
        let (mut passed, mut summary_seconds, mut page) = (true, 0.0, String::new());

        for (command, rounds) in [
            ("summary", ROUNDS),
            ("verify --key k.pub", ROUNDS),
            ("refusals", 1),
            ("export --run bench --format html", 1),
        ] {
            let [small, big] = samples.each_ref().map(|sample| sample.outgate(command, rounds));
            let (small, big) = (small?, big?);
            let growth = big.seconds / small.seconds;
            passed &= big.megabytes < MAX_MEGABYTES_RESIDENT && (rounds == 1 || growth <= MAX_GROWTH);
            passed &= big.showed_progress || big.seconds < 0.5;
            let name = format!("`log {}`", command.replace(" --run bench", "").replace(" k.pub", ""));
            rows.push(row(&name, &small, &big, format!("{} MB", figure(big.megabytes))));
            match command {
                "summary" => summary_seconds = big.seconds,
                _ => page = big.output,
            }
        }
        let [small, big] = samples.each_ref().map(Sample::jq);
        let (small, big) = (small?, big?);
        rows.push(row("`jq`, `sort` and `uniq`", &small, &big, String::new()));
        let speedup = big.seconds / summary_seconds;

        let jq = common::output(Command::new("jq").arg("--version"))?;
        println!("{}; {}. The larger log has {} records.\n", machine()?, jq.trim(), thousands(large.records));
        table::print(&rows);
        println!(
            "`summary` is {} times as fast as this, which adds up no bytes:\n\n```console\n$ {JQ}\n```\n",
            figure(speedup)
        );
        let (decisions, size) = (thousands(large.decisions), figure(page.len() as f64 / 1e6));
        println!("The page for its {decisions} decisions has {size} MB.");
        Ok(passed && speedup >= MIN_SPEEDUP_OVER_JQ)
    })
}

fn row(name: &str, small: &Measured, big: &Measured, memory: String) -> Vec<String> {
    let [before, after] = [small, big].map(|measured| format!("{} s", figure(measured.seconds)));
    vec![name.into(), before, after, format!("{}x", figure(big.seconds / small.seconds)), memory]
}

impl Sample {
    /// Tunnels to 50 hosts. Every tenth request is refused for a name never seen before, which is what
    /// costs a reader memory, and there is a seal for every 100.
    fn write(megabytes: u64) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let key = Arc::new(SigningKey::generate()?.0);
        fs::write(folder.path().join("k.pub"), key.public().to_pem())?;
        let mut out = BufWriter::new(File::create(folder.path().join("log.jsonl"))?);
        let mut sample = Self { folder, records: 0, decisions: 0, first_host: 0 };
        let (mut log, mut random, mut bytes) = (Log::signed("bench", &key), fastrand::Rng::with_seed(1), 0);
        loop {
            for _ in 0..90 {
                let host = random.u8(..50);
                log.tunnel(
                    &format!("host-{host}.example.com:443"),
                    random.u64(..9000),
                    random.u64(..900_000),
                );
                sample.first_host += u64::from(host == 0);
            }
            for _ in 0..10 {
                log.refuse(&format!("{:x}.example.net:443", random.u64(..)));
            }
            sample.decisions += 100;
            let is_last = bytes >= megabytes * 1_000_000;
            let text = if is_last { log.end() } else { log.seal() }.text();
            sample.records += log.lines.drain(..).len() as u64;
            bytes += text.len() as u64;
            out.write_all(text.as_bytes())?;
            if is_last {
                return out.into_inner()?.sync_all().map(|()| sample);
            }
        }
    }

    fn outgate(&self, arguments: &str, rounds: usize) -> io::Result<Measured> {
        let expected = match arguments.split(' ').next() {
            Some("summary") => format!(" {}x CONNECT host-0.example.com:443", self.first_host),
            Some("verify") => format!("ok: {} records", thousands(self.records)),
            Some("refusals") => format!("meanwhile: {} requests", thousands(self.decisions / 10 * 9)),
            _ => format!("{} decisions, in the order", thousands(self.decisions)),
        };
        let once = || {
            let mut command = Command::new(common::outgate());
            command.arg("log").args(arguments.split(' ')).arg("log.jsonl");
            measure(command, self.folder.path(), &expected)
        };
        (1..rounds).try_fold(once()?, |best, _| {
            once().map(|next| if next.seconds < best.seconds { next } else { best })
        })
    }

    fn jq(&self) -> io::Result<Measured> {
        let mut command = Command::new("sh");
        command.args(["-c", JQ]);
        measure(command, self.folder.path(), &format!("{} CONNECT host-0.example.com:443", self.first_host))
    }
}

fn measure(mut command: Command, folder: &Path, expected: &str) -> io::Result<Measured> {
    let terminal = rustix_openpty::openpty(None, None)?;
    command.current_dir(folder).stdout(File::create(folder.join("output"))?).stderr(terminal.user);
    let start = Instant::now();
    let mut child = command.spawn()?;
    drop(command);
    let shown = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // The end of a terminal's output reads as an error.
        let _ = File::from(terminal.controller).read_to_end(&mut shown);
        String::from_utf8_lossy(&shown).into_owned()
    });
    let mut peak_kib: f64 = 0.0;
    let status = loop {
        peak_kib = peak_kib.max(Family::alone(child.id()).peak_kib().unwrap_or(0.0));
        match child.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    let (shown, output) = (shown.join().unwrap_or_default(), fs::read_to_string(folder.join("output"))?);
    if !status.success() || !output.contains(expected) {
        return Err(io::Error::other(format!("{status}, and expected {expected:?}: {shown}")));
    }
    common::ensure(peak_kib > 0.0, "the memory of the process could not be read")?;
    Ok(Measured {
        seconds,
        megabytes: peak_kib * 1024.0 / 1e6,
        showed_progress: shown.contains("%)"),
        output,
    })
}
