//! A run's files in the log folder. A lock on each keeps two processes from writing to one.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::wire::RunId;

/// The log names the hosts that a run talked to, which is not for everyone.
const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;

pub(super) struct Folder {
    path: PathBuf,
    sync: bool,
    /// Each run's newest segment, as of the first time that one was wanted. A start can resume thousands of
    /// runs, so the folder is listed only once.
    listed: Mutex<Option<HashMap<RunId, u64>>>,
}

/// The place of `RUN.jsonl` and its segments.
pub(super) struct RunFile {
    folder: Arc<Folder>,
    run: RunId,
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

    fn listed_segment(&self, run: &RunId) -> io::Result<Option<u64>> {
        let listed = &mut *self.listed.lock();
        let newest = match listed {
            Some(newest) => newest,
            None => listed.insert(self.list_segments()?),
        };
        Ok(newest.get(run).copied())
    }

    fn list_segments(&self) -> io::Result<HashMap<RunId, u64>> {
        let parse = |name: &str| {
            let (run, segment) = split_name(name)?;
            Some((run.parse().ok()?, segment?))
        };
        let mut newest = HashMap::new();
        for entry in fs::read_dir(&self.path)? {
            if let Some((run, number)) = entry?.file_name().to_str().and_then(parse) {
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

    /// A crash in the middle of a roll leaves only segments.
    pub fn has_files(&self) -> bool {
        self.path().exists() || !matches!(self.last_segment(), Ok(None))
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
        if self.folder.sync {
            // A file's name is not on the disk until its folder is.
            File::open(&self.folder.path)
                .and_then(|folder| folder.sync_all())
                .map_err(|error| self.error(error))?;
        }
        Ok(file)
    }

    /// Renames the file to segment `number`, or the first free one after it, and opens a new one.
    pub fn roll(&self, mut number: u64) -> Result<File, FolderError> {
        while self.segment_path(number).exists() {
            number += 1;
        }
        let segment = self.segment_path(number);
        fs::rename(self.path(), &segment).map_err(|error| self.error(error))?;
        self.open(true).inspect_err(|_| {
            if !self.path().exists() {
                let _still_readable_as_a_segment = fs::rename(&segment, self.path());
            }
        })
    }

    /// The newest segment and its number.
    pub fn last_segment(&self) -> io::Result<Option<(u64, File)>> {
        // Another process may have written this run, and rolled it, since the listing.
        let listed = self.folder.listed_segment(&self.run)?;
        let since = (listed.unwrap_or(0)..u64::MAX).map(|number| number + 1);
        let last = since.take_while(|&number| self.segment_path(number).exists()).last().or(listed);
        last.map(|number| Ok((number, File::open(self.segment_path(number))?))).transpose()
    }

    pub fn error(&self, error: io::Error) -> FolderError {
        FolderError::Io(self.path(), error)
    }

    fn segment_path(&self, number: u64) -> PathBuf {
        self.folder.path.join(format!("{}@{number:06}.jsonl", self.run))
    }
}

/// The run in a name like `RUN.jsonl`, and the segment's number in one like `RUN@000001.jsonl`.
pub(super) fn split_name(name: &str) -> Option<(&str, Option<u64>)> {
    let stem = name.strip_suffix(".jsonl")?;
    match stem.split_once('@') {
        Some((run, number)) => Some((run, Some(number.parse().ok()?))),
        None => Some((stem, None)),
    }
}
