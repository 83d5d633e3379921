//! A run's files in the log folder. A lock on each keeps two processes from writing to one.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, File, Metadata, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::wire::RunId;

/// The log names the hosts that a run talked to, which is not for everyone.
const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;

pub(super) struct Folder {
    path: PathBuf,
    sync: bool,
    /// This holds the number of each run's newest segment, as of the first time that one was wanted. A start
    /// can resume thousands of runs, so the folder is listed only once.
    listed: Mutex<Option<HashMap<RunId, u64>>>,
}

/// The place of `RUN.jsonl` and its segments.
pub(super) struct RunFile {
    folder: Arc<Folder>,
    run: RunId,
}

/// One file of a run's log.
pub struct RunLog {
    pub path: PathBuf,
    /// The newest file has no number.
    pub segment: Option<u64>,
    pub is_prune_record: bool,
}

/// A name like `RUN.jsonl`, `RUN@000001.jsonl` or `RUN@000001.pruned.jsonl`.
pub(super) struct FileName<'a> {
    pub run: &'a str,
    pub segment: Option<u64>,
    pub is_prune_record: bool,
    /// This is the ending that an archive job added, such as `.gz`.
    pub suffix: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("{} exists, so that run id has been used; choose another", .0.display())]
    Used(PathBuf),
    #[error("another outgate is writing {}; stop it, or choose another run id", .0.display())]
    Locked(PathBuf),
    #[error("{} does not end in a record of this run that this version can continue; \
             move the file away, or choose another run id", .0.display())]
    Foreign(PathBuf),
    #[error("cannot use {}: {}; the log folder must be writable by this user", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

/// Each run's files, oldest first. Only the names that outgate writes count, plain or gzipped.
pub fn list_runs(folder: &Path) -> io::Result<BTreeMap<RunId, Vec<RunLog>>> {
    let mut runs = BTreeMap::<RunId, Vec<RunLog>>::new();
    for entry in fs::read_dir(folder)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if let Some(FileName { run, segment, is_prune_record, suffix: "" | ".gz" }) =
            name.to_str().and_then(FileName::parse)
            && let Ok(run) = run.parse()
        {
            runs.entry(run).or_default().push(RunLog { path, segment, is_prune_record });
        }
    }
    for files in runs.values_mut() {
        files.sort_by_key(|file| (file.segment.unwrap_or(u64::MAX), file.is_prune_record));
    }
    Ok(runs)
}

impl Folder {
    pub fn create(path: PathBuf, sync: bool) -> Result<Arc<Self>, FolderError> {
        match DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&path) {
            Ok(()) => Ok(Arc::new(Self { path, sync, listed: Mutex::default() })),
            Err(error) => Err(FolderError::Io(path, error)),
        }
    }

    pub fn place_of(self: &Arc<Self>, run: &RunId) -> RunFile {
        RunFile { folder: self.clone(), run: run.clone() }
    }

    /// A hidden file, open for appending, that goes away unless it is given a name.
    fn draft(&self) -> io::Result<tempfile::NamedTempFile> {
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(FILE_MODE);
        tempfile::Builder::new()
            .prefix(".draft")
            .append(true)
            .permissions(permissions)
            .tempfile_in(&self.path)
    }

    /// Syncs the folder under `log.sync`, since a file's name is not on the disk until its folder is.
    fn sync_names(&self) -> io::Result<()> {
        if self.sync { File::open(&self.path)?.sync_all() } else { Ok(()) }
    }

    fn listed_segment(&self, run: &RunId) -> io::Result<Option<u64>> {
        let listed = &mut *self.listed.lock();
        let newest = match listed {
            Some(newest) => newest,
            None => listed.insert(self.list_segments()?),
        };
        Ok(newest.get(run).copied())
    }

    fn list_segments(&self) -> io::Result<HashMap<RunId, u64>> {
        let mut newest = HashMap::new();
        for entry in fs::read_dir(&self.path)? {
            if let Some(FileName { run, segment: Some(number), .. }) =
                entry?.file_name().to_str().and_then(FileName::parse)
                && let Ok(run) = run.parse()
            {
                let known = newest.entry(run).or_default();
                *known = u64::max(*known, number);
            }
        }
        Ok(newest)
    }
}

impl RunFile {
    pub fn path(&self) -> PathBuf {
        self.folder.path.join(format!("{}.jsonl", self.run))
    }

    /// Tells whether the run has any file. Segments count, since a crash in the middle of a roll leaves
    /// nothing else.
    pub fn has_files(&self) -> bool {
        self.path().exists() || !matches!(self.last_segment(), Ok(None))
    }

    pub fn syncs(&self) -> bool {
        self.folder.sync
    }

    pub fn head_path(&self) -> PathBuf {
        self.folder.path.join(format!("state/heads/{}.json", self.run))
    }

