//! A sparse checkout that leaves out the held files of a repository that the command made.
//!
//! Without it a fresh clone would show them as deleted, and `git commit -a` would record that. The `skip-worktree` mark
//! alone would not do: git would hide the user's own edits at those paths, and a pull would bring the files back.
//!
//! Each pattern follows a comment with the version that git had then, so that accepting cannot undo a later pull.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::settings::{self, Edit};
use super::submodules;
use crate::audit::sha256_hex;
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

/// One path's place among the patterns.
struct LeftOut<'a> {
    name: &'a [u8],
    version: Vec<u8>,
    /// The lines of the other paths.
    others: Vec<u8>,
}

impl Checkout {
    /// Leaves out those of these paths that git tracks. It waits for no lock, since the command may have left one.
    pub fn leave_out(&self, paths: &[PathBuf]) -> io::Result<()> {
        if !trees::exists(&self.git_dir.join("index")) {
            return Ok(());
        }
        self.edit_index(|entries| {
            let mut lines = Vec::new();
            for name in paths.iter().filter_map(|path| self.name_of(path)) {
                if entries_at(entries, name).next().is_some() {
                    lines.extend([version_line(entries, name), pattern_against(name)].concat());
                    set_skipped(entries, name, true);
                }
            }
            if lines.is_empty() || !self.is_plain() {
                return Ok(false);
            }
            self.write_patterns(&[HEADING, &lines].concat())?;
            self.edit_settings(&Edit { added: settings::parse(SETTING)?, removed: Vec::new() })?;
            Ok(true)
        })
    }

    /// Undoes that for one path. With the last one, the checkout is no longer sparse.
    pub fn take_in(&self, path: &Path) -> io::Result<()> {
        let Some(LeftOut { name, others, .. }) = self.left_out(path)? else { return Ok(()) };
        self.edit_index(|entries| {
            set_skipped(entries, name, false);
            Ok(true)
        })?;
        if !others.is_empty() {
            return self.write_patterns(&[HEADING, &others].concat());
        }
        self.edit_settings(&Edit { added: Vec::new(), removed: settings::parse(SETTING)? })?;
        fs::remove_file(&Anchored::new(&self.git_dir.join(PATTERNS))?.path)
    }

    /// Whether git has another version of a path than when it was left out, as after a pull.
    pub fn has_moved_on(&self, path: &Path) -> bool {
        let Ok(Some(LeftOut { name, version, .. })) = self.left_out(path) else { return false };
        self.read_index(|entries| version_line(entries, name) != version).unwrap_or(false)
    }

    /// Those of these paths that git expects to find. If its index cannot be read, that may be any of them.
    pub fn expected_among(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        if !trees::exists(&self.git_dir.join("index")) {
            return Vec::new();
        }
        let expected = self.read_index(|entries| {
            let is_expected = |path: &&PathBuf| {
                let name = path.strip_prefix(&*self.top).unwrap_or(path).as_os_str().as_bytes();
                entries_at(entries, name).any(|entry| !entry.is_skipped())
            };
            paths.iter().filter(is_expected).cloned().collect()
        });
        expected.unwrap_or_else(|| paths.to_vec())
    }

    fn left_out<'a>(&self, path: &'a Path) -> io::Result<Option<LeftOut<'a>>> {
        let patterns = settings::read(&self.git_dir.join(PATTERNS))?;
        let (Some(name), Some(lines)) = (self.name_of(path), patterns.strip_prefix(HEADING)) else {
            return Ok(None);
        };
        let mut lines: Vec<_> = lines.split_inclusive(|&byte| byte == b'\n').collect();
        let own = pattern_against(name);
        let Some(at) = lines.windows(2).position(|pair| pair[1] == own) else { return Ok(None) };
        let version = lines[at].to_vec();
        lines.drain(at..at + 2);
        Ok(Some(LeftOut { name, version, others: lines.concat() }))
    }

    /// The path as the index has it. A pattern cannot hold a line break.
    fn name_of<'a>(&self, path: &'a Path) -> Option<&'a [u8]> {
        Some(path.strip_prefix(&*self.top).ok()?.as_os_str().as_bytes()).filter(|name| !name.contains(&b'\n'))
    }

    /// Whether it has settings of its own, and is not sparse already.
    fn is_plain(&self) -> bool {
        !["commondir", PATTERNS].iter().any(|name| trees::exists(&self.git_dir.join(name)))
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

    fn read_index<T>(&self, read: impl FnOnce(&mut [IndexEntry<'_>]) -> T) -> Option<T> {
        let bytes = trees::read(&self.git_dir.join("index")).ok()?;
        Some(read(&mut index_entries(&bytes, submodules::hash_length(&self.git_dir))?))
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
            .ok_or_else(|| io::Error::other("its index is in a form that outgate does not edit"))?;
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

/// The entries at and below `name`.
fn entries_at<'e, 'a>(
    entries: &'e mut [IndexEntry<'a>],
    name: &[u8],
) -> impl Iterator<Item = &'e mut IndexEntry<'a>> {
    let first = entries.partition_point(|entry| &entry.path[..] < name);
    let alike = entries[first..].iter_mut().take_while(move |entry| entry.path.starts_with(name));
    alike.filter(move |entry| matches!(entry.path.get(name.len()), None | Some(b'/')))
}

fn set_skipped(entries: &mut [IndexEntry<'_>], name: &[u8], is_skipped: bool) {
    entries_at(entries, name).for_each(|entry| entry.set_skipped(is_skipped));
}

fn version_line(entries: &mut [IndexEntry<'_>], name: &[u8]) -> Vec<u8> {
    let staged: Vec<_> = entries_at(entries, name).flat_map(|entry| entry.staged()).collect();
    format!("# {}\n", sha256_hex(&staged)).into()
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
