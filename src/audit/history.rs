//! What an earlier process left in a run's file.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use super::folder::{FolderError, RunFile};
use super::head::Head;
use super::keys::PublicKey;
use super::read::{ActionKind, Entry, EventKind, Record};
use super::record::{HeadCheck, RunKind, Torn};
use super::{FORMAT, LineWriter, Totals};
use crate::wire::RunId;

/// Stands for the hash of a last line that is lost. No line has it, so the run never verifies as whole.
const LOST: &str = "0000000000000000000000000000000000000000000000000000000000000000";

pub(super) struct History {
    pub last: Last,
    pub head_check: HeadCheck,
    /// The unfinished line that was cut off the end.
    torn: Vec<u8>,
    pub segment: u64,
    pub segment_len: u64,
}

pub(super) enum Last {
    Nothing,
    /// A new chain follows the line with this hash, which the file may no longer hold.
    Ended {
        hash: String,
    },
    Open {
        lines: LineWriter,
        totals: Totals,
    },
}

#[derive(Default)]
struct Scan {
    last: Vec<u8>,
    torn: Vec<u8>,
    len: u64,
    notes: Notes,
}

#[derive(Default)]
struct Notes {
    totals: Totals,
    /// The number in the last `segment` record.
    segment: u64,
    /// The last key that a record names.
    key: Option<PublicKey>,
}

impl History {
    pub fn none() -> Self {
        Self { last: Last::Nothing, head_check: HeadCheck::New, torn: Vec::new(), segment: 1, segment_len: 0 }
    }

    /// Gives the totals of the chain that a crash left open, or zeros if there is none.
    pub fn totals(&self) -> Totals {
        if let Last::Open { totals, .. } = self.last { totals } else { Totals::default() }
    }

    pub fn torn(&self) -> Option<Torn> {
        let torn = Some(&self.torn).filter(|torn| !torn.is_empty())?;
        Some(Torn { torn_bytes: torn.len(), torn_sha256: super::sha256_hex(torn) })
    }

    /// Reads `file`, and cuts off a torn last line. That is safe, since a request goes out only once its line
    /// is whole.
    pub fn recover(
        file: &File,
        place: &RunFile,
        run: &RunId,
        kind: RunKind,
        key: Option<PublicKey>,
    ) -> Result<Self, FolderError> {
        let failed = |error| place.error(error);
        let head =
            Head::load(&place.head_path()).map_err(|error| FolderError::Io(place.head_path(), error))?;
        let mut scan = Scan::of(file).map_err(failed)?;
        // `exec` starts often, beside many runs, so it lists the folder only for an id that has a past.
        let is_new = kind == RunKind::Exec && scan.len == 0 && head.is_none() && !place.has_segment(1);
        let older = if is_new { None } else { place.last_segment().map_err(failed)? };
        let known = [older.map(|number| number + 1), head.as_ref().map(|head| head.segment)];
        let segment = known.into_iter().flatten().fold(scan.notes.segment.max(1), u64::max);
        // A crash can come between a roll and the new segment's first line.
        let older = older.map(|number| place.segment_path(number));
        if let Some(older) = older.filter(|older| scan.len == 0 && older.exists()) {
            let older = File::open(older).and_then(|older| Scan::of(&older)).map_err(failed)?;
            Scan { last: scan.last, notes: scan.notes, .. } = older;
        }
        let found = scan.last_of(run).ok_or_else(|| FolderError::Foreign(place.path()))?;
        // The key may have been changed since the head was signed.
        let is_signed =
            |head: &Head| [key, scan.notes.key].into_iter().flatten().any(|key| head.is_signed_by(key));
        let head_check = match (&head, &found) {
            (None, Last::Nothing) => HeadCheck::New,
            (Some(head), _) if is_signed(head) => HeadCheck::Matched,
            _ => HeadCheck::Unconfirmed,
        };
        let missing = match head {
            Some(head) => (!scan.reaches(&head)).then_some(head.end),
            // A started run is resumed only if it has had a chain.
            None => (kind == RunKind::Run && matches!(found, Last::Nothing)).then_some(None),
        };
        let last = missing.map_or(found, |end| {
            tracing::warn!(
                "{} does not end as outgate left it: it was moved, cut or edited. The run verifies only together \
                 with the records that are missing",
                place.path().display()
            );
            Last::Ended { hash: end.unwrap_or_else(|| LOST.into()) }
        });
        file.set_len(scan.len).map_err(failed)?;
        Ok(Self { last, head_check, torn: scan.torn, segment, segment_len: scan.len })
    }
}

impl Scan {
    fn of(file: &File) -> io::Result<Self> {
        let mut scan = Self::default();
        let mut reader = BufReader::new(file);
        while reader.read_until(b'\n', &mut scan.torn)? > 0 && scan.torn.ends_with(b"\n") {
            scan.len += scan.torn.len() as u64;
            scan.last = std::mem::take(&mut scan.torn);
            scan.last.pop();
            // A damaged line in the middle is for `log verify` to report.
            if let Some((record, line)) = parse(&scan.last) {
                scan.notes.add(&Entry { record: &record, line, chain: 0 });
            }
        }
        Ok(scan)
    }

    /// Whether the file ends where `head` says that it did, or anywhere in a chain that was open.
    fn reaches(&self, head: &Head) -> bool {
        match &head.end {
            Some(end) => super::sha256_hex(&self.last) == *end,
            None => parse(&self.last).is_some_and(|(last, _)| *last.chain == *head.chain),
        }
    }

    /// Tells how the run's log ends. Returns `None` if the file is not this run's log, and must be left as it
    /// is.
    fn last_of(&self, run: &RunId) -> Option<Last> {
        if self.len == 0 && self.last.is_empty() {
            // A power loss can leave zeros where a line was to go.
            return matches!(self.torn.first(), None | Some(b'{' | 0)).then_some(Last::Nothing);
        }
        let (record, _) = parse(&self.last)?;
        if record.v != FORMAT || *record.run != *run.as_str() {
            return None;
        }
        Some(match record.event {
            EventKind::RunEnd => Last::Ended { hash: super::sha256_hex(&self.last) },
            _ => Last::Open {
                lines: LineWriter::after(run, &record.chain, record.seq, &self.last),
                totals: self.notes.totals,
            },
        })
    }
}

impl Notes {
    fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        let totals = &mut self.totals;
        match (record.event, record.action) {
            (EventKind::RunStart, _) => *totals = Totals::default(),
            (_, ActionKind::Segment | ActionKind::Restart) => {
                let fields = entry.fields();
                *totals = fields.get("totals").unwrap_or(*totals);
                self.segment = fields.get("number").unwrap_or(self.segment);
            }
            (EventKind::Decision, _) => {
                if let Some(verdict) = record.verdict {
                    totals.count(verdict);
                }
            }
            (EventKind::Suppressed, _) => totals.suppressed += record.count,
            (EventKind::Close, _) => {
                totals.bytes_up += record.bytes_up;
                totals.bytes_down += record.bytes_down;
            }
            _ => {}
        }
        if entry.names_key() {
            self.key = entry.fields().get("key").and_then(PublicKey::from_base64);
        }
    }
}

fn parse(line: &[u8]) -> Option<(Record<'_>, &str)> {
    let line = str::from_utf8(line).ok()?;
    Some((Record::parse(line).ok()?, line))
}
