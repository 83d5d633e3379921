//! From inputs to one stream of records, each set against its chain.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::mem;
use std::sync::Arc;

use memchr::memmem::Finder;

use super::chain::{ChainReport, Signatures};
use super::decode;
use super::lines::Lines;
use super::link::Link;
use super::place::Place;
use super::record::{Entry, Record};
use super::scan::{self, Piece};
use super::seen::{Seen, SeenLines};
use super::skipped::Skipped;
use super::text::{Text, list};
use crate::audit::event::ActionKind;
use crate::wire::RunId;

/// The most ids of other runs that are remembered, to name them in a message.
const MAX_OTHER_RUNS: usize = 100_000;

/// Turns any number of inputs into one stream of records.
#[derive(Default)]
pub struct Reader {
    pub(super) only: Option<RunId>,
    pub(super) reading: Reading,
    seen: SeenLines,
    /// This maps `RUN CHAIN` to an index into `reading.chains`.
    index: HashMap<String, usize>,
    /// This buffer for the key of `index` is reused, so that a look-up allocates nothing.
    key: String,
    /// The chain of the line before, which is most often that of the next.
    latest: Option<usize>,
    inputs: u32,
    /// Lines that hold this are passed over unread.
    skips: Option<Finder<'static>>,
    /// This maps the hash of the last line that was pruned to the chain of the `prune` record that says so.
    pruned: HashMap<String, usize>,
}

/// What a report does with each record. An error, such as a closed pipe, ends the reading.
pub type Visitor<'v> = dyn FnMut(&Entry<'_>) -> io::Result<()> + 'v;

/// What is known of the input as a whole.
#[derive(Default)]
pub struct Reading {
    pub chains: Vec<ChainReport>,
    pub skipped: Skipped,
    pub(super) signatures: Signatures,
    /// Runs that were passed over, because another was asked for.
    pub(super) other_runs: BTreeSet<String>,
    /// Runs that a process says it started.
    pub(super) started_runs: BTreeSet<String>,
    /// Runs that a `prune` record says were removed.
    pub(super) pruned_runs: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {name}: {error}")]
    Input { name: Arc<str>, error: io::Error },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("there is no run {run} in this log; it holds {known}")]
    UnknownRun { run: RunId, known: String },
    #[error("the input holds no outgate records{0}")]
    Empty(String),
}

/// Reads a log that is in memory, in any form that a file could have.
pub fn read_bytes(
    bytes: &[u8],
    signatures: Signatures,
    visit: &mut Visitor<'_>,
) -> Result<Reading, ReadError> {
    let mut reader = Reader::new(None, signatures);
    let mut input = reader.open("input".into(), bytes)?;
    while reader.advance(&mut input)? {
        reader.take(&input, visit)?;
    }
    reader.finish()
}

impl Reader {
    /// With `only`, the records of other runs are passed over.
    pub fn new(only: Option<RunId>, signatures: Signatures) -> Self {
        Self { only, reading: Reading { signatures, ..Reading::default() }, ..Self::default() }
    }

    /// Passes over `close` records, which halves the work of a report that needs no byte counts and no
    /// verdict on the chains.
    pub fn without_closes(self) -> Self {
        Self { skips: Some(Finder::new(br#","event":"close","#)), ..self }
    }

    pub fn skipped(&self) -> &Skipped {
        &self.reading.skipped
    }

    /// Fails if a run was asked for and the input held only others.
    pub fn finish(mut self) -> Result<Reading, ReadError> {
        let mut damaged = mem::take(&mut self.reading.skipped.damage);
        for damage in &mut damaged {
            let Some(stamp) = &damage.stamp else { continue };
            let chain = self.index.get(&format!("{} {}", stamp.run, stamp.chain));
            let whole_elsewhere = chain.is_some_and(|&chain| self.seen.holds(chain, stamp.seq));
            damage.harmless = !self.wants(&stamp.run) || (damage.torn && whole_elsewhere);
        }
        self.reading.skipped.damage = damaged;

        self.unknown_run().map_or(Ok(self.reading), Err)
    }

    /// The error that [`finish`](Self::finish) would give now.
    pub fn unknown_run(&self) -> Option<ReadError> {
        let Reading { chains, other_runs, .. } = &self.reading;
        let run = self.only.clone().filter(|_| chains.is_empty() && !other_runs.is_empty())?;
        Some(ReadError::UnknownRun { run, known: list(other_runs, 200) })
    }

    fn wants(&self, run: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.as_str() == run)
    }

    pub(super) fn open<'a>(
        &mut self,
        name: Arc<str>,
        bytes: impl Read + 'a,
    ) -> Result<OpenInput<'a>, ReadError> {
        self.inputs = self.inputs.saturating_add(1);
        match Lines::new(bytes) {
            Ok(lines) => Ok(OpenInput { lines, place: Place { input: self.inputs, source: name, line: 0 } }),
            Err(error) => Err(ReadError::Input { name, error }),
        }
    }

