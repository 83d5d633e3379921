//! One run's protection, from the search of its writable folders to the end of the run.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use jiff::Timestamp;

use super::git;
use super::git::folder::GitFolder;
use super::git::follower::Follower;
use super::git::mirror::Mirror;
use super::journal::{Journal, Settled, wait_for_file_clock};
use super::protection::Protection;
use super::scan::Scan;
use super::store::Record;
use super::survey::{self, Survey};
use crate::config::ledger::{JOURNAL, Ledger, Period, StoredPath};
use crate::sandbox::exec::files::Layout;

/// Dropping it settles the run, if that has not been done.
pub struct Shield {
    ledger: Ledger,
    start: Timestamp,
    record: Option<Record>,
    journal: Journal,
    /// Paths that the user's own settings make git obey.
    obeyed_by_git: Vec<PathBuf>,
    /// The search that has begun, and whose result [`Shield::protect`] takes.
    search: Option<JoinHandle<io::Result<Vec<Scan>>>>,
    scans: Vec<Scan>,
    /// The tops of the working trees.
    tops: Vec<PathBuf>,
    mirrors: Vec<Mirror>,
    /// It has the mirrors while the command runs.
    follower: Option<Follower>,
}

/// Settles the runs that were killed. Gives each one's id, and what it left.
pub fn settle_abandoned(ledger: &Ledger) -> Vec<(String, io::Result<Settled>)> {
    let mut all = Vec::new();
    for folder in Record::folders(ledger).filter(|folder| folder.join(JOURNAL).exists()) {
        let Some(mut record) = Record::open(&folder) else { continue };
        let journal = match Journal::load(&folder) {
            Ok(journal) => journal,
            // Another start has just settled it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => {
                all.push((folder.display().to_string(), Err(error)));
                continue;
            }
        };
        record.run.clone_from(&journal.run);
        let scans = journal.roots.iter().map(|root| journal.scan(root, ledger)).collect();
        let mirrors = journal.git_folders.iter().map(GitFolder::resume_mirror).collect();
        all.push((journal.run.clone(), journal.settle(scans, mirrors, record, ledger)));
    }
    all
}

impl Shield {
    pub fn new(ledger: &Ledger, run: &str) -> io::Result<Self> {
        let global = survey::global_settings();
        let named = git::obeyed_by(global.clone());
        let (hooks, anywhere): (Vec<_>, Vec<_>) =
            named.hooks.iter().map(|hooks| survey::with_husky(hooks)).partition(|hooks| hooks.is_absolute());
        let programs = named.programs.into_iter().filter(|path| path.is_absolute() && path.is_file());
        Ok(Self {
            ledger: ledger.clone(),
            start: Timestamp::now(),
            record: Some(Record::create(ledger, run)?),
            journal: Journal {
                run: run.into(),
                anywhere: anywhere.into_iter().map(StoredPath).collect(),
                ..Journal::default()
            },
            obeyed_by_git: global.into_iter().chain(hooks).chain(named.includes).chain(programs).collect(),
            search: None,
            scans: Vec::new(),
            tops: Vec::new(),
            mirrors: Vec::new(),
            follower: None,
        })
    }

    /// Searches the layout's writable folders on another thread, while the sandbox is being made.
    pub fn begin_search(&mut self, layout: &Layout) -> io::Result<()> {
        let roots = layout.writable_roots();
        let names = survey::names(&self.journal.anywhere);
        let ledger = self.ledger.clone();
        let search = move || {
            let scan = |root: &PathBuf| {
                let mut scan = Scan::new(root, names.clone(), ledger.folder());
                scan.refresh(None).map(|()| scan)
            };
            roots.iter().map(scan).collect()
        };
        self.search = Some(thread::Builder::new().name("search".into()).spawn(search)?);
        Ok(())
    }

    /// Adds the layers that keep the command from what is obeyed. The search must have begun.
    pub fn protect(&mut self, layout: &mut Layout) -> io::Result<()> {
        let search = self.search.take().ok_or_else(|| io::Error::other("the search has not begun"))?;
        let scans = search.join().map_err(|_| io::Error::other("the search crashed"))??;
        let survey = Survey::of(&scans, &self.journal.anywhere);
        let tops = survey.working_trees().map(|tree| tree.top);
        self.tops.extend(tops.filter(|top| layout.is_writable(top) && !git::is_git_dir(top)));
        let record = self.record.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let protection =
            Protection { survey: &survey, layout, journal: &mut self.journal, record, ledger: &self.ledger };
        self.mirrors.extend(protection.apply(self.obeyed_by_git.clone())?);
        self.scans.extend(scans);
        Ok(())
    }

    /// Writes the journal, and starts the mirrors. After this the command may start. `home` is its kept home.
    pub fn raise(&mut self, home: Option<&Path>) -> io::Result<()> {
        let Self { journal, scans, ledger, .. } = self;
        journal.roots = scans.iter().map(|scan| scan.root().into()).collect();
        let suspects = journal.suspects(scans).into_iter();
        journal.tolerated =
            suspects.map(|(path, suspect)| (path.as_path().into(), suspect.fingerprint(&path))).collect();
        let folders: Vec<_> = scans.iter().map(Scan::root).chain(home).collect();
        let period =
            Period::new(&journal.run, self.start, &folders, &journal.reach.exceptions().collect::<Vec<_>>());
        journal.period = Some(period.clone());
        journal.save(self.record.as_ref().ok_or(io::ErrorKind::NotFound)?)?;
        period.write(ledger.folder(), None)?;

        if !self.mirrors.is_empty() {
            self.follower = Some(Follower::start(mem::take(&mut self.mirrors))?);
        }
        wait_for_file_clock(self.start);
        Ok(())
    }

    /// Why the run must end. A command can make `.git` fail the host's git for a moment, and git then takes the top of
    /// the working tree itself for a repository if it looks like one.
    pub fn breach(&self) -> Option<String> {
        let top = self.tops.iter().find(|top| git::is_git_dir(top))?;
        Some(format!(
            "the command made {top:?} look like a bare repository, whose settings your git could obey"
        ))
    }

    /// The sandbox must be gone.
    pub fn settle(&mut self) -> io::Result<Settled> {
        let Some(record) = self.record.take() else { return Ok(Settled::default()) };
        let mut journal = mem::take(&mut self.journal);
        let mut mirrors = mem::take(&mut self.mirrors);
        if let Some(follower) = self.follower.take() {
            mirrors = follower.stop().unwrap_or_default();
        }
        if mirrors.len() != journal.git_folders.len() {
            mirrors = journal.git_folders.iter().map(GitFolder::resume_mirror).collect();
        }
        let mut scans = mem::take(&mut self.scans);
        // Without a period no command has run, and all that lies in the folders is the user's.
        if journal.period.is_none() {
            scans.clear();
            journal.obeyed.clear();
        }
        journal.settle(scans, mirrors, record, &self.ledger)
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        if let Err(error) = self.settle() {
            tracing::error!("the run's copies of git folders cannot be removed: {error}");
        }
    }
}
