//! What an earlier process left in a run's file.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use serde::Deserialize;

use super::folder::{FolderError, RunFile};
use super::{FORMAT, LineWriter, Totals};
use crate::wire::{RunId, Verdict};

pub(super) struct History {
    pub last: Last,
    /// The unfinished line that was cut off the end.
    pub torn: Vec<u8>,
    pub segment: u64,
    pub segment_len: u64,
}

pub(super) enum Last {
    Nothing,
    Ended { hash: String },
    Open { lines: LineWriter, totals: Totals },
}

/// The fields that continuing a chain needs.
#[derive(Deserialize)]
struct Record<'a> {
    v: u32,
    run: &'a str,
    chain: &'a str,
    seq: u64,
    event: &'a str,
    verdict: Option<Verdict>,
    totals: Option<Totals>,
    #[serde(default)]
    count: u64,
    #[serde(default)]
    bytes_up: u64,
    #[serde(default)]
    bytes_down: u64,
}

#[derive(Default)]
struct Scan {
    last: Vec<u8>,
    torn: Vec<u8>,
    len: u64,
    totals: Totals,
}

impl History {
    pub fn none() -> Self {
        Self { last: Last::Nothing, torn: Vec::new(), segment: 1, segment_len: 0 }
    }

    /// Of the chain that goes on, if one does.
    pub fn totals(&self) -> Totals {
        if let Last::Open { totals, .. } = self.last { totals } else { Totals::default() }
    }

    /// Reads `file`, and cuts off a torn last line. No request went out on the strength of one.
    pub fn recover(file: &File, place: &RunFile, run: &RunId) -> Result<Self, FolderError> {
        let failed = |error| place.error(error);
        let mut scan = Scan::of(file).map_err(failed)?;
        let older = place.last_segment().map_err(failed)?;
        // A crash can come between a roll and the new segment's first line.
        if let Some((_, older)) = older.as_ref().filter(|_| scan.len == 0) {
            Scan { last: scan.last, totals: scan.totals, .. } = Scan::of(older).map_err(failed)?;
        }
        let last = scan.last_of(run).ok_or_else(|| FolderError::Foreign(place.path()))?;
        file.set_len(scan.len).map_err(failed)?;
        let segment = older.map_or(1, |(number, _)| number + 1);
        Ok(Self { last, torn: scan.torn, segment, segment_len: scan.len })
    }
}

impl Scan {
    fn of(file: &File) -> io::Result<Self> {
        let (mut scan, mut reader) = (Self::default(), BufReader::new(file));
        while reader.read_until(b'\n', &mut scan.torn)? > 0 && scan.torn.ends_with(b"\n") {
            scan.len += scan.torn.len() as u64;
            scan.last = std::mem::take(&mut scan.torn);
            scan.last.pop();
            // A damaged line in the middle is for `log verify` to report.
            if let Ok(record) = serde_json::from_slice::<Record<'_>>(&scan.last) {
                record.add_to(&mut scan.totals);
            }
        }
        Ok(scan)
    }

    /// `None` if the file is not this run's log. Such a file is left as it is.
    fn last_of(&self, run: &RunId) -> Option<Last> {
        if self.len == 0 && self.last.is_empty() {
            // A power loss can leave zeros where a line was to go.
            return matches!(self.torn.first(), None | Some(b'{' | 0)).then_some(Last::Nothing);
        }
        let record: Record<'_> = serde_json::from_slice(&self.last).ok()?;
        if record.v != FORMAT || record.run != run.as_str() {
            return None;
        }
        Some(match record.event {
            "run_end" => Last::Ended { hash: super::sha256_hex(&self.last) },
            _ => Last::Open {
                lines: LineWriter::after(run, record.chain, record.seq, &self.last),
                totals: self.totals,
            },
        })
    }
}

impl Record<'_> {
    fn add_to(&self, totals: &mut Totals) {
        match (self.event, self.verdict, self.totals) {
            ("run_start", ..) => *totals = Totals::default(),
            ("control", _, Some(checkpoint)) => *totals = checkpoint,
            ("decision", Some(verdict), _) => totals.count(verdict),
            ("suppressed", ..) => totals.suppressed += self.count,
            ("close", ..) => {
                totals.bytes_up += self.bytes_up;
                totals.bytes_down += self.bytes_down;
            }
            _ => {}
        }
    }
}
