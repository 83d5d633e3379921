//! The account of everything in the input that did not become a record.

use serde::Serialize;

use super::Place;
use super::record::Stamp;
use super::text::{count, list, thousands};

/// The most damaged lines, and the most torn ones, that are listed. All are counted.
const MAX_LISTED: u64 = 1000;
/// A note names at most this many lines or files.
const MAX_NAMED: usize = 5;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Skipped {
    /// Lines that are not records, such as diagnostics.
    pub other: u64,
    /// Exact repeats of a line that was already read.
    pub duplicates: u64,
    pub torn: u64,
    pub damaged: u64,
    /// The first of the torn and damaged lines.
    pub damage: Vec<Damage>,
    /// What a folder held besides logs.
    pub files: Vec<String>,
    /// Records that had a prefix, which was left off.
    pub prefixes: u64,
    #[serde(skip)]
    first_other: Option<Place>,
    #[serde(skip)]
    pub(super) latest_damage: Option<Place>,
}

/// What is left of a record that cannot be read.
#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    #[serde(flatten)]
    pub place: Place,
    pub torn: bool,
    pub cause: String,
    /// This is set if the record is whole elsewhere in the input, or belongs to a run that was not asked for.
    #[serde(skip)]
    pub(super) harmless: bool,
    #[serde(skip)]
    pub(super) stamp: Option<Stamp>,
}

impl Skipped {
    pub fn lines(&self) -> u64 {
        self.other + self.duplicates + self.torn + self.damaged
    }

    /// Gives a sentence for each kind of thing that was skipped.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(first) = &self.first_other {
            notes.push(format!("skipped {} with no record (first: {first})", count(self.other, "line")));
        }
        if self.duplicates > 0 {
            notes.push(format!("skipped {}", count(self.duplicates, "duplicate line")));
        }
        notes.extend(self.damage.iter().take(MAX_NAMED).map(Damage::note));
        if let more @ 1.. = (self.torn + self.damaged).saturating_sub(MAX_NAMED as u64) {
            notes.push(format!("skipped {} more torn or damaged lines", thousands(more)));
        }
        if !self.files.is_empty() {
            let files = list(&self.files, MAX_NAMED);
            notes.push(format!("did not read {files}: in a folder, only *.jsonl* and *.log* files are read"));
        }
        notes
    }

    pub(super) fn note_other(&mut self, place: &Place) {
        self.other += 1;
        self.first_other.get_or_insert_with(|| place.clone());
    }

    /// Counts a line that cannot be read. Without a `cause`, it counts as torn.
    pub(super) fn note_damage(&mut self, place: &Place, bytes: &[u8], cause: Option<String>) {
        let torn = cause.is_none();
        let number = if torn { &mut self.torn } else { &mut self.damaged };
        *number += 1;
        self.latest_damage = Some(place.clone());
        if *number <= MAX_LISTED {
            let cause = cause.unwrap_or_else(|| "the record stops short".into());
            let stamp = Stamp::peek(bytes);
            self.damage.push(Damage { place: place.clone(), torn, cause, harmless: false, stamp });
        }
    }
}

impl Damage {
    pub fn note(&self) -> String {
        let kind = if self.torn { "torn" } else { "damaged" };
        format!("skipped 1 {kind} line, {}: {}", self.place, self.cause)
    }
}
