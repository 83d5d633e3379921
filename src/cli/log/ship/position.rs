//! How far a shipper has come, and the file that keeps it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cli::Failure;
use crate::store::postgres::Position;

const VERSION: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shipped {
    version: u32,
    /// Files are rolled and packed, so the position in them is the last `seq` of each `RUN/CHAIN`.
    pub chains: BTreeMap<String, u64>,
    pub store: Position,
}

pub struct PositionFile {
    path: PathBuf,
    saved: Shipped,
    _lock: File,
}

impl PositionFile {
    /// Opens and locks the file, so that only one shipper at a time can hold it.
    pub fn open(path: PathBuf) -> Result<(Self, Shipped), Failure> {
        let open = || -> io::Result<_> {
            fs::create_dir_all(folder_of(&path))?;
            let lock = File::create(path.with_added_extension("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("another `log ship` is using it"),
                TryLockError::Error(error) => error,
            })?;
            let saved = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Shipped { version: VERSION, ..Shipped::default() }
                }
                bytes => serde_json::from_slice(&bytes?).map_err(|error| {
                    io::Error::other(format!("it is damaged ({error}); delete it to send everything again"))
                })?,
            };
            if saved.version == VERSION {
                Ok((lock, saved))
            } else {
                Err(io::Error::other("a newer outgate wrote it; use that one"))
            }
        };
        let (lock, saved) = open().map_err(|error| {
            Failure::usage(format_args!("cannot use the position {}: {error}", path.display()))
        })?;
        Ok((Self { path, saved: saved.clone(), _lock: lock }, saved))
    }

    /// Adds lines to a file beside the position, and gives its path.
    pub fn set_aside<'a>(&self, lines: impl Iterator<Item = &'a str>) -> io::Result<PathBuf> {
        let path = self.path.with_added_extension("rejected.jsonl");
        let text: String = lines.flat_map(|line| [line, "\n"]).collect();
        let file = File::options().create(true).append(true).mode(0o600).open(&path);
        match file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_data())) {
            Ok(()) => Ok(path),
            Err(error) => {
                Err(io::Error::other(format!("cannot keep rejected records in {}: {error}", path.display())))
            }
        }
    }

    /// Replaces the file atomically, so that a crash leaves the old position or the new.
    pub fn save(&mut self, shipped: &Shipped) -> Result<(), Failure> {
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(folder_of(&self.path))?;
            draft.write_all(&serde_json::to_vec(shipped)?)?;
            draft.as_file().sync_data()?;
            Ok(draft.persist(&self.path).map(drop)?)
        };
        if *shipped != self.saved {
            write().map_err(|error| {
                Failure::no(format_args!("cannot save the position {}: {error}", self.path.display()))
            })?;
            self.saved = shipped.clone();
        }
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
