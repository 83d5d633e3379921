//! What the `log` commands make of records.
//!
//! Each report takes in one record at a time and holds a bounded amount, however long the log is.
//! A refusal shows that something lay outside the boundary, not that anyone meant harm: reports
//! state what happened and never why.

pub mod catalog;
mod causes;
pub mod csv;
pub mod export;
pub mod filter;
pub mod format;
mod grants;
mod groups;
mod hints;
pub mod html;
mod inside;
mod lookalike;
mod lookup;
pub mod markdown;
mod observe;
mod ocsf;
pub mod otlp;
pub mod packages;
pub mod refusals;
pub mod replay;
mod requests;
mod sandbox;
pub mod show;
pub mod suggest;
pub mod summary;
mod tripwires;
mod unenforced;
mod withheld;

use std::ffi::OsString;
use std::path::Path;

pub use hints::Hinter;
pub use suggest::Suggestion;

use crate::audit::read::{Entry, Order, ReadError, Reader, Signatures, Sources};
use crate::config::registries::advice::{ADVICE, were_refused};
use crate::wire::{Reason, RunId};
use format::Style;

/// The most refused destinations that `exec` prints when its command ends.
const EXEC_ROWS: usize = 20;

/// What `log summary` prints for one run of a log folder, with advice that suits its `command`.
pub fn summary_text(log: &Path, run: &RunId, command: &[OsString]) -> Result<String, ReadError> {
    let mut tally = summary::Tally::default();
    let mut causes = causes::Causes::default();
    read_run(log, run, |entry| {
        tally.add(entry);
        causes.add(entry);
    })?;
    let mut summary = tally.finish();
    // The held changes are left out, since `exec` names each of them itself.
    summary.sandbox.held_changes = 0;
    let unlisted = summary.rows.iter().filter(|row| row.reason == Reason::HostNotAllowed.code());
    let unlisted: Vec<_> =
        unlisted.filter_map(|row| row.destination.host.as_deref()).take(EXEC_ROWS).collect();
    let advice = if were_refused(&unlisted, command) { ADVICE } else { "" };
    Ok(summary.text(Style::PLAIN, EXEC_ROWS) + &causes.text() + advice)
}

/// A line for each destination that one run of a log folder was refused, background calls aside.
pub fn refusal_lines(log: &Path, run: &RunId) -> Result<Vec<String>, ReadError> {
    let mut tally = summary::Tally::default();
    read_run(log, run, |entry| tally.add(entry))?;
    Ok(tally.finish().refusal_lines(EXEC_ROWS))
}

/// What `log suggest` proposes for one run of a log folder.
pub fn suggested_rules(log: &Path, run: &RunId) -> Result<Vec<Suggestion>, ReadError> {
    let mut needs = suggest::Needs::default();
    read_run(log, run, |entry| needs.add(entry))?;
    Ok(needs.finish().rules)
}

/// Hands each record of one run of a log folder to `add`.
pub fn read_run(log: &Path, run: &RunId, mut add: impl FnMut(&Entry<'_>)) -> Result<(), ReadError> {
    let mut reader = Reader::new(Some(run.clone()), Signatures::Ignore);
    Sources::of_run(log, run)?.read(Order::ByInput, &mut reader, &mut |entry| {
        add(entry);
        Ok(())
    })?;
    reader.finish()?.require_records().map(drop)
}
