//! A file or folder that programs obey. The command works on a copy, so the host's cannot change.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git::is_harmless_hook;
use super::store::{self, Kind, Record};
use super::trees::{self, Copying, Digests, FOLDER};
use crate::config::ledger::{Ledger, StoredPath};
use crate::sandbox::exec::files::{Layout, View, join};

#[derive(Serialize, Deserialize)]
pub struct Copy {
    /// This is the path of the host's original.
    pub path: StoredPath,
    identity: Identity,
    copy: StoredPath,
    /// What the copy held at the start.
    before: Digests,
    role: Role,
    /// Whether another sandbox, which lived at the start, may have written the host's.
    is_doubted: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Obeyed,
    /// A repository's own folder of hooks, whose samples do not count.
    Hooks,
    /// A policy or a list. If the host replaces it, the ledger keeps it from being obeyed, so it can stay.
    Policy,
}

/// An inode's number, and when it was made, since a number passes to the next file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity(u64, Option<std::time::SystemTime>);

impl Identity {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        Ok(Self(found.ino(), found.created().ok()))
    }

    /// The kernel takes a mount away when the host replaces the file that it covers.
    pub fn is_still_at(&self, path: &Path) -> bool {
        Self::of(path).is_ok_and(|now| now == *self)
    }
}

impl Copy {
    /// `None` if it cannot be copied, and is made read-only instead.
    pub fn make(
        real: &Path,
        role: Role,
        layout: &mut Layout,
        record: &Record,
        ledger: &Ledger,
    ) -> io::Result<Option<Self>> {
        let copy = record.new_place()?;
        let choose = |path: &Path| match path {
            _ if path != real && layout.layers.contains_key(path) => Copying::Placeholder,
            _ if role == Role::Hooks && path.extension().is_some_and(|kind| kind == "sample") => {
                Copying::Nothing
            }
            _ => Copying::Whole,
        };
        let is_plain = real.is_file() || real.is_dir();
        let is_copied = is_plain && trees::is_small(real) && trees::copy(real, &copy, choose).is_ok();
        layout.layers.insert(
            real.into(),
            if is_copied { View::Redirected(copy.clone().into()) } else { View::ReadOnly },
        );
        if !is_copied {
            return Ok(None);
        }
        let before = trees::digests(&copy);
        Ok(Some(Self {
            path: real.into(),
            identity: Identity::of(real)?,
            copy: StoredPath(copy),
            before,
            role,
            is_doubted: role == Role::Obeyed && ledger.may_be_of_live_run(real),
        }))
    }

    /// The host's symbolic links in it. What they lead to is obeyed as well.
    pub fn links(&self) -> Vec<PathBuf> {
        let links = trees::files(&self.copy).filter(|(_, _, found)| found.is_symlink());
        links.map(|(name, _, _)| self.path.join(name)).collect()
    }

    /// Holds what the command changed.
    pub fn settle(&self, record: &Record) -> io::Result<()> {
        trees::open_up(&self.copy);
        let now = trees::digests(&self.copy);
        for (name, kind) in differences(&self.before, &now) {
            let content = join(&self.copy, name);
            let host = join(&self.path, name);
            if self.role != Role::Hooks || kind != Kind::Added || !is_harmless_hook(&content) {
                let content = (kind != Kind::Removed).then_some(&*content);
                record.add(&host, kind, content, self.base_of(name))?;
            } else if content.is_file() && !content.is_symlink() && !trees::exists(&host) {
                // Without the hooks of Git LFS, the next push would leave out the large files.
                store::replace(&host, &content)?;
            }
        }
        Ok(())
    }

    /// If the host has replaced its file, the command could write the new one, and nobody can tell whether it did.
    pub fn settle_replacement(&self, record: &Record) -> io::Result<()> {
        if self.role != Role::Obeyed || self.identity.is_still_at(&self.path) || !trees::exists(&self.path) {
            return Ok(());
        }
        if self.is_doubted {
            return record.take(&self.path, &self.path, Kind::Added);
        }
        trees::open_up(&self.copy);
        let now = trees::digests(&self.copy);
        let host = trees::digests(&self.path);
        for (name, kind) in
            differences(&self.before, &host).into_iter().filter(|(_, kind)| *kind != Kind::Removed)
        {
            let path = join(&self.path, name);
            record.take_with_base(&path, &path, kind, self.base_of(name))?;
            if kind == Kind::Changed && now.get(name) == self.before.get(name) {
                store::replace(&path, &join(&self.copy, name))?;
            }
        }
        Ok(())
    }

    /// Whether `other` has this one's name, and what it held at the start.
    pub fn is_same_as(&self, other: &Path) -> bool {
        let is_users = self.role == Role::Obeyed && !self.is_doubted && !self.path.ends_with(".git");
        is_users && self.path.file_name() == other.file_name() && trees::digests(other) == self.before
    }

    fn base_of(&self, name: &Path) -> Digests {
        let below = |(path, digest): (&StoredPath, &String)| {
            Some((path.strip_prefix(name).ok()?.into(), digest.clone()))
        };
        self.before.iter().filter_map(below).collect()
    }
}

/// A folder that is new or gone is one change, with all that is in it. Empty ones do not count.
fn differences<'a>(before: &'a Digests, now: &'a Digests) -> Vec<(&'a Path, Kind)> {
    let has_files = |all: &Digests, name: &Path| {
        let mut below = all.range::<Path, _>((std::ops::Bound::Included(name), std::ops::Bound::Unbounded));
        below.by_ref().take_while(|(path, _)| path.starts_with(name)).any(|(_, digest)| digest != FOLDER)
    };
    let mut names: Vec<&Path> = before.keys().chain(now.keys()).map(|name| &**name).collect();
    names.sort_unstable();
    names.dedup();
    let mut differences: Vec<(&Path, Kind)> = Vec::new();
    for name in names {
        let kind = match (before.get(name), now.get(name)) {
            _ if differences.last().is_some_and(|(last, _)| name.starts_with(last)) => continue,
            (None, _) if has_files(now, name) => Kind::Added,
            (_, None) if has_files(before, name) => Kind::Removed,
            (Some(old), Some(new)) if old != new => Kind::Changed,
            _ => continue,
        };
        differences.push((name, kind));
    }
    differences
}
