//! Where the console and the API find records. Every call here may block.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::spool::Spool;
use crate::audit::Journal;
use crate::audit::read::{Entry, Follower, Order, ReadError, Reader, Reading, Signatures, Sources, Visitor};
use crate::config::Config;
use crate::report::catalog::Catalog;
use crate::store::postgres::{self, Archive};
use crate::store::{Listing, Places, Search};
use crate::wire::RunId;

/// How much of a live run's end is read for its newest decisions.
const TAIL_BYTES: u64 = 96 << 10;
const CATCH_UP_EVERY: Duration = Duration::from_millis(500);

pub struct Logs {
    places: Places,
    index: Mutex<Index>,
    spool: Option<Spool>,
}

/// The catalog of runs. It takes in new records only when somebody searches, so an unwatched console costs
/// nothing.
#[derive(Default)]
struct Index {
    follower: Option<(Follower, Instant)>,
    catalog: Catalog,
}

impl Logs {
    pub fn of(places: Places) -> Result<Self, ReadError> {
        if let Some(archive) = places.archives.first().filter(|_| places.only_archive().is_none()) {
            let error =
                io::Error::other("the console shows a store alone; start another for the other sources");
            return Err(ReadError::Input { name: archive.name().into(), error });
        }
        // The store is queried once, so that a wrong URL or role shows now, and not in the browser.
        places.only_archive().map(Archive::last_run).transpose()?;
        for path in &places.paths {
            let is_stored = path.metadata().map(|found| found.is_dir() || found.is_file());
            let error = match is_stored {
                Ok(true) => continue,
                Err(error) if path.as_os_str() != "-" => error,
                _ => io::Error::other("the console reads a log many times, so save it to a file first"),
            };
            return Err(ReadError::Input { name: path.to_string_lossy().into(), error });
        }
        Ok(Self { places, index: Mutex::default(), spool: None })
    }

    /// Reads what a proxy stores, which it has reached already. `None` if its log goes only to standard output.
    pub(super) fn of_proxy(config: &Config) -> Result<Option<Self>, ReadError> {
        let places = match (&config.store, &config.log.dir) {
            (Some(store), _) => Places { paths: Vec::new(), archives: vec![Archive::open(store.clone())?] },
            (None, Some(folder)) => Places { paths: vec![folder.clone()], archives: Vec::new() },
            (None, None) => return Ok(None),
        };
        Ok(Some(Self { places, index: Mutex::default(), spool: None }))
    }

    pub(super) fn spooled(journal: &Journal) -> io::Result<Self> {
        let spool = Spool::start(journal)?;
        Ok(Self {
            places: Places { paths: vec![spool.path().into()], archives: Vec::new() },
            index: Mutex::default(),
            spool: Some(spool),
        })
    }

    /// How many records the console never got.
    pub(super) fn missed(&self) -> u64 {
        self.spool.as_ref().map_or(0, Spool::missed)
    }

    pub(super) fn search(&self, search: &Search) -> Result<Vec<Listing>, ReadError> {
        if let Some(archive) = self.places.only_archive() {
            return postgres::search(archive, search);
        }
        let Index { follower, catalog } = &mut *self.index.lock();
        let (follower, due) =
            follower.get_or_insert_with(|| (Follower::new(self.places.paths.clone()), Instant::now()));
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
            None => self.places.sources(Some(std::slice::from_ref(run)))?,
        };
        let mut reader = Reader::new(Some(run.clone()), signatures);
        sources.read(Order::ByInput, &mut reader, visit)?;
        reader.finish()?.require_records()
    }

    pub(super) fn read_runs(&self, runs: &[RunId], visit: &mut Visitor<'_>) -> Result<(), ReadError> {
        if runs.iter().all(|run| self.folder_of(run).is_some()) {
            return runs.iter().try_for_each(|run| self.read_run(run, Signatures::Ignore, visit).map(drop));
        }
        self.places.sources(Some(runs))?.read(
            Order::ByInput,
            &mut Reader::new(None, Signatures::Ignore),
            &mut |entry| {
                if runs.iter().any(|run| run.as_str() == &*entry.record.run) { visit(entry) } else { Ok(()) }
            },
        )
    }

    /// The run's newest lines. The first may lack its start.
    pub(super) fn tail(&self, run: &RunId) -> Option<Vec<u8>> {
        if let Some(archive) = self.places.only_archive() {
            return archive.tail(run).ok().map(String::into_bytes);
        }
        let mut file = File::open(self.folder_of(run)?.join(format!("{run}.jsonl"))).ok()?;
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        let mut tail = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut tail).ok().map(|_| tail)
    }

    /// Tells whether a tail that stops at `entry` belongs to a run that has ended. A store gives no tail for
    /// such a run.
    pub(super) fn is_end(&self, entry: &Entry<'_>) -> bool {
        self.places.archives.is_empty() && entry.ends_its_run()
    }

    /// Gives the only source, if it is a log folder that holds the run as outgate wrote it.
    fn folder_of(&self, run: &RunId) -> Option<&PathBuf> {
        let [folder] = &self.places.paths[..] else { return None };
        folder.join(format!("{run}.jsonl")).exists().then_some(folder)
    }
}
