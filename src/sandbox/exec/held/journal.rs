//! All that it takes to make a run's work harmless. It is on disk while the run lives, so that the next start can
//! do that after a kill.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::copies::Copy;
use super::git::folder::GitFolder;
use super::git::mirror::Mirror;
use super::git::vacancy::Vacancy;
use super::git::{self, Checkout};
use super::reach::Reach;
use super::scan::Scan;
use super::store::{Change, Kind, Record};
use super::survey::{self, Survey, WorkingTree};
use super::suspects::{self, Suspect};
use crate::config::ledger::{JOURNAL, Ledger, Period, StoredPath, write_whole};

/// A command can make any number of repositories with large indexes, so a pass over them stops after this time.
const INDEX_TIME: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    pub run: String,
    pub period: Option<Period>,
    /// The writable folders.
    pub roots: Vec<StoredPath>,
    pub reach: Reach,
    /// Paths that are obeyed in any folder, beside those of the list.
    pub anywhere: Vec<StoredPath>,
    /// Other paths that would be obeyed.
    pub obeyed: Vec<StoredPath>,
    /// The obeyed paths that the user has let the command write.
    pub free: Vec<StoredPath>,
    pub copies: Vec<Copy>,
    pub git_folders: Vec<GitFolder>,
    pub vacancies: Vec<Vacancy>,
    /// The real paths of the git folders that the command could not change directly.
    pub known_git_dirs: Vec<StoredPath>,
    /// The fingerprint of each suspect that was there at the start, and so is the user's own.
    pub tolerated: BTreeMap<StoredPath, String>,
}

/// What a run left.
#[derive(Default)]
pub struct Settled {
    pub held: Vec<Change>,
    /// The held paths that git may show as deleted.
    pub missed: BTreeSet<PathBuf>,
    /// The linked working trees that went with the sandbox.
    pub lost: Vec<PathBuf>,
}

impl Journal {
    pub fn save(&self, record: &Record) -> io::Result<()> {
        write_whole(&record.folder.join(JOURNAL), &serde_json::to_vec(self)?)
    }

