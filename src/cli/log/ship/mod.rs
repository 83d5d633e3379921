//! `log ship`. The position moves only past what the collector has taken or what has been set aside, so a record may
//! be sent twice, and is never lost.

mod collector;
mod delivery;
mod position;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::collector::Collector;
use self::delivery::{Delivery, Record, deliver};
use self::position::{PositionFile, Shipped};
use super::input::{announce_default_folder, tell};
use crate::audit::read::{Entry, Order, ReadError, Reader, Signatures, count};
use crate::audit::sha256_hex;
use crate::cli::output::answer;
use crate::cli::{Failure, Outcome};
use crate::config::folders;
use crate::net::Trust;
use crate::report::otlp;
use crate::store::Places;
use crate::store::postgres::Archive;

const MAX_RECORDS: usize = 500;
/// A batch holds this many bytes of lines. Its request is some three times that, and collectors take 4 MiB or
/// more.
const MAX_BYTES: usize = 512 << 10;
const POLL_EVERY: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(1);
const TRIES: usize = 5;
/// A call ends once the collector has rejected so many records in a row. They are set aside, so the next gets further.
const MAX_HELD: usize = 5000;

#[derive(clap::Args)]
#[command(after_help = "Header fields, such as a key, are taken from OTEL_EXPORTER_OTLP_HEADERS.")]
pub struct Args {
    /// A log file, a log folder, or a store's URL [default: exec's folder, $XDG_STATE_HOME/outgate]
    #[arg(value_name = "SOURCE")]
    source: Option<PathBuf>,
    /// The collector's OTLP/HTTP endpoint, such as http://127.0.0.1:4318
    #[arg(long, value_name = "URL")]
    otlp: String,
    /// The file that keeps the position [default: one for this source and URL, in $XDG_STATE_HOME/outgate-ship]
    #[arg(long, value_name = "FILE")]
    position: Option<PathBuf>,
    /// A root certificate for that URL, beside the system's
    #[arg(long, value_name = "FILE")]
    ca: Vec<PathBuf>,
    /// Keep sending records as they are written, and wait for a collector or a store that is away
    #[arg(short, long)]
    follow: bool,
}

struct Shipper {
    collector: Collector,
    file: PositionFile,
    saved_at: Instant,
    /// This is how far the log will have been shipped once the batch is sent.
    position: Shipped,
    /// What earlier calls have sent of each chain. A store's position needs none.
    sent_before: Option<BTreeMap<String, u64>>,
    batch: Vec<Record>,
    batch_bytes: usize,
    sent: u64,
    rejected: u64,
    /// The collector has rejected these lines, and taken none since. It may itself be at fault, so the saved position
    /// stays before them.
    held: Vec<String>,
}

