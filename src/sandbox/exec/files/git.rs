//! The git repository around the working folder.
//!
//! Git is never run for this: a repository's settings can name programs, and an earlier command may have
//! written them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::layout::{Layout, View};
use crate::sandbox::exec::git_config;
use crate::wire::git::{IndexEntry, index_entries_where};

const MAX_PATH: u64 = 4096;
const MAX_INDEX: u64 = 256 << 20;

pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// This folder holds the index and `HEAD`.
    git_dir: PathBuf,
    /// It holds the objects, the hooks and the settings. It differs from `git_dir` in a linked worktree.
    common_dir: PathBuf,
}

impl Repository {
    /// Finds the repository around `real`, which must have no symbolic link in it.
    pub fn around(real: &Path) -> Option<Self> {
        let top = real.ancestors().find(|folder| folder.join(".git").exists())?;
        let dot_git = top.join(".git");
        let pointer = |file: &Path| {
            let text = String::from_utf8(read(file, MAX_PATH)?).ok()?;
            file.parent()?.join(text.trim_start_matches("gitdir: ").trim_end()).canonicalize().ok()
        };
        let git_dir = if dot_git.is_dir() { dot_git.canonicalize().ok()? } else { pointer(&dot_git)? };
        // `.git` may be the command's work, so it is believed only if the repository points back.
        let holder = git_dir.parent().filter(|holder| holder.ends_with("worktrees"));
        let common_dir = match holder.and_then(Path::parent) {
            Some(common_dir) if pointer(&git_dir.join("gitdir"))? == dot_git => common_dir,
            _ if git_dir == dot_git || is_submodule(&git_dir, top) => &git_dir,
            _ => return None,
        };
        let is_repository = ["HEAD", "objects", "refs"].iter().all(|name| common_dir.join(name).exists());
        is_repository.then(|| Self {
            top: top.into(),
            common_dir: common_dir.into(),
            git_dir: git_dir.clone(),
        })
    }

    /// Shows the git folder of a linked worktree or a submodule as its working tree is shown. The shield then keeps
    /// the command from its settings and hooks.
    pub fn share(&self, layout: &mut Layout) {
        let Self { top, git_dir, common_dir } = self;
        if !layout.is_in_sight(top) || layout.is_named(git_dir) {
            return;
        }
        if !layout.is_writable(top) {
            return layout.show(common_dir);
        }
        layout.layers.insert(common_dir.clone(), View::Writable);
        if git_dir != common_dir {
            // These are the main working tree's own.
            let others = ["HEAD", "index", "modules"].map(|name| common_dir.join(name));
            layout
                .layers
                .extend(others.into_iter().filter(|path| path.exists()).map(|path| (path, View::ReadOnly)));
        }
    }

    /// Whether a commit made in the sandbox would take the hidden `real` for emptied or deleted.
    pub fn would_lose(&self, real: &Path, layout: &Layout) -> bool {
        let Ok(name) = real.strip_prefix(&self.top) else { return false };
        let index = || read(&self.git_dir.join("index"), MAX_INDEX);
        layout.is_writable(&self.git_dir) && index().is_some_and(|index| may_track(&index, name))
    }
}

/// Whether `git_dir` is a submodule's, and names `top` as its working tree.
fn is_submodule(git_dir: &Path, top: &Path) -> bool {
    let settings = read(&git_dir.join("config"), MAX_INDEX).and_then(|text| git_config::parse(&text).ok());
    let names_top = |entry: &git_config::Entry| {
        let named = entry.value.as_ref().map(|value| git_dir.join(OsStr::from_bytes(value)).canonicalize());
        entry.name() == b"core.worktree" && named.is_some_and(|named| named.is_ok_and(|real| real == top))
    };
    git_dir.iter().any(|step| step == "modules")
        && settings.is_some_and(|entries| entries.iter().any(names_top))
}

/// An index that cannot be read may track anything.
fn may_track(index: &[u8], name: &Path) -> bool {
    let is_below = |entry: &IndexEntry<'_>| {
        !entry.is_skipped() && Path::new(OsStr::from_bytes(&entry.path)).starts_with(name)
    };
    let below =
        [20, 32].into_iter().find_map(|hash_length| index_entries_where(index, hash_length, is_below));
    below.is_none_or(|entries| !entries.is_empty())
}

/// `None` for anything but a plain file, since a pipe would never end.
fn read(file: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    File::open(file).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
