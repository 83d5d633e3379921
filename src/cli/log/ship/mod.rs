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
}

pub fn run(Args { source, otlp, position, ca, follow }: Args) -> Outcome {
    let source = source.map_or_else(announce_default_folder, Ok)?;
    let places = Places::parse(std::slice::from_ref(&source))?;
    let store = places.only_archive().map(Archive::name);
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
        shipper.file.save(&shipper.position)?;
        match (has_more, follow) {
            (true, _) => {}
            (false, true) => std::thread::sleep(POLL_EVERY),
            (false, false) => break,
        }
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
            let problem =
                format!("{} rejected {}: {cause}", self.collector.name(), count(rejected, "record"));
            // A collector that takes nothing is itself at fault, and the records wait until it is mended.
            if self.sent == 0 {
                return Err(io::Error::other(problem));
            }
            let path = self.file.set_aside(suspects.iter().map(|record| record.line.as_str()))?;
            tracing::warn!("{problem}; set aside in {}, which `log ship` takes as a source", path.display());
            self.rejected += rejected;
        }
        self.batch.clear();
        self.batch_bytes = 0;
        if self.saved_at.elapsed() >= SAVE_EVERY {
            self.saved_at = Instant::now();
            // The save at the end of this reading reports a failure.
            let _ = self.file.save(&self.position);
        }
        Ok(())
    }
}

fn chain_of(entry: &Entry<'_>) -> String {
    format!("{}/{}", &*entry.record.run, &*entry.record.chain)
}
