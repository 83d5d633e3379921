//! The changes that wait for a review.
//!
//! Each run has a folder, with a `NAME.change` for each change, and the content that those name.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::git::Checkout;
use super::git::settings::{self, Edit};
use super::trees::{self, Anchored, Copying, Digests, FOLDER};
use crate::config::ledger::{JOURNAL, Ledger, StoredPath, name_for, write_whole};
use crate::sandbox::exec::files::{entries, join, remove_tree};

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub run: String,
    pub time: Timestamp,
    /// The real path at which it would take effect.
    pub path: StoredPath,
    pub kind: Kind,
    /// Where the command's version lies. For settings it is an [`Edit`].
    pub content: Option<StoredPath>,
    fingerprint: String,
    /// What the host had there when the command made the change.
    base: Digests,
    /// The working tree whose sparse checkout leaves the path out.
    left_out_of: Option<Checkout>,
    #[serde(skip)]
    file: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Added,
    Changed,
    Removed,
    /// Entries of one of git's settings files.
    Settings,
}

impl Kind {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Added => "new",
            Self::Changed => "changed",
            Self::Removed => "removed",
            Self::Settings => "settings that are not known to be harmless",
        }
    }
}

/// One run's folder. It is locked, to show others that it is in use.
pub struct Record {
    pub folder: PathBuf,
    pub run: String,
    _lock: File,
}

impl Record {
    pub fn create(ledger: &Ledger, run: &str) -> io::Result<Self> {
        let all = ledger.folder().join("held");
        DirBuilder::new().recursive(true).mode(0o700).create(&all)?;
        let folder = tempfile::Builder::new().prefix("run-").tempdir_in(all)?.keep().canonicalize()?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Self { folder, run: run.into(), _lock: lock })
    }

    /// Opens and locks a run's folder, or gives `None` if it is in use. The run's id is left empty, since the
    /// journal names it.
    pub fn open(folder: &Path) -> Option<Self> {
        let lock = File::open(folder).ok()?;
        lock.try_lock().ok()?;
        Some(Self { folder: folder.canonicalize().ok()?, run: String::new(), _lock: lock })
    }

    pub fn folders(ledger: &Ledger) -> impl Iterator<Item = PathBuf> + use<> {
        entries(&ledger.folder().join("held"))
    }

    /// Holds the version that lies at `content`, in this folder. There is none for a removal.
    pub fn add(&self, path: &Path, kind: Kind, content: Option<&Path>, base: Digests) -> io::Result<()> {
        self.save(self.change(path, kind, base), content)
    }

    fn change(&self, path: &Path, kind: Kind, base: Digests) -> Change {
        Change {
            run: self.run.clone(),
            time: Timestamp::now(),
            path: path.into(),
            kind,
            content: None,
            fingerprint: String::new(),
            base,
            left_out_of: None,
            file: PathBuf::new(),
        }
    }

    fn save(&self, mut change: Change, content: Option<&Path>) -> io::Result<()> {
        change.content = content.map(Into::into);
        change.fingerprint = content.map(trees::fingerprint).unwrap_or_default();
        // One path can have two changes, and settling again after a kill must not repeat one.
        let name = name_for(&change.path.join(&change.fingerprint));
        write_whole(&self.folder.join(name).with_extension("change"), &serde_json::to_vec(&change)?)
    }

    pub fn add_settings(&self, path: &Path, edit: &Edit) -> io::Result<()> {
        let content = self.new_place()?;
        edit.save(&content)?;
        self.add(path, Kind::Settings, Some(&content), Digests::new())
    }

    /// Moves `from` out of harm's way, and holds it as a change to `path`.
    pub fn take(&self, from: &Path, path: &Path, kind: Kind) -> io::Result<()> {
        let base = if from == path { Digests::new() } else { trees::digests(path) };
        self.take_with_base(from, path, kind, base)
    }

    pub fn take_with_base(&self, from: &Path, path: &Path, kind: Kind, base: Digests) -> io::Result<()> {
        self.take_as(from, self.change(path, kind, base))
    }

    /// Holds what the command has made at `path` itself.
    pub fn take_new(&self, path: &Path, left_out_of: Option<Checkout>) -> io::Result<()> {
        self.take_as(path, Change { left_out_of, ..self.change(path, Kind::Added, Digests::new()) })
    }

    fn take_as(&self, from: &Path, change: Change) -> io::Result<()> {
        let source = Anchored::new(from)?;
        trees::open_up(&source.path);
        // Under a new name it is harmless, whatever follows.
        let name = format!("outgate-held-{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let aside = source.path.with_file_name(&name);
        fs::rename(&source.path, &aside)?;
        // If this fails, the disk is full, and the next step says so.
        let _ = trees::unshare(&aside);
        let place = self.new_place()?;
        if fs::rename(&aside, &place).is_ok() {
            self.save(change, Some(&place))
        } else if trees::is_small(&aside) && trees::copy(&aside, &place, |_| Copying::Whole).is_ok() {
            self.save(change, Some(&place))?;
            remove_tree(&aside)
        } else {
            self.save(change, Some(&from.with_file_name(name)))
        }
    }

    /// A path in this folder at which nothing lies yet.
    pub fn new_place(&self) -> io::Result<PathBuf> {
        Ok(self.folder.join(format!("content-{:016x}", getrandom::u64().map_err(io::Error::other)?)))
    }

    /// Ends the run's use of the folder, and returns its changes.
    pub fn close(self, ledger: &Ledger) -> io::Result<Vec<Change>> {
        let mut changes = Change::all_in(&self.folder);
        if changes.is_empty() {
            remove_tree(&self.folder)?;
            return Ok(changes);
        }
        fs::remove_file(self.folder.join(JOURNAL))?;
        // A job that is run every day makes the same change every day.
        let is_earlier =
            |old: &Change| old.file.parent().and_then(Path::file_name) != self.folder.file_name();
        for mut old in Change::all(ledger).into_iter().filter(is_earlier) {
            let is_same = |new: &&mut Change| new.path == old.path && new.fingerprint == old.fingerprint;
            let Some(new) = changes.iter_mut().find(is_same) else { continue };
            if new.left_out_of.is_none() && old.left_out_of.is_some() {
                new.left_out_of = old.left_out_of.take();
                write_whole(&new.file, &serde_json::to_vec(new)?)?;
            }
            old.remove()?;
        }
        Ok(changes)
    }
}

