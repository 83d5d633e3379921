//! The git repository around the working folder.
//!
//! Git is never run for this: a repository's settings can name programs, and an earlier command may have
//! written them.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::layout::{Layout, View};

/// What a commit in a linked worktree writes to the repository that it shares. None of it can name a program.
const SHARED_DATA: [&str; 6] = ["objects", "refs", "logs", "reftable", "lfs", "rr-cache"];
/// The files that tie a linked worktree to its repository.
const TIES: [&str; 2] = ["commondir", "gitdir"];
const MAX_PATH: u64 = 4096;
const MAX_INDEX: u64 = 256 << 20;

pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// It holds the index and `HEAD`.
    git_dir: PathBuf,
    /// It holds the objects, the hooks and the settings. It differs from `git_dir` in a linked worktree.
    common_dir: PathBuf,
}

impl Repository {
    /// `real` has no symbolic link in it.
    pub fn around(real: &Path) -> Option<Self> {
        let top = real.ancestors().find(|folder| folder.join(".git").exists())?;
        let dot_git = top.join(".git");
        let pointer = |file: &Path| {
            let text = String::from_utf8(read(file, MAX_PATH)?).ok()?;
            file.parent()?.join(text.trim_start_matches("gitdir: ").trim_end()).canonicalize().ok()
        };
        let git_dir = if dot_git.is_dir() { dot_git.canonicalize().ok()? } else { pointer(&dot_git)? };
        // `.git` may be the command's work, so it is believed only if the repository points back, or lies above.
        let holder = git_dir.parent().filter(|holder| holder.ends_with("worktrees"));
        let common_dir = match holder.and_then(Path::parent) {
            Some(common_dir) if pointer(&git_dir.join("gitdir"))? == dot_git => common_dir,
            _ if top.ancestors().any(|folder| git_dir.starts_with(folder.join(".git"))) => &git_dir,
            _ => return None,
        };
        let is_repository = ["HEAD", "objects", "refs"].iter().all(|name| common_dir.join(name).exists());
        is_repository.then(|| Self {
            top: top.into(),
            common_dir: common_dir.into(),
            git_dir: git_dir.clone(),
        })
    }

    /// Lets git commit in a linked worktree, whose own `.git` the command can write to anyway. Returns the
    /// folders that this makes writable.
    pub fn share(&self, layout: &mut Layout) -> Vec<PathBuf> {
        let Self { top, git_dir, common_dir } = self;
        // In the home folder a commit would seem to work, and then be lost.
        for folder in [common_dir, top] {
            if *layout.view(folder) == View::Overlay {
                layout.layers.entry(folder.clone()).or_insert(View::ReadOnly);
            }
        }
        let is_named = layout.named.iter().any(|named| git_dir.starts_with(named));
        if git_dir == common_dir || is_named || !layout.is_writable(top) {
            return Vec::new();
        }
        layout.layers.insert(common_dir.clone(), View::ReadOnly);
        let data = SHARED_DATA.iter().map(|name| common_dir.join(name));
        let writable: Vec<_> =
            data.filter(|folder| folder.is_dir() && !folder.is_symlink()).chain([git_dir.clone()]).collect();
        layout.layers.extend(writable.iter().map(|folder| (folder.clone(), View::Writable)));
        layout.layers.extend(TIES.map(|name| (git_dir.join(name), View::ReadOnly)));
        writable
    }

    /// What to tell the user if git cannot do all its work.
    pub fn hint(&self, layout: &Layout) -> Option<String> {
        if layout.is_writable(&self.common_dir) {
            return None;
        }
        let limit = if layout.is_writable(&self.git_dir) {
            // Git locks packed-refs to delete any ref, and the lock is a new file beside the settings.
            "could commit here, but it reports errors about packed-refs.lock, and cannot cleanly finish a rebase \
             or a cherry-pick, delete a branch or change its settings"
        } else {
            "could not change the repository around the working folder"
        };
        let is_visible = layout.is_in_sight(&self.top.join(".git"));
        let folder = if is_visible { &self.common_dir } else { &self.top };
        Some(format!(
            "Git {limit}. --write {folder:?} allows that, and lets the command plant a hook or a setting that runs \
             unconfined when you next use git."
        ))
    }

    /// Whether a commit made in the sandbox would take the hidden `real` for emptied or deleted.
    pub fn would_lose(&self, real: &Path, layout: &Layout) -> bool {
        let Ok(name) = real.strip_prefix(&self.top) else { return false };
        let index = || read(&self.git_dir.join("index"), MAX_INDEX);
        layout.is_writable(&self.git_dir)
            && index().is_some_and(|index| may_track(&index, name.as_os_str().as_bytes()))
    }
}

/// Looks for an entry at or below `name`. In gitformat-index(5), a path follows two bytes that hold its length,
/// unless the entry is marked to be skipped. Version 4 and a split index do not spell paths out.
fn may_track(index: &[u8], name: &[u8]) -> bool {
    let is_split = || memchr::memmem::find(index, b"\0link\0\0").is_some();
    let is_entry = |at: usize| {
        let path = index[at..].split(|&byte| byte == 0).next().unwrap_or_default();
        let is_inside = matches!(path.get(name.len()), None | Some(b'/'));
        is_inside
            && u16::try_from(path.len()).is_ok_and(|length| index[..at].ends_with(&length.to_be_bytes()))
    };
    index.get(7) == Some(&4) || memchr::memmem::find_iter(index, name).any(is_entry) || is_split()
}

/// `None` for anything but a plain file, since a pipe would never end.
fn read(file: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    File::open(file).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
