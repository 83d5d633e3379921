//! Which files came with a clone.
//!
//! A command can forge all of this, and gains what the author of any cloned repository has: files in a new project,
//! which nothing obeys until the user opens that project.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::submodules;
use crate::sandbox::exec::files::walk;
use crate::sandbox::exec::held::trees;
use crate::wire::git::index_entries;

/// Whether the repository is a clone, whose index has `path` and each file below it as they are now.
pub fn came_with_clone(top: &Path, git_dir: &Path, path: &Path) -> bool {
    let (Ok(index), Ok(reflog)) =
        (trees::read(&git_dir.join("index")), trees::read(&git_dir.join("logs/HEAD")))
    else {
        return false;
    };
    let mut steps =
        reflog.split(|&byte| byte == b'\n').filter_map(|line| line.splitn(2, |&byte| byte == b'\t').nth(1));
    if !steps.next().is_some_and(|first| first.starts_with(b"clone: ")) {
        return false;
    }
    let entries = index_entries(&index, submodules::hash_length(git_dir)).unwrap_or_default();
    let staged: HashMap<_, _> =
        entries.iter().map(|entry| (top.join(OsStr::from_bytes(&entry.path)), entry)).collect();
    let is_as_staged = |file: &Path, found: &Metadata| {
        found.is_dir()
            || staged.get(file).is_some_and(|entry| trees::read(file).is_ok_and(|text| entry.holds(&text)))
    };
    walk(path).all(|entry| entry.is_ok_and(|(file, found)| is_as_staged(&file, &found)))
}
