//! Reading logs as people collect them.
//!
//! Bytes become lines (`decode`, `lines`), lines become records (`scan`), and each record is set against its
//! chain (`seen`, `chain`) before a report sees it. So every command reads a repeated line once and knows of
//! a broken chain; `verify` adds only the signatures and the verdict.

mod chain;
mod decode;
mod fault;
mod follow;
mod lines;
mod link;
mod lists;
mod place;
mod reader;
mod record;
mod scan;
mod seen;
mod skipped;
mod sources;
mod text;
mod verify;
#[cfg(target_os = "linux")]
mod watch;

pub use super::event::{ActionKind, EventKind, PolicyChangeKind};
pub use chain::{ChainReport, PrunedStart, Signatures, Start};
pub use fault::{Fault, FaultKind};
pub use follow::Follower;
pub use lines::MAX_LINE;
pub use place::Place;
pub use reader::{ReadError, Reader, Reading, Visitor, read_bytes};
pub use record::{Entry, Fields, Record, Stamp};
pub use skipped::{Damage, Skipped};
pub use sources::{Order, Progress, Sources, first_line, first_stamp};
pub use text::{Text, count, list, thousands};
pub use verify::{Assurance, Verification, is_open};
