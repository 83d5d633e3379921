//! Removing ended runs and old segments from a log folder.
//!
//! A `prune` record is written before anything is removed. It is a chain of one line, since whoever
//! prunes cannot add to a chain that another process is writing, or that has ended.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder::{Folder, FolderError, RunLog, list_runs};
use super::keys::SigningKey;
use super::read::{self, Entry, EventKind, FaultKind, Reader, Signatures, Sources};
use super::record::{Prune, Pruned};
use super::{Action, Event, LineWriter, new_chain_id, new_run_id, now, sha256_hex};
use crate::wire::RunId;

/// The start of the id under which the removal of whole runs is recorded.
pub const RECORD_PREFIX: &str = "prune-";
/// The fields of a run that outlive the segments which gave them.
const CARRIED: [&str; 9] =
    ["kind", "labels", "env", "expires", "client", "tokenless", "policy", "in_force", "rules"];

/// What is old enough to be removed. No other pruner works on the folder while this exists.
pub struct PrunePlan {
    folder: Arc<Folder>,
    cutoff: Timestamp,
    pub runs: Vec<Removal>,
    pub segments: Vec<Removal>,
    /// Each warning is a sentence about something that was kept because it could not be judged.
    pub warnings: Vec<String>,
    /// Whether any of it is signed, so that its `prune` record must be too.
    pub is_signed: bool,
    /// The public key and the key file that the newest signed log names.
    named_key: Option<(Timestamp, String, PathBuf)>,
    _lock: File,
}

/// The files of one run that go.
#[derive(Serialize)]
pub struct Removal {
    pub run: RunId,
    pub files: Vec<PathBuf>,
    pub bytes: u64,
    #[serde(skip)]
    rest: Option<Box<Pruned>>,
}

/// What some files of one run hold.
#[derive(Default)]
struct Contents {
    pruned: Pruned,
    last_line: String,
    last_time: Timestamp,
    /// This is the `why` of the last record, if that is a `run_end`.
    ended: Option<String>,
    is_signed: bool,
}

impl PrunePlan {
    pub fn make(folder: &Path, older_than: Duration) -> Result<Self, FolderError> {
        let failed = |error| FolderError::Io(folder.to_owned(), error);
        let lock = File::open(folder).and_then(|lock| lock.lock().map(|()| lock)).map_err(failed)?;
        let mut plan = Self {
            folder: Folder::create(folder.to_owned(), true)?,
            cutoff: now().checked_sub(older_than).unwrap_or(Timestamp::MIN),
            runs: Vec::new(),
            segments: Vec::new(),
            warnings: Vec::new(),
            is_signed: false,
            named_key: None,
            _lock: lock,
        };
        for (run, parts) in list_runs(folder).map_err(failed)? {
            if let Err(error) = plan.consider(&run, &parts) {
                plan.warnings.push(format!("the run {run} was not pruned: {error}"));
            }
        }
        // Old `prune` records go with the next removal. Alone, each would only be replaced by another.
        if plan.runs.iter().all(|removal| removal.run.as_str().starts_with(RECORD_PREFIX)) {
            plan.runs.clear();
        }
        Ok(plan)
    }

    /// The key that signed the log, if it is still where the log's policy says.
    pub fn named_key(&self) -> Option<SigningKey> {
        let (_, public, path) = self.named_key.as_ref().filter(|(_, _, path)| path.is_file())?;
        SigningKey::load(path).ok().filter(|key| key.public_base64() == *public)
    }

    pub fn apply(&self, key: Option<&SigningKey>) -> Result<(), FolderError> {
        let write = |run: &RunId, segment, runs, segments| {
            let lines = record(run, self.cutoff, key, runs, segments);
            self.folder.place_of(run).write_prune_record(segment, lines.last())
        };
        for removal in &self.segments {
            let rest = removal.rest.as_deref();
            let record = write(&removal.run, rest.map(|rest| rest.through), Vec::new(), rest)?;
            removal.files.iter().filter(|&file| *file != record).try_for_each(|file| remove(file))?;
        }
        if self.runs.is_empty() {
            return Ok(());
        }
        write(&record_id(), None, self.runs.iter().map(|removal| &removal.run).collect(), None)?;
        for removal in &self.runs {
            let place = self.folder.place_of(&removal.run);
            // A process may have taken the run up since the plan was made.
            let Ok(_lock) = place.lock_if_idle() else { continue };
            if size(&removal.files) == removal.bytes {
                place.forget_head();
                removal.files.iter().try_for_each(|file| remove(file))?;
            }
        }
        Ok(())
    }

    fn consider(&mut self, run: &RunId, parts: &[RunLog]) -> Result<(), read::ReadError> {
        // A segment is old if the file after it begins before the cutoff, which spares reading it.
        let begins_early = |part: &RunLog| {
            !part.is_prune_record
                && read::first_stamp(&part.path)
                    .is_some_and(|first| first.run == run.as_str() && first.time < self.cutoff)
        };
        let Some(newest_old) = parts.iter().rposition(begins_early) else { return Ok(()) };
        if newest_old + 1 == parts.len() && self.folder.place_of(run).lock_if_idle().is_ok() {
            let contents = Contents::read(run, parts)?;
            if contents.last_time < self.cutoff && contents.is_over(self.cutoff) {
                self.note_key(&contents);
                self.runs.push(Removal::of(run, parts, None));
                return Ok(());
            }
        }
        let next = parts[newest_old].segment;
        let old = &parts[..parts.iter().take_while(|part| part.segment != next).count()];
        let Some(through) = old.iter().rfind(|part| !part.is_prune_record).and_then(|part| part.segment)
        else {
            return Ok(());
        };
        let mut contents = Contents::read(run, old)?;
        if contents.last_time < self.cutoff {
            self.note_key(&contents);
            contents.pruned.through = through;
            contents.pruned.last = sha256_hex(contents.last_line.as_bytes());
            self.segments.push(Removal::of(run, old, Some(contents.pruned.into())));
        }
        Ok(())
    }