    /// Moves to the input's next line. Returns false at its end.
    pub(super) fn advance(&mut self, input: &mut OpenInput<'_>) -> Result<bool, ReadError> {
        let more = input.lines.advance();
        input.place.line = input.lines.number();
        match more {
            Ok(more) => Ok(more),
            Err(error) if decode::is_corruption(&error) => {
                let cause = format!("the gzip data is cut short or corrupt ({error})");
                self.reading.skipped.note_damage(&input.place, b"", Some(cause));
                Ok(false)
            }
            Err(error) => Err(ReadError::Input { name: input.place.source.clone(), error }),
        }
    }

    /// Takes in the input's current line.
    pub(super) fn take(&mut self, input: &OpenInput<'_>, visit: &mut Visitor<'_>) -> Result<(), ReadError> {
        if self.skips.as_ref().is_some_and(|skips| skips.find(input.lines.line()).is_some()) {
            return Ok(());
        }
        let place = &input.place;
        scan::scan(input.lines.line(), |piece| {
            let skipped = &mut self.reading.skipped;
            match piece {
                Piece::Record(record, line) => return self.take_record(record, line, place, visit),
                Piece::Prefix => skipped.prefixes += 1,
                Piece::Other => skipped.note_other(place),
                Piece::Torn(bytes) => skipped.note_damage(place, bytes, None),
                Piece::Damaged(bytes, cause) => skipped.note_damage(place, bytes, Some(cause)),
            }
            Ok(())
        })
    }

    fn take_record(
        &mut self,
        record: &Record<'_>,
        line: &str,
        place: &Place,
        visit: &mut Visitor<'_>,
    ) -> Result<(), ReadError> {
        if !self.wants(&record.run) {
            remember(&mut self.reading.other_runs, &record.run);
            return Ok(());
        }
        let entry = Entry { record, line, chain: self.chain_of(record) };
        let link = Link::new(&entry, place.clone());
        let seen = self.seen.enter(entry.chain, record.seq, &link.hash);
        let seen = seen.map_err(|error| ReadError::Input { name: "a temporary file".into(), error })?;
        let reading = &mut self.reading;
        if seen == Seen::Same {
            reading.skipped.duplicates += 1;
            return Ok(());
        }
        if reading.chains[entry.chain].records == 0
            && let Some(&prune) = self.pruned.get(&*record.prev)
            && let Ok([prune, chain]) = reading.chains.get_disjoint_mut([prune, entry.chain])
        {
            chain.resume(prune, &link, &reading.signatures);
        }
        let damage = reading.skipped.latest_damage.as_ref();
        reading.chains[entry.chain].push(&entry, link, &reading.signatures, damage);
        if record.action == ActionKind::RunStart {
            entry.fields().text("subject").inspect(|run| remember(&mut reading.started_runs, run));
        } else if entry.is_prune() {
            let fields = entry.fields();
            self.pruned.extend(fields.text("last").map(|last| (last, entry.chain)));
            for run in fields.get::<Vec<Text<'_>>>("runs").unwrap_or_default() {
                remember(&mut reading.pruned_runs, &run);
            }
        }
        // A line that contradicts an earlier one is passed on too: an export must not hide it.
        visit(&entry).map_err(ReadError::Output)
    }

    fn chain_of(&mut self, record: &Record<'_>) -> usize {
        let chains = &mut self.reading.chains;
        let is_own = |&chain: &usize| chains[chain].id == *record.chain && chains[chain].run == *record.run;
        if let Some(chain) = self.latest.filter(is_own) {
            return chain;
        }
        self.key.clear();
        self.key.extend([&*record.run, " ", &*record.chain]);
        let chain = self.index.get(&self.key).copied().unwrap_or(chains.len());
        if chain == chains.len() {
            chains.push(ChainReport::new(record));
            self.index.insert(self.key.clone(), chain);
        }
        *self.latest.insert(chain)
    }
}

impl Reading {
    /// Fails if there were no records, since a report would otherwise pass off a wrong file as a run that did
    /// nothing.
    pub fn require_records(self) -> Result<Self, ReadError> {
        if !self.chains.is_empty() {
            return Ok(self);
        }
        let hint = "a record must stand on one line, as outgate wrote it, and not be reformatted";
        let hint = (self.skipped.lines() > 0).then(|| hint.to_owned());
        let notes = hint.into_iter().chain(self.skipped.notes());
        Err(ReadError::Empty(notes.map(|note| format!("; {note}")).collect()))
    }
}

/// An input that is being read.
pub(super) struct OpenInput<'a> {
    pub lines: Lines<'a>,
    place: Place,
}

fn remember(runs: &mut BTreeSet<String>, run: &str) {
    if runs.len() < MAX_OTHER_RUNS && !runs.contains(run) {
        runs.insert(run.to_owned());
    }
}