    pub fn load(folder: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(JOURNAL))?)?)
    }

    pub fn scan(&self, root: &Path, ledger: &Ledger) -> Scan {
        Scan::new(root, survey::names(&self.anywhere), ledger.folder())
    }

    pub fn suspects(&self, scans: &[Scan]) -> BTreeMap<PathBuf, Suspect> {
        let mut survey = Survey::of(scans, &self.anywhere);
        survey.obeyed.extend(self.obeyed.iter().map(|path| path.0.clone()));
        // A new working tree has the settings of its repository, whose paths start at its own top.
        let is_of_known =
            |tree: &WorkingTree| git::common_dir(&tree.git_dir).is_some_and(|common| self.is_known(&common));
        let named: Vec<_> =
            survey.working_trees().filter(is_of_known).flat_map(|tree| tree.obeyed(Path::to_owned)).collect();
        survey.obeyed.extend(named);
        let mut suspects = suspects::find(&survey, &self.reach, |git_dir| self.is_known(git_dir));
        suspects.retain(|path, _| !self.free.iter().any(|free| path.starts_with(&**free)));
        suspects
    }

    /// Whether the suspect is the user's own, or an exact copy of that in a new working tree.
    fn is_excused(&self, path: &Path, suspect: &Suspect, scans: &[Scan]) -> bool {
        if self.tolerated.get(path).is_some_and(|before| *before == suspect.fingerprint(path)) {
            return true;
        }
        let is_new = |top: &Path| {
            scans.iter().any(|scan| scan.is_new(top))
                || self.vacancies.iter().any(|vacancy| *vacancy.path == *top)
        };
        matches!(suspect, Suspect::Obeyed)
            && WorkingTree::holding(path).is_some_and(|tree| is_new(&tree.top))
            && self.copies.iter().any(|copy| copy.is_same_as(path))
    }

    /// Holds every suspect that is not excused. It returns one result for each.
    fn hold_suspects(&self, scans: &[Scan], record: &Record) -> Vec<io::Result<()>> {
        let mut results = Vec::new();
        let mut by_checkout: BTreeMap<Checkout, Vec<PathBuf>> = BTreeMap::new();
        let mut last_held: Option<PathBuf> = None;
        for (path, suspect) in self.suspects(scans) {
            let is_gone = last_held.as_ref().is_some_and(|folder| path.starts_with(folder));
            if is_gone || self.is_excused(&path, &suspect, scans) {
                continue;
            }
            let checkout = self.new_checkout_with(&path);
            results.push(suspect.hold(&path, checkout.clone(), record).map_err(|error| about(&path, error)));
            if let Some(checkout) = checkout {
                by_checkout.entry(checkout).or_default().push(path.clone());
            }
            last_held = Some(path);
        }
        leave_out(by_checkout);
        results
    }

    /// The working tree that has `path` among its files, if the command could write its git folder directly.
    fn new_checkout_with(&self, path: &Path) -> Option<Checkout> {
        checkout_with(path).filter(|checkout| self.reach.holds(&checkout.git_dir))
    }

    fn is_known(&self, git_dir: &Path) -> bool {
        self.known_git_dirs.iter().any(|known| **known == *git_dir)
    }

    /// The sandbox must be gone. There is a mirror for each git folder. It does all that it can before it gives the
    /// first error, and after an error the journal stays.
    pub fn settle(
        mut self,
        mut scans: Vec<Scan>,
        mirrors: Vec<Mirror>,
        record: Record,
        ledger: &Ledger,
    ) -> io::Result<Settled> {
        let mut results = Vec::new();
        for copy in &self.copies {
            results.push(copy.settle_replacement(&record).map_err(|error| about(&copy.path, error)));
        }
        // A submodule's settings name its working tree, so that must be there first.
        for vacancy in &self.vacancies {
            results.push(vacancy.move_in(&record).map_err(|error| about(&vacancy.path, error)));
        }
        let mut lost = Vec::new();
        for folder in &self.git_folders {
            if !folder.identity.is_still_at(&folder.path) {
                self.reach.open(&folder.path);
            }
            let settled = folder.settle(&self.reach, &record).map_err(|error| about(&folder.path, error));
            results.push(settled.map(|worktrees| lost.extend(worktrees)));
        }

        let since = self.period.as_ref().map(Period::start);
        results.extend(scans.iter_mut().map(|scan| scan.refresh(since)));
        results.extend(self.hold_suspects(&scans, &record));
        for copy in &self.copies {
            results.push(copy.settle(&record).map_err(|error| about(&copy.path, error)));
        }
        // Moving a file stamps it, so the period ends only now.
        let end = Timestamp::now();
        results.extend(self.period.as_ref().map(|period| period.write(ledger.folder(), Some(end))));
        results.into_iter().collect::<io::Result<()>>()?;

        // Only now may the host's git be led into what the command made.
        let survey = Survey::of(&scans, &self.anywhere);
        let is_checked = |git_dir: &Path| self.is_known(git_dir) || survey.has_searched(git_dir, &self.reach);
        for vacancy in &self.vacancies {
            vacancy.connect(is_checked, &record).map_err(|error| about(&vacancy.path, error))?;
        }
        for (folder, mirror) in self.git_folders.iter().zip(mirrors) {
            folder.finish(mirror, &record).map_err(|error| about(&folder.path, error))?;
        }
        let held = record.close(ledger)?;
        wait_for_file_clock(end);
        Ok(Settled { missed: missed_by_git(&held), held, lost })
    }
}

/// The working tree that has `path` among its files.
fn checkout_with(path: &Path) -> Option<Checkout> {
    let WorkingTree { top, git_dir } = WorkingTree::holding(path)?;
    (!path.starts_with(&git_dir)).then_some(Checkout { top: StoredPath(top), git_dir: StoredPath(git_dir) })
}

/// Keeps git from showing these held paths as deleted.
fn leave_out(by_checkout: BTreeMap<Checkout, Vec<PathBuf>>) {
    let started = Instant::now();
    for (checkout, paths) in by_checkout.iter().take_while(|_| started.elapsed() < INDEX_TIME) {
        // Where this fails, `missed_by_git` finds the paths, and the summary tells of them.
        let _ = checkout.leave_out(paths);
    }
}

fn missed_by_git(held: &[Change]) -> BTreeSet<PathBuf> {
    let mut by_checkout: BTreeMap<Checkout, Vec<PathBuf>> = BTreeMap::new();
    for change in held.iter().filter(|change| change.kind == Kind::Added) {
        if let Some(checkout) = checkout_with(&change.path) {
            by_checkout.entry(checkout).or_default().push(change.path.0.clone());
        }
    }
    let started = Instant::now();
    let missed = |(checkout, paths): (Checkout, Vec<PathBuf>)| {
        if started.elapsed() < INDEX_TIME { checkout.expected_among(&paths) } else { paths }
    };
    by_checkout.into_iter().flat_map(missed).collect()
}

/// Files are stamped by a clock that moves in steps. After this, a new stamp is later than `moment`.
pub fn wait_for_file_clock(moment: Timestamp) {
    const MOST_STEPS: usize = 50;
    for _ in 0..MOST_STEPS {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        if (now.tv_sec, now.tv_nsec) > (moment.as_second(), moment.subsec_nanosecond().into()) {
            return;
        }
        thread::sleep(Duration::from_micros(500));
    }
}

pub fn about(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}