pub fn run(Args { source, otlp, position, ca, follow }: Args) -> Outcome {
    let source = source.map_or_else(announce_default_folder, Ok)?;
    let places = Places::parse(std::slice::from_ref(&source))?;
    let store = places.only_archive().map(Archive::short_name);
    if store.is_none() && !source.metadata().is_ok_and(|found| found.is_dir() || found.is_file()) {
        return Err(Failure::usage(format_args!("{} is no log file or folder", source.display())));
    }
    let collector = Collector::new(
        &otlp,
        Trust::load(&ca).map_err(Failure::usage)?,
        if follow { usize::MAX } else { TRIES },
    )?;
    let usual = || {
        let source = store.clone().or_else(|| Some(source.canonicalize().ok()?.display().to_string()))?;
        let name = sha256_hex(format!("{source} {}", collector.name()).as_bytes());
        Some(folders::state()?.with_file_name("outgate-ship").join(format!("{name:.16}.json")))
    };
    let (file, position) =
        PositionFile::open(position.or_else(usual).ok_or_else(|| Failure::usage("add --position FILE"))?)?;

    let mut following = places.follow(None, &[position.store]);
    let sent_before = store.is_none().then(|| position.chains.clone());
    let mut reader = Reader::new(None, Signatures::Ignore);
    // Until the first reading is over, it is not known which chains have been pruned.
    let mut present = Some(BTreeSet::new());
    let mut shipper = Shipper {
        collector,
        file,
        saved_at: Instant::now(),
        position,
        sent_before,
        batch: Vec::new(),
        batch_bytes: 0,
        sent: 0,
        rejected: 0,
        held: Vec::new(),
    };
    loop {
        let (added, has_more) = match following.poll() {
            Err(error) if follow && store.is_some() && present.is_none() => {
                tracing::warn!("{error}; trying again");
                std::thread::sleep(10 * POLL_EVERY);
                continue;
            }
            polled => polled?,
        };
        if store.is_some() {
            // A store gives each line once, and a reader that remembered every chain would grow for ever.
            reader = Reader::new(None, Signatures::Ignore);
        }
        let read = added.read(Order::ByInput, &mut reader, &mut |entry| {
            if let Some(present) = &mut present {
                present.insert(chain_of(entry));
            }
            shipper.add(entry)
        });
        match read.and_then(|()| shipper.send().map_err(ReadError::Output)) {
            Err(ReadError::Output(error)) => {
                return Err(Failure::no(format_args!(
                    "{error}; the next call goes on from the saved position"
                )));
            }
            read => read?,
        }
        if let Some(present) = present.take() {
            shipper.position.chains.retain(|chain, _| present.contains(chain));
        }
        shipper.position.store = following.positions().pop().unwrap_or_default();
        if shipper.held.is_empty() {
            shipper.file.save(&shipper.position)?;
        }
        match (has_more, follow) {
            (true, _) => {}
            (false, true) => std::thread::sleep(POLL_EVERY),
            (false, false) => break,
        }
    }
    if !shipper.held.is_empty() {
        if shipper.sent == 0 {
            return Err(Failure::no(
                "the collector took no record; the next call goes on from the saved position",
            ));
        }
        shipper.set_aside().map_err(Failure::no)?;
        shipper.file.save(&shipper.position)?;
    }
    tell(reader.skipped().notes());
    tell([format!("sent {} to {}", count(shipper.sent, "record"), shipper.collector.name())]);
    Ok(answer(shipper.rejected == 0))
}

impl Shipper {
    fn add(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        if let Some(sent_before) = &self.sent_before {
            let chain = chain_of(entry);
            let seq = entry.record.seq;
            if sent_before.get(&chain).is_some_and(|&sent| seq <= sent) {
                return Ok(());
            }
            self.position.chains.insert(chain, seq);
        }
        self.batch.push(Record { otlp: otlp::log_record(entry), line: entry.line.to_owned() });
        self.batch_bytes += entry.line.len();
        if self.batch.len() >= MAX_RECORDS || self.batch_bytes >= MAX_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let Delivery { taken, suspects, cause } =
            deliver(&self.collector, &self.batch).map_err(io::Error::other)?;
        self.sent += taken as u64;
        if !suspects.is_empty() {
            let rejected = (self.batch.len() - taken) as u64;
            tracing::warn!("{} rejected {}: {cause}", self.collector.name(), count(rejected, "record"));
            self.rejected += rejected;
            self.held.extend(suspects.iter().map(|record| record.line.clone()));
        }
        self.batch.clear();
        self.batch_bytes = 0;
        let gives_up = taken == 0 && self.held.len() >= MAX_HELD;
        if !self.held.is_empty() && (taken > 0 || gives_up) {
            self.set_aside()?;
        }
        if self.held.is_empty() && (gives_up || self.saved_at.elapsed() >= SAVE_EVERY) {
            self.saved_at = Instant::now();
            // The save at the end of this reading reports a failure.
            let _ = self.file.save(&self.position);
        }
        if gives_up {
            Err(io::Error::other(format!("the collector has rejected {MAX_HELD} records in a row")))
        } else {
            Ok(())
        }
    }

    fn set_aside(&mut self) -> io::Result<()> {
        let path = self.file.set_aside(self.held.iter().map(String::as_str))?;
        let records = count(self.held.drain(..).len() as u64, "record");
        tracing::warn!("{records} set aside in {}, which `log ship` takes as a source", path.display());
        Ok(())
    }
}

fn chain_of(entry: &Entry<'_>) -> String {
    format!("{}/{}", &*entry.record.run, &*entry.record.chain)
}
