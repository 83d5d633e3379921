//! Held changes: nothing that the command writes runs by itself afterwards.
//!
//! Before the run, the writable folders are searched for what git, shells, editors and agents obey. The command gets
//! copies of those, so the host's cannot change. After the run, each copy is compared with what it was, and the folders
//! are searched again for new ones. Harmless changes are carried back, and the rest wait for `outgate review`.

mod copies;
mod diff;
mod git;
mod journal;
mod list;
mod protection;
mod reach;
mod scan;
mod shield;
mod store;
mod survey;
mod suspects;
mod trees;

pub use diff::{diff_of_change, diff_of_texts};
pub use journal::Settled;
pub use shield::{Shield, settle_abandoned};
pub use store::{Change, Kind};

/// What to say when a [`Shield`] cannot be raised.
pub(super) const NO_SHIELD: &str =
    "what git, shells and editors obey in the writable folders cannot be protected";
