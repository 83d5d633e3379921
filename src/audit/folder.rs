//! A run's files in the log folder. A lock on each keeps two processes from writing to one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::wire::RunId;

/// The log names the hosts that a run talked to, which is not for everyone.
const FILE_MODE: u32 = 0o640;

/// The place of `RUN.jsonl` and its segments.
pub(super) struct RunFile {
    folder: PathBuf,
    run: RunId,
    sync: bool,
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

impl RunFile {
    pub fn new(folder: &Path, run: &RunId, sync: bool) -> Self {
        Self { folder: folder.to_owned(), run: run.clone(), sync }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.jsonl", self.run))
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
        if self.sync {
            // A file's name is not on the disk until its folder is.
            File::open(&self.folder)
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
        let number_of = |entry: io::Result<fs::DirEntry>| -> Option<u64> {
            let name = entry.ok()?.file_name();
            name.to_str()?
                .strip_prefix(self.run.as_str())?
                .strip_prefix('@')?
                .strip_suffix(".jsonl")?
                .parse()
                .ok()
        };
        let last = fs::read_dir(&self.folder)?.filter_map(number_of).max();
        last.map(|number| Ok((number, File::open(self.segment_path(number))?))).transpose()
    }

    pub fn error(&self, error: io::Error) -> FolderError {
        FolderError::Io(self.path(), error)
    }

    fn segment_path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{}@{number:06}.jsonl", self.run))
    }
}