    fn note_key(&mut self, contents: &Contents) {
        self.is_signed |= contents.is_signed;
        let carried = &contents.pruned.carried;
        let public = carried.get("chain_key").and_then(Value::as_str);
        let path = carried.get("in_force").and_then(|policy| policy["log"]["key"].as_str());
        let named = public.zip(path).map(|(public, path)| (contents.last_time, public.into(), path.into()));
        self.named_key = self.named_key.take().max(named);
    }
}

impl Removal {
    fn of(run: &RunId, parts: &[RunLog], rest: Option<Box<Pruned>>) -> Self {
        let files: Vec<_> = parts.iter().map(|part| part.path.clone()).collect();
        Self { run: run.clone(), bytes: size(&files), files, rest }
    }
}

impl Contents {
    fn read(run: &RunId, parts: &[RunLog]) -> Result<Self, read::ReadError> {
        let paths: Vec<_> = parts.iter().map(|part| part.path.clone()).collect();
        Self::of(run, Sources::find(&paths)?)
    }

    fn of(run: &RunId, sources: Sources) -> Result<Self, read::ReadError> {
        let mut contents = Self::default();
        let reader = Reader::new(Some(run.clone()), Signatures::AsNamed);
        let reading = sources.read_all(reader, |entry| contents.add(entry))?;
        let faults = reading.verify(true).faults;
        // A chain may have no signature yet where its segment ends.
        contents.pruned.unverified |= faults.iter().any(|fault| fault.kind != FaultKind::Unsigned);
        Ok(contents)
    }

    fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        self.is_signed |= record.event == EventKind::Seal;
        if matches!(record.event, EventKind::RunStart | EventKind::Policy | EventKind::Control) {
            self.carry(entry);
        }
        self.ended = match record.event {
            EventKind::RunEnd => entry.fields().text("why"),
            _ => entry.is_prune().then(|| "pruned".into()),
        };
        self.last_time = record.time;
        entry.line.clone_into(&mut self.last_line);
    }

    fn carry(&mut self, entry: &Entry<'_>) {
        let fields = entry.fields();
        let pruned = &mut self.pruned;
        pruned.unverified |= fields.get("unverified").unwrap_or(false);
        if entry.is_prune() {
            self.is_signed |= fields.text("key").is_some();
            pruned.carried.extend(fields.get("chain_key").map(|key| ("chain_key", key)));
        } else if entry.names_key() {
            pruned.carried.remove("chain_key");
            pruned.carried.extend(fields.get("key").map(|key| ("chain_key", key)));
        }
        // Other records use `env` for the environment that an action concerned.
        if entry.record.policy.is_some() {
            pruned.carried.extend(CARRIED.into_iter().filter_map(|name| Some((name, fields.get(name)?))));
        }
    }

    /// A started run outlives its chains, and is over only once it was stopped or has expired.
    fn is_over(&self, cutoff: Timestamp) -> bool {
        let carried = &self.pruned.carried;
        let expires = carried.get("expires").and_then(|time| Timestamp::deserialize(time).ok());
        let is_started_run = carried.get("kind").is_none_or(|kind| kind == "run");
        !is_started_run
            || self.ended.as_ref().is_some_and(|why| why != "shutdown")
            || expires.is_some_and(|expires| expires < cutoff)
    }
}

/// What the rest of a chain needs to know of the lines in `sources`, which are to go.
pub fn summarise(run: &RunId, sources: Sources) -> Result<Pruned, read::ReadError> {
    let Contents { pruned, last_line, .. } = Contents::of(run, sources)?;
    Ok(Pruned { last: sha256_hex(last_line.as_bytes()), ..pruned })
}

/// Writes a `prune` record. The caller finds it as the last line of the writer that is returned.
pub fn record(
    run: &RunId,
    before: Timestamp,
    key: Option<&SigningKey>,
    runs: Vec<&RunId>,
    segments: Option<&Pruned>,
) -> LineWriter {
    let prune = Prune { before, key: key.map(SigningKey::public_base64), runs, segments };
    let mut lines = LineWriter::new(run, &new_chain_id());
    lines.write(now(), Event::Control(&Action::Prune(prune)), key);
    lines
}

/// A new id under which to record the removal of whole runs.
pub fn record_id() -> RunId {
    format!("{RECORD_PREFIX}{}", new_run_id()).parse().expect("both parts fit an id")
}

fn size(files: &[PathBuf]) -> u64 {
    files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}

fn remove(path: &Path) -> Result<(), FolderError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(FolderError::Io(path.to_owned(), error)),
        _ => Ok(()),
    }
}