    pub fn forget_head(&self) {
        // The error is ignored, since the run may have no head.
        let _ = fs::remove_file(self.head_path());
    }

    /// Opens and locks the file. With `fresh`, it must not exist yet.
    pub fn open(&self, fresh: bool) -> Result<File, FolderError> {
        let mut options = File::options();
        options.read(true).append(true).create(true).create_new(fresh).mode(FILE_MODE);
        let file =
            options.custom_flags(libc::O_NOFOLLOW).open(self.path()).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => FolderError::Used(self.path()),
                _ => self.error(error),
            })?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(FolderError::Locked(self.path())),
            Err(TryLockError::Error(error)) => return Err(self.error(error)),
        }
        if !file.metadata().map_err(|error| self.error(error))?.is_file() {
            return Err(FolderError::Foreign(self.path()));
        }
        self.folder.sync_names().map_err(|error| self.error(error))?;
        Ok(file)
    }

    /// Locks the file, if there is one. It fails while a process writes to it.
    pub fn lock_if_idle(&self) -> io::Result<Option<File>> {
        match File::open(self.path()) {
            Ok(file) => Ok(file.try_lock().map(|()| Some(file))?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Puts a copy of `lost` under the file's name, and gives it, locked, with its length.
    pub fn restore(&self, mut lost: &File) -> io::Result<(File, u64)> {
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&self.folder.path)?;
        let mut copy = self.folder.draft()?;
        copy.as_file().try_lock()?;
        lost.rewind()?;
        let len = io::copy(&mut lost, copy.as_file_mut())?;
        copy.as_file().sync_data()?;
        // logrotate leaves an empty file. Any other is kept, under a name that the readers pass over.
        if let Some(other) = self.lock_if_idle()?
            && other.metadata()?.len() > 0
        {
            let aside = format!(".{}.displaced-{}", self.run, super::now().as_microsecond());
            fs::rename(self.path(), self.folder.path.join(aside))?;
        }
        let file = copy.persist(self.path())?;
        self.folder.sync_names().map(|()| (file, len))
    }

    /// Stores `line` in the place of the segments up to `through`, or as the run's only file.
    pub fn write_prune_record(&self, through: Option<u64>, line: &[u8]) -> Result<PathBuf, FolderError> {
        let path =
            through.map_or(self.path(), |number| self.segment_path(number).with_extension("pruned.jsonl"));
        let write = || {
            let mut draft = self.folder.draft()?;
            draft.write_all(line)?;
            // The record gets the folder's owner, since root may prune the folder of a service that must read
            // it. The error is ignored, since only root may chown.
            let owner = fs::metadata(&self.folder.path)?;
            let _ = std::os::unix::fs::fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid()));
            draft.persist(&path)?.sync_data()?;
            self.folder.sync_names()
        };
        write().map(|()| path.clone()).map_err(|error| FolderError::Io(path, error))
    }

    /// Renames the file to segment `number`, or the first free one after it. Gives a new file, and the
    /// number that was used.
    pub fn roll(&self, mut number: u64) -> Result<(File, u64), FolderError> {
        while self.has_segment(number) {
            number += 1;
        }
        let segment = self.segment_path(number);
        fs::rename(self.path(), &segment).map_err(|error| self.error(error))?;
        self.open(true).map(|file| (file, number)).inspect_err(|_| {
            if !self.path().exists() {
                // If this fails too, the records can still be read as a segment.
                let _ = fs::rename(&segment, self.path());
            }
        })
    }

    /// The number of the newest segment, packed and pruned ones included.
    pub fn last_segment(&self) -> io::Result<Option<u64>> {
        // Another process may have written this run, and rolled it, since the listing.
        let listed = self.folder.listed_segment(&self.run)?;
        let since = (listed.unwrap_or(0)..u64::MAX).map(|number| number + 1);
        Ok(since.take_while(|&number| self.has_segment(number)).last().or(listed))
    }

    pub fn has_segment(&self, number: u64) -> bool {
        let path = self.segment_path(number);
        path.exists() || path.with_extension("jsonl.gz").exists()
    }

    pub fn error(&self, error: io::Error) -> FolderError {
        FolderError::Io(self.path(), error)
    }

    pub fn segment_path(&self, number: u64) -> PathBuf {
        self.folder.path.join(format!("{}@{number:06}.jsonl", self.run))
    }
}

impl<'a> FileName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (stem, suffix) = name.rsplit_once(".jsonl")?;
        let Some((run, rest)) = stem.split_once('@') else {
            return Some(Self { run: stem, segment: None, is_prune_record: false, suffix });
        };
        let number = rest.strip_suffix(".pruned");
        Some(Self {
            run,
            segment: Some(number.unwrap_or(rest).parse().ok()?),
            is_prune_record: number.is_some(),
            suffix,
        })
    }
}

/// What stays the same when a file is renamed.
pub(super) fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
