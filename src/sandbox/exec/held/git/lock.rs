//! Git's lock on one of its files: a file of the same name, with `.lock` added.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::sandbox::exec::held::trees;

/// Another git holds a lock only for a moment.
pub const TRIES: usize = 100;
pub const PAUSE: Duration = Duration::from_millis(20);

/// One of git's lock files. Dropping it releases the lock.
pub struct Lock(PathBuf);

impl Lock {
    /// Fails with `AlreadyExists` while another holds it. `owner` goes in the lock, so that a killed run's is known.
    pub fn take(file: &Path, owner: &Path) -> io::Result<Self> {
        let path = path_for(file);
        let mut made = File::create_new(&path)?;
        let lock = Self(path);
        made.write_all(owner.as_os_str().as_encoded_bytes())?;
        Ok(lock)
    }

    pub fn wait_for(file: &Path, owner: &Path) -> io::Result<Self> {
        for _ in 0..TRIES {
            match Self::take(file, owner) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => std::thread::sleep(PAUSE),
                taken => return taken,
            }
        }
        Self::take(file, owner)
    }

    pub fn is_taken(file: &Path) -> bool {
        trees::exists(&path_for(file))
    }

    /// Takes over the lock that a killed run of this `owner` left, if there is one.
    pub fn left_by(file: &Path, owner: &Path) -> Option<Self> {
        let path = path_for(file);
        let text = trees::read(&path).ok()?;
        (text == owner.as_os_str().as_encoded_bytes()).then(|| Self(path))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A command can remove the locks in its own copy.
        let _ = fs::remove_file(&self.0);
    }
}

fn path_for(file: &Path) -> PathBuf {
    file.with_added_extension("lock")
}