impl Change {
    /// Lists every held change, the oldest first.
    pub fn all(ledger: &Ledger) -> Vec<Self> {
        let mut all: Vec<_> = Record::folders(ledger).map(|folder| Self::all_in(&folder)).collect();
        all.sort_by_key(|changes| changes.first().map(|change| change.time));
        all.into_iter().flatten().collect()
    }

    fn all_in(folder: &Path) -> Vec<Self> {
        let files = entries(folder).filter(|file| file.extension().is_some_and(|kind| kind == "change"));
        let read = |file: PathBuf| {
            Some(Self { file: file.clone(), ..serde_json::from_slice(&fs::read(file).ok()?).ok()? })
        };
        let mut changes: Vec<_> = files.filter_map(read).collect();
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        changes
    }

    /// What the settings file would hold once this is accepted.
    pub fn settings_after(&self, content: &Path) -> io::Result<Vec<u8>> {
        Edit::load(content)?.apply(&settings::read(&self.path)?)
    }

    /// A file of the host's that has changed since, and whose new text this change would replace or remove.
    pub fn overwrites(&self) -> Option<PathBuf> {
        if self.kind == Kind::Settings {
            return None;
        }
        let new = self.content.as_deref().map(trees::digests).unwrap_or_default();
        let is_kept = |name: &Path| {
            let is_merged = |folder: &Path| new.get(folder).is_none_or(|digest| digest == FOLDER);
            self.content.is_some() && name.ancestors().all(is_merged)
        };
        let is_lost = |(name, digest): &(StoredPath, String)| {
            digest != FOLDER
                && !is_kept(name)
                && ![&self.base, &new].iter().any(|known| known.get(name) == Some(digest))
        };
        trees::digests(&self.path).into_iter().find(is_lost).map(|(name, _)| join(&self.path, &name))
    }

    /// Makes the change to the host's file.
    pub fn accept(self) -> io::Result<()> {
        if let Some(checkout) = self.left_out_of.as_ref().filter(|checkout| !trees::is_folder(&checkout.top))
        {
            return Err(io::Error::other(format!(
                "its repository is no longer at {:?}; move it back, or drop the change",
                &*checkout.top
            )));
        }
        if self.left_out_of.as_ref().is_some_and(|checkout| checkout.has_moved_on(&self.path)) {
            return Err(io::Error::other(
                "git has another version of it by now, which accepting would undo; drop the change, read that \
                 version with `git diff -R`, and get it with `git restore`",
            ));
        }
        match (self.kind, &self.content) {
            (Kind::Settings, Some(content)) => settings::edit_file(&self.path, &Edit::load(content)?)?,
            (_, Some(content)) => replace(&self.path, content)?,
            (_, None) if trees::exists(&self.path) => remove_tree(&Anchored::new(&self.path)?.path)?,
            (_, None) => {}
        }
        self.discard()
    }

    /// Ends the change, and has git look at its path again.
    pub fn discard(self) -> io::Result<()> {
        if let Some(checkout) = &self.left_out_of
            && let Err(error) = checkout.take_in(&self.path)
        {
            tracing::warn!(
                "git still leaves {:?} out of its sparse checkout, since {error}; `git sparse-checkout disable` ends that",
                &*self.path
            );
        }
        self.remove()
    }

    fn remove(self) -> io::Result<()> {
        fs::remove_file(&self.file)?;
        let folder = self.file.parent().unwrap_or(&self.file).canonicalize()?;
        if let Some(content) =
            self.content.filter(|content| !content.starts_with(&folder) && trees::exists(content))
        {
            remove_tree(&Anchored::new(&content)?.path)?;
        }
        if Self::all_in(&folder).is_empty() && !folder.join(JOURNAL).exists() {
            remove_tree(&folder)?;
        }
        Ok(())
    }
}

/// Puts a copy of `content` at `real`, and makes the folders above it. A folder that is there keeps its other files.
pub fn replace(real: &Path, content: &Path) -> io::Result<()> {
    if trees::is_folder(real) && trees::is_folder(content) {
        return entries(content)
            .try_for_each(|entry| replace(&real.join(entry.file_name().unwrap_or_default()), &entry));
    }
    let target = Anchored::with_folders(real)?;
    let beside = tempfile::Builder::new().prefix("outgate-").tempdir_in(target.path.with_file_name(""))?;
    let new = beside.path().join("new");
    trees::copy(content, &new, |_| Copying::Whole)?;
    if trees::exists(&target.path) && (trees::is_folder(&target.path) || trees::is_folder(&new)) {
        fs::rename(&target.path, beside.path().join("old"))?;
    }
    fs::rename(&new, &target.path)
}
