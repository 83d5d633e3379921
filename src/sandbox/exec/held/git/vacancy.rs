//! The folder of a submodule that is not checked out.
//!
//! The host's `git status` enters any repository that appears there, and obeys its settings. So the command gets
//! another folder in its place, whose content reaches the host only after the run.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::parts::{COPY_PREFIX, WAITING_POINTER, git_dir_of};
use crate::config::ledger::StoredPath;
use crate::sandbox::exec::files::{Layout, View, entries, remove_tree};
use crate::sandbox::exec::held::store::{Kind, Record};
use crate::sandbox::exec::held::trees;

#[derive(Serialize, Deserialize)]
pub struct Vacancy {
    pub path: StoredPath,
    copy: StoredPath,
}

impl Vacancy {
    /// Keeps the command from making a repository at `real`. `None` if that takes no other folder.
    pub fn make(real: &Path, git_dir: &Path, layout: &mut Layout) -> io::Result<Option<Self>> {
        let blocked =
            real.ancestors().find(|step| trees::exists(step)).filter(|step| !trees::is_folder(step));
        let link = real.ancestors().filter(|step| step.is_symlink()).last();
        if let Some(other) = link.or(blocked) {
            layout.pin(other);
            return Ok(None);
        }
        fs::create_dir_all(real)?;
        layout.pin(real.parent().unwrap_or(real));
        let copy = tempfile::Builder::new().prefix(COPY_PREFIX).tempdir_in(git_dir);
        let (Ok(copy), None) = (copy, entries(real).next()) else {
            layout.layers.insert(real.into(), View::ReadOnly);
            return Ok(None);
        };
        fs::set_permissions(copy.path(), real.metadata()?.permissions())?;
        let copy = copy.keep();
        layout.layers.insert(real.into(), View::Redirected(copy.clone().into()));
        Ok(Some(Self { path: real.into(), copy: StoredPath(copy) }))
    }

    /// Moves the command's files to the host, where they are searched. Its `.git` waits under another name.
    pub fn move_in(&self, record: &Record) -> io::Result<()> {
        if !trees::is_folder(&self.copy) {
            return Ok(());
        }
        trees::open_up(&self.copy);
        for entry in entries(&self.copy).collect::<Vec<_>>() {
            let name = entry.file_name().unwrap_or_default();
            let host = self.path.join(name);
            let is_dot_git = name.eq_ignore_ascii_case(".git");
            let place = if is_dot_git { self.waiting() } else { host.clone() };
            let is_taken = trees::exists(&host) || trees::exists(&place);
            // A `.git` that is a folder would not be searched under its waiting name.
            let is_repository = is_dot_git && trees::is_folder(&entry);
            if is_taken || is_repository || fs::rename(&entry, &place).is_err() {
                record.take(&entry, &host, Kind::Added)?;
            }
        }
        remove_tree(&self.copy)
    }

    /// `is_checked` says whether a git folder's settings and hooks have been made harmless.
    pub fn connect(&self, is_checked: impl Fn(&Path) -> bool, record: &Record) -> io::Result<()> {
        let waiting = self.waiting();
        let dot_git = self.path.join(".git");
        if !trees::exists(&waiting) {
            Ok(())
        } else if git_dir_of(&waiting).is_some_and(|git_dir| is_checked(&git_dir)) && !trees::exists(&dot_git)
        {
            fs::rename(waiting, dot_git)
        } else {
            record.take(&waiting, &dot_git, Kind::Added)
        }
    }

    fn waiting(&self) -> PathBuf {
        self.path.join(WAITING_POINTER)
    }
}
