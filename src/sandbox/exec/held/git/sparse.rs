//! A sparse checkout that leaves out the held files of a repository that the command made.
//!
//! Without it a fresh clone would show them as deleted, and `git commit -a` would record that. The `skip-worktree` mark
//! alone would not do: git would hide the user's own edits at those paths, and a pull would bring the files back.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::settings::{self, Edit};
use super::submodules;
use crate::config::ledger::StoredPath;
use crate::sandbox::exec::held::trees::{self, Anchored};
use crate::wire::git::{IndexEntry, index_entries, write_index};

const PATTERNS: &str = "info/sparse-checkout";
const HEADING: &[u8] = b"# outgate has held the files that are left out here. See `outgate review`.\n/*\n";
const SETTING: &[u8] = b"[core]\n\tsparseCheckout = true\n";

/// A working tree and its git folder, by their real paths.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkout {
    pub top: StoredPath,
    pub git_dir: StoredPath,
}

impl Checkout {
    /// Leaves out those of these paths that git tracks. It waits for no lock, since the command may have left one.
    pub fn leave_out(&self, paths: &[PathBuf]) -> io::Result<()> {
        if !trees::exists(&self.git_dir.join("index")) {
            return Ok(());
        }
        self.edit_index(|entries| {
            let names = paths.iter().filter_map(|path| self.name_of(path));
            let tracked: Vec<_> = names.filter(|name| set_skipped(entries, name, true)).collect();
            if tracked.is_empty() {
                return Ok(false);
            }
            self.check_is_plain()?;
            let lines: Vec<_> = tracked.into_iter().map(pattern_against).collect();
            self.write_patterns(&[HEADING, &lines.concat()].concat())?;
            self.edit_settings(&Edit { added: settings::parse(SETTING)?, removed: Vec::new() })?;
            Ok(true)
        })
    }

    /// Undoes that for one path. With the last one, the checkout is no longer sparse.
    pub fn take_in(&self, path: &Path) -> io::Result<()> {
        let Some(name) = self.name_of(path) else { return Ok(()) };
        let patterns = settings::read(&self.git_dir.join(PATTERNS))?;
        let Some(lines) = patterns.strip_prefix(HEADING) else { return Ok(()) };
        let own = pattern_against(name);
        let others: Vec<_> =
            lines.split_inclusive(|&byte| byte == b'\n').filter(|line| *line != own).collect();
        self.edit_index(|entries| Ok(set_skipped(entries, name, false)))?;
        if !others.is_empty() {
            return self.write_patterns(&[HEADING, &others.concat()].concat());
        }
        self.edit_settings(&Edit { added: Vec::new(), removed: settings::parse(SETTING)? })?;
        fs::remove_file(&Anchored::new(&self.git_dir.join(PATTERNS))?.path)
    }

    /// The path as the index has it. A pattern cannot hold a line break.
    fn name_of<'a>(&self, path: &'a Path) -> Option<&'a [u8]> {
        Some(path.strip_prefix(&*self.top).ok()?.as_os_str().as_bytes()).filter(|name| !name.contains(&b'\n'))
    }

    fn check_is_plain(&self) -> io::Result<()> {
        let has = |name| trees::exists(&self.git_dir.join(name));
        if has("commondir") {
            Err(io::Error::other("it shares its settings with another working tree"))
        } else if has(PATTERNS) {
            Err(io::Error::other("it is a sparse checkout already"))
        } else {
            Ok(())
        }
    }

    fn write_patterns(&self, text: &[u8]) -> io::Result<()> {
        let file = Anchored::with_folders(&self.git_dir.join(PATTERNS))?;
        let mut new = tempfile::NamedTempFile::new_in(file.path.with_file_name(""))?;
        new.write_all(text)?;
        new.persist(&file.path)?;
        Ok(())
    }

    fn edit_settings(&self, edit: &Edit) -> io::Result<()> {
        let file = self.git_dir.join("config");
        if Lock::is_taken(&file) {
            return Err(io::Error::other("its settings are locked"));
        }
        settings::edit_file(&file, edit)
    }

    /// Edits the index under git's lock. `edit` says whether it has changed anything.
    fn edit_index(&self, edit: impl FnOnce(&mut [IndexEntry<'_>]) -> io::Result<bool>) -> io::Result<()> {
        let real = self.git_dir.join("index");
        let index = Anchored::new(&real)?;
        let _lock = Lock::take(&index.path, &real).map_err(|_| io::Error::other("its index is locked"))?;
        let bytes = trees::read(&index.path)?;
        let before = index.path.symlink_metadata()?;
        let hash_length = submodules::hash_length(&self.git_dir);
        let mut entries = index_entries(&bytes, hash_length)
            .ok_or_else(|| io::Error::other("its index is split, sparse or damaged"))?;
        if !edit(&mut entries)? {
            return Ok(());
        }

        let mut new = tempfile::NamedTempFile::new_in(index.path.with_file_name(""))?;
        new.write_all(&write_index(&entries, hash_length))?;
        new.as_file().set_permissions(before.permissions())?;
        // Git compares the index's time with those of the files, to learn which it must read again.
        new.as_file().set_modified(before.modified()?)?;
        new.persist(&index.path)?;
        Ok(())
    }
}

/// Marks or unmarks the entries at and below `name`, and says whether there are any.
fn set_skipped(entries: &mut [IndexEntry<'_>], name: &[u8], is_skipped: bool) -> bool {
    let first = entries.partition_point(|entry| &entry.path[..] < name);
    let alike = entries[first..].iter_mut().take_while(|entry| entry.path.starts_with(name));
    let mut is_tracked = false;
    for entry in alike.filter(|entry| matches!(entry.path.get(name.len()), None | Some(b'/'))) {
        entry.set_skipped(is_skipped);
        is_tracked = true;
    }
    is_tracked
}

/// A line in the syntax of gitignore(5).
fn pattern_against(name: &[u8]) -> Vec<u8> {
    let mut line = b"!/".to_vec();
    for &byte in name {
        if b"\\*?[ ".contains(&byte) {
            line.push(b'\\');
        }
        line.push(byte);
    }
    line.push(b'\n');
    line
}
