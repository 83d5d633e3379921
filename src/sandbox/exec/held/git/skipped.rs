//! Git's `skip-worktree` mark, for the held files of a repository that the command made.
//!
//! Without it a fresh clone would show them as deleted, and `git commit -a` would record that.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::submodules;
use crate::config::ledger::StoredPath;
use crate::sandbox::exec::held::trees::{self, Anchored};
use crate::wire::git::{index_entries, write_index};

/// A working tree and its git folder, by their real paths.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkout {
    pub top: StoredPath,
    pub git_dir: StoredPath,
}

impl Checkout {
    /// Marks or unmarks what the index has at and below these paths, which are in order.
    pub fn set_skipped(&self, paths: &[PathBuf], is_skipped: bool) -> io::Result<()> {
        let real = self.git_dir.join("index");
        if !trees::exists(&real) {
            return Ok(());
        }
        let index = Anchored::new(&real)?;
        let _lock = Lock::wait_for(&index.path, &real)?;
        let old = trees::open(&index.path)?;
        let bytes = submodules::read_whole(&old)?;
        let hash_length = submodules::hash_length(&self.git_dir);
        // A sparse or a split index cannot be rewritten, so its files show as deleted.
        let mut entries = index_entries(&bytes, hash_length).unwrap_or_default();
        let mut has_changed = false;
        for entry in entries.iter_mut().filter(|entry| entry.is_skipped() != is_skipped) {
            let file = self.top.join(OsStr::from_bytes(&entry.path));
            if is_below_any(&file, paths) {
                entry.set_skipped(is_skipped);
                has_changed = true;
            }
        }
        if !has_changed {
            return Ok(());
        }

        let mut new = tempfile::NamedTempFile::new_in(index.path.with_file_name(""))?;
        new.write_all(&write_index(&entries, hash_length))?;
        let before = old.metadata()?;
        new.as_file().set_permissions(before.permissions())?;
        // Git compares the index's time with those of the files, to learn which it must read again.
        new.as_file().set_modified(before.modified()?)?;
        new.persist(&index.path)?;
        Ok(())
    }
}

fn is_below_any(file: &Path, paths: &[PathBuf]) -> bool {
    file.ancestors().any(|step| paths.binary_search_by(|path| path.as_path().cmp(step)).is_ok())
}
