//! The `state/` folder: what must survive a restart. Each file is one line of JSON with a version.
//!
//! A run's stage is the ending of its file's name. So a stop is a rename, which a full disk allows.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::recover::{self, LoggedRun};
use crate::audit::{self, list_runs};
use crate::store::{Answers, StoreError, StoredRun, Usage};
use crate::wire::RunId;

const VERSION: u32 = 1;
const USAGE: &str = "spent";
const SUSPENDED: &str = "suspended.json";
/// A state folder without this file has been emptied by a clean-up.
const MARKER: &str = "lock";

pub(super) struct Files {
    folder: PathBuf,
    sync: bool,
    /// The lock is on the folder, since a file could be deleted.
    _lock: File,
}

/// Where one account's usage is stored.
pub struct UsageFile(PathBuf);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Live,
    /// The run is refused from now on, but its `run_end` may not be written yet.
    Ending,
    Ended,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Serialize, Deserialize)]
struct Suspended {
    environments: BTreeSet<Arc<str>>,
}

#[derive(Serialize, Deserialize)]
struct Process {
    run: RunId,
}

impl Files {
    /// Takes the state of `log_folder`, which only one process can hold.
    pub fn open(log_folder: &Path, sync: bool) -> Result<Self, StoreError> {
        let folder = log_folder.join("state");
        let marker = folder.join(MARKER);
        let was_emptied = folder.join("runs").exists() && !marker.exists();
        create_folder(&folder).map_err(at(&folder))?;
        let files = Self { _lock: lock(&folder)?, folder, sync };
        // A new folder gets its marker first, so that a crash here does not leave it looking emptied.
        if !was_emptied {
            open_private(&marker).map_err(at(&marker))?;
        }
        for part in ["runs", "clients"] {
            create_folder(&files.folder.join(part)).map_err(at(&files.folder))?;
        }
        files.recover(log_folder, was_emptied)?;
        open_private(&marker).map_err(at(&marker))?;
        Ok(files)
    }

    /// Makes the files young, so that a clean-up by age passes them over.
    pub fn touch(&self) {
        let own = [SUSPENDED, "process.json", MARKER].map(|name| self.folder.join(name));
        for path in own.into_iter().chain(list(&self.folder.join("runs")).unwrap_or_default()) {
            // A file may have been renamed since the listing.
            let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        }
    }

    /// The run of the last process that held this folder, if it did not end its chain.
    pub fn process_run(&self) -> Result<Option<RunId>, StoreError> {
        Ok(read::<Process>(&self.folder.join("process.json"))?.map(|process| process.run))
    }

    pub fn set_process_run(&self, run: Option<&RunId>) -> Result<(), StoreError> {
        let path = self.folder.join("process.json");
        match run {
            Some(run) => self.replace(&path, &Process { run: run.clone() }),
            None => fs::remove_file(&path).map_err(at(&path)),
        }
    }

    /// Whether a started run has or had this id.
    pub fn has_run(&self, run: &RunId) -> bool {
        Stage::ALL.iter().any(|stage| self.run_file(run, stage.ending()).exists())
    }

    pub fn suspended(&self) -> Result<BTreeSet<Arc<str>>, StoreError> {
        let stored = read::<Suspended>(&self.folder.join(SUSPENDED))?;
        Ok(stored.map(|stored| stored.environments).unwrap_or_default())
    }

    pub fn set_suspended(&self, environments: BTreeSet<Arc<str>>) -> Result<(), StoreError> {
        self.replace(&self.folder.join(SUSPENDED), &Suspended { environments })
    }

    /// Reads every stored run, the oldest first.
    pub fn runs(&self) -> Result<Vec<(StoredRun, Stage)>, StoreError> {
        let mut runs = Vec::new();
        for path in list(&self.folder.join("runs"))? {
            if let Some(stage) = Stage::ALL.into_iter().find(|stage| has_ending(&path, stage.ending())) {
                runs.extend(read::<StoredRun>(&path)?.map(|run| (run, stage)));
            }
        }
        runs.sort_by_key(|(run, _)| run.spec.started);
        Ok(runs)
    }

    /// The run's `run_start` may reach the log before its state is saved, which after a crash must not look as if
    /// that had been deleted.
    pub fn create_draft(&self, run: &RunId) -> Result<(), StoreError> {
        let draft = self.run_file(run, "draft");
        open_private(&draft).map(drop).map_err(at(&draft))
    }

    pub fn save_run(&self, run: &StoredRun) -> Result<(), StoreError> {
        self.replace(&self.run_file(&run.spec.id, Stage::Live.ending()), run)
    }

    pub fn advance_run(&self, run: &RunId, from: Stage, to: Stage) -> Result<(), StoreError> {
        if to == Stage::Ended {
            self.run_usage_file(run).remove();
        }
        self.rename(&self.run_file(run, from.ending()), &self.run_file(run, to.ending()))
    }

    pub fn forget_run(&self, run: &RunId) {
        // If this fails, the next start tries again.
        let _ = fs::remove_file(self.run_file(run, Stage::Ended.ending()));
    }

    pub fn run_usage_file(&self, run: &RunId) -> UsageFile {
        UsageFile(self.run_file(run, USAGE))
    }

    pub fn run_usage(&self, run: &RunId) -> Result<Usage, StoreError> {
        Ok(read(&self.run_usage_file(run).0)?.unwrap_or_default())
    }

    pub fn client_usage_file(&self, address: IpAddr) -> UsageFile {
        UsageFile(self.folder.join(format!("clients/{address}.{USAGE}")))
    }

