//! Where the console finds records. Every call here may block.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::spool::Spool;
use crate::audit::Journal;
use crate::audit::read::{Follower, Order, ReadError, Reader, Reading, Signatures, Sources, Visitor};
use crate::report::catalog::{Catalog, Listing, Search};
use crate::wire::RunId;

/// How much of a live run's end is read for its newest decisions.
const TAIL_BYTES: u64 = 96 << 10;
const CATCH_UP_EVERY: Duration = Duration::from_millis(500);

pub struct Logs {
    paths: Vec<PathBuf>,
    index: Mutex<Index>,
    spool: Option<Spool>,
}

/// It takes in new records only when somebody looks.
#[derive(Default)]
struct Index {
    follower: Option<(Follower, Instant)>,
    catalog: Catalog,
}

impl Logs {
    pub fn of_paths(paths: Vec<PathBuf>) -> Result<Self, ReadError> {
        for path in &paths {
            let is_stored = path.metadata().map(|found| found.is_dir() || found.is_file());
            let error = match is_stored {
                Ok(true) => continue,
                Err(error) if path.as_os_str() != "-" => error,
                _ => io::Error::other("the console reads a log many times, so save it to a file first"),
            };
            return Err(ReadError::Input { name: path.to_string_lossy().into(), error });
        }
        Ok(Self { paths, index: Mutex::default(), spool: None })
    }

    pub(super) fn spooled(journal: &Journal) -> io::Result<Self> {
        let spool = Spool::start(journal)?;
        Ok(Self { paths: vec![spool.path().into()], index: Mutex::default(), spool: Some(spool) })
    }

    /// How many records the console never got.
    pub(super) fn missed(&self) -> u64 {
        self.spool.as_ref().map_or(0, Spool::missed)
    }

    pub(super) fn search(&self, search: &Search) -> Result<Vec<Listing>, ReadError> {
        let Index { follower, catalog } = &mut *self.index.lock();
        let (follower, due) =
            follower.get_or_insert_with(|| (Follower::new(self.paths.clone()), Instant::now()));
        if *due <= Instant::now() {
            let reader = Reader::new(None, Signatures::Ignore).without_closes();
            follower.poll()?.read_all(reader, |entry| catalog.add(entry))?;
            *due = Instant::now() + CATCH_UP_EVERY;
        }
        Ok(catalog.search(search))
    }

    pub(super) fn read_run(
        &self,
        run: &RunId,
        signatures: Signatures,
        visit: &mut Visitor<'_>,
    ) -> Result<Reading, ReadError> {
        let sources = match self.folder_of(run) {
            Some(folder) => Sources::of_run(folder, run)?,
            None => Sources::find(&self.paths)?,
        };
        let mut reader = Reader::new(Some(run.clone()), signatures);
        sources.read(Order::ByInput, &mut reader, visit)?;
        reader.finish()?.require_records()
    }

    pub(super) fn read_runs(&self, runs: &[RunId], visit: &mut Visitor<'_>) -> Result<(), ReadError> {
        if runs.iter().all(|run| self.folder_of(run).is_some()) {
            return runs.iter().try_for_each(|run| self.read_run(run, Signatures::Ignore, visit).map(drop));
        }
        Sources::find(&self.paths)?.read(
            Order::ByInput,
            &mut Reader::new(None, Signatures::Ignore),
            &mut |entry| {
                if runs.iter().any(|run| run.as_str() == &*entry.record.run) { visit(entry) } else { Ok(()) }
            },
        )
    }

    /// The run's newest lines. The first may lack its start.
    pub(super) fn tail(&self, run: &RunId) -> Option<Vec<u8>> {
        let mut file = File::open(self.folder_of(run)?.join(format!("{run}.jsonl"))).ok()?;
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        let mut tail = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut tail).ok().map(|_| tail)
    }

    /// The one source, if it is a log folder that holds the run as outgate wrote it.
    fn folder_of(&self, run: &RunId) -> Option<&PathBuf> {
        let [folder] = &self.paths[..] else { return None };
        folder.join(format!("{run}.jsonl")).exists().then_some(folder)
    }
}
