//! The log: records, the chain, the writer and the reader. `docs/reference/log-format.md` gives the format.
//!
//! A [`Journal`] holds one [`Chain`] for each run. A chain turns records into hash-linked lines and
//! queues them on its sinks, which hand them to the operating system, many in one write. Traffic waits for
//! the sinks. It never waits for a [subscriber](Journal::subscribe).

mod actor;
mod chain;
mod clock;
mod event;
mod file;
mod folder;
mod head;
mod health;
mod history;
mod journal;
pub mod keys;
mod line;
pub mod outbox;
mod output;
pub mod prune;
pub mod read;
pub mod record;
mod retention;
mod shared;
mod sink;
mod stream;
mod term;

pub use actor::Actor;
pub use chain::{Chain, ChainEnded, ChainGuard, Receipt};
pub use clock::now;
pub use event::{Action, Event, PolicyChange};
pub use folder::{FolderError, RunLog, list_runs};
pub use journal::{Journal, JournalError, StartMode};
pub use line::LineWriter;
pub use record::{Totals, Why};

use crate::wire::RunId;

/// The version of the log's format.
pub const FORMAT: u64 = 1;
/// How every record starts. It cannot occur inside one, where quotes in strings are escaped.
const RECORD_START: &[u8] = br#"{"v":1,"time":""#;

/// A record could not be handed to the operating system. It stays queued, and is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the log cannot be written, or was truncated; make room on its disk, restart the reader of standard \
     output, keep other programs away from its files, or bring its store back"
)]
pub struct LogUnavailable;

/// An id that sorts by time, such as `20261225-044710-5f0c9a1e77b2`. Thousands can be made in one second.
pub fn new_run_id() -> RunId {
    let text = format!("{}-{}", now().strftime("%Y%m%d-%H%M%S"), hex::encode(random::<6>()));
    text.parse().expect("digits, letters and hyphens make an id")
}

pub fn new_chain_id() -> String {
    hex::encode(random::<4>())
}

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // aws-lc's own generator takes 40 ms to seed, which every start would pay.
    getrandom::fill(&mut bytes).expect("the operating system has random bytes");
    bytes
}

/// The SHA-256 of `bytes`, in hex.
pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}