    pub fn client_usages(&self) -> Result<Vec<(IpAddr, Usage)>, StoreError> {
        let mut usages = Vec::new();
        for path in list(&self.folder.join("clients"))?.iter().filter(|path| has_ending(path, USAGE)) {
            usages.extend(path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).zip(read(path)?));
        }
        Ok(usages)
    }

    /// Rebuilds from the log what a clean-up has deleted, or says what cannot be rebuilt.
    fn recover(&self, log_folder: &Path, was_emptied: bool) -> Result<(), StoreError> {
        let path = self.folder.join(SUSPENDED);
        if !path.exists() {
            let logged = recover::suspensions(log_folder)?;
            if logged.is_none() && was_emptied {
                return Err(StoreError::LostSuspensions(path));
            }
            for environment in logged.iter().flatten() {
                let path = path.display();
                tracing::warn!("{path} is missing; the log shows that {environment} is suspended");
            }
            self.set_suspended(logged.unwrap_or_default())?;
        }
        let stored: HashSet<_> = list(&self.folder.join("runs"))?.into_iter().collect();
        for (run, files) in list_runs(log_folder).map_err(at(log_folder))? {
            let has = |ending| stored.contains(&self.run_file(&run, ending));
            let is_live = has(Stage::Live.ending());
            // A draft with no other file comes from a start that a crash cut short, before anyone got the
            // token.
            let is_whole =
                if is_live { has(USAGE) } else { ["ending", "ended", "draft"].into_iter().any(has) };
            let files: Vec<_> = files.into_iter().map(|file| file.path).collect();
            if is_whole || !files.first().is_some_and(|oldest| recover::needs_state(oldest)) {
                continue;
            }
            let logged = LoggedRun::read(&files, &run)?;
            match (logged.is_live(audit::now()), is_live) {
                (true, true) if logged.saved_its_spending() => {
                    return Err(StoreError::LostSpending(self.run_usage_file(&run).0, run));
                }
                (true, false) => {
                    return Err(StoreError::LostRun(self.run_file(&run, Stage::Live.ending()), run));
                }
                // The run is stored again so that its address stays refused. The stage `Ending` makes the
                // start end its chain, if that is still open.
                (false, false) => {
                    if let Some((spec, env)) = logged.start {
                        let stored = StoredRun { spec, env, answers: Answers::default() };
                        self.replace(&self.run_file(&run, Stage::Ending.ending()), &stored)?;
                    }
                }
                (_, true) => {}
            }
        }
        Ok(())
    }

    fn run_file(&self, run: &RunId, ending: &str) -> PathBuf {
        self.folder.join(format!("runs/{run}.{ending}"))
    }

    /// Replaces a file atomically, so that a crash of the process or the machine leaves the old content or
    /// the new.
    fn replace(&self, path: &Path, content: &impl Serialize) -> Result<(), StoreError> {
        let draft = path.with_extension("draft");
        let file = write_line(&draft, content).map_err(at(&draft))?;
        file.sync_data().map_err(at(&draft))?;
        self.rename(&draft, path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), StoreError> {
        fs::rename(from, to).map_err(at(to))?;
        match to.parent().filter(|_| self.sync) {
            Some(folder) => File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder)),
            None => Ok(()),
        }
    }
}

impl UsageFile {
    /// Overwrites the file in place with one small write, which is cheap and needs no free space.
    pub fn save(&self, usage: &Usage) -> Result<(), StoreError> {
        write_line(&self.0, usage).map(drop).map_err(at(&self.0))
    }

    pub fn remove(self) {
        // A file that cannot be removed belongs to an ended run or a past day, and so is ignored later.
        let _ = fs::remove_file(self.0);
    }
}

impl Stage {
    const ALL: [Self; 3] = [Self::Live, Self::Ending, Self::Ended];

    fn ending(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Ending => "ending",
            Self::Ended => "ended",
        }
    }
}

fn write_line(path: &Path, content: &impl Serialize) -> io::Result<File> {
    let mut line = serde_json::to_vec(&Versioned { version: VERSION, content })?;
    line.push(b'\n');
    let mut file = open_private(path)?;
    file.write_all(&line)?;
    file.set_len(line.len() as u64)?;
    Ok(file)
}

/// Only the first line counts: a crash can leave the tail of a longer one behind it.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StoreError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(at(path))?,
    };
    // Usage files are not synced, so a power loss can leave one's length without its content.
    if has_ending(path, USAGE) && bytes.iter().all(|&byte| byte == 0) {
        tracing::warn!("{} never reached the disk, so its budgets start afresh", path.display());
        return Ok(None);
    }
    let line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let damaged = |error| StoreError::Damaged(path.to_owned(), error);
    match serde_json::from_slice::<Versioned<serde_json::Value>>(line).map_err(damaged)? {
        Versioned { version: VERSION, content } => serde_json::from_value(content).map(Some).map_err(damaged),
        Versioned { version, .. } => Err(StoreError::Newer(path.to_owned(), version)),
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    let open = || File::options().write(true).create(true).truncate(false).mode(0o600).open(path);
    match (open(), path.parent()) {
        // A clean-up of empty folders may have removed it.
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            create_folder(folder).and_then(|()| open())
        }
        (opened, _) => opened,
    }
}

fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn lock(folder: &Path) -> Result<File, StoreError> {
    let file = File::open(folder).map_err(at(folder))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(folder.to_owned())),
        Err(TryLockError::Error(error)) => Err(at(folder)(error)),
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>, StoreError> {
    fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(at(folder))
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|found| found == ending)
}

fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Io(path.to_owned(), error)
}
