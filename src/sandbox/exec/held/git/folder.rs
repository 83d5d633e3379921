//! A git folder that was there before the run.
//!
//! Git changes most files by making a new one beside the old, so a command that commits must be able to make files
//! there. It could then also replace the settings, or add a `commondir`. So it gets a copy of the folder's top, with
//! the host's objects and refs mounted in it. Only what is known to be harmless goes back from the copy.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use std::{io, thread};

use serde::{Deserialize, Serialize};

use super::mirror::Mirror;
use super::parts::{COPY_PREFIX, Part, STASHES, is_git_dir, is_harmless_hook};
use super::records::Records;
use super::settings::{self, Edit};
use super::{lock, progress};
use crate::config::ledger::StoredPath;
use crate::sandbox::exec::files::{Layout, View, entries, remove_tree};
use crate::sandbox::exec::held::copies::Identity;
use crate::sandbox::exec::held::reach::Reach;
use crate::sandbox::exec::held::store::{Kind, Record};
use crate::sandbox::exec::held::trees::{self, Copying};

/// Packing removes a loose ref on both sides at once, a moment before the host has the new `packed-refs`. So the
/// command's `git gc`, which git also starts by itself, leaves the refs as they are.
const NO_PACKING: &str = "[gc]\n\tpackRefs = false\n[maintenance \"pack-refs\"]\n\tenabled = false\n";

#[derive(Serialize, Deserialize)]
pub struct GitFolder {
    pub path: StoredPath,
    pub identity: Identity,
    /// It lies in the host's folder, so that what the command makes there can be moved without copying it.
    copy: StoredPath,
    /// The entries that other mounts cover.
    covered: BTreeSet<StoredPath>,
    /// Where the text of each settings file at the start is kept.
    settings: BTreeMap<StoredPath, StoredPath>,
    /// The fingerprint of each other entry that was copied.
    before: BTreeMap<StoredPath, String>,
    records: Records,
    /// If not, the list of stashes goes back with the other reflogs.
    shares_stashes: bool,
}

impl GitFolder {
    /// `None` if the user cannot write to it. The layers of its hooks and of the git folders in it must be there.
    /// The command cannot change the settings of these `submodules`.
    pub fn make(
        real: &Path,
        submodules: BTreeSet<PathBuf>,
        layout: &mut Layout,
        record: &Record,
    ) -> io::Result<Option<(Self, Mirror)>> {
        let Ok(copy) = tempfile::Builder::new().prefix(COPY_PREFIX).tempdir_in(real) else {
            layout.layers.insert(real.into(), View::ReadOnly);
            return Ok(None);
        };
        fs::set_permissions(copy.path(), real.metadata()?.permissions())?;
        let mut folder = Self {
            path: real.into(),
            identity: Identity::of(real)?,
            copy: copy.path().into(),
            covered: BTreeSet::new(),
            settings: BTreeMap::new(),
            before: BTreeMap::new(),
            records: Records::default(),
            shares_stashes: false,
        };
        for entry in entries(real) {
            match folder.add(&entry, layout, record) {
                // The host's git makes and removes files all the time.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                added => added?,
            }
        }
        folder.share_stashes(layout)?;
        folder.add_settings(NO_PACKING)?;
        let mirror = Mirror::start(real, &folder.copy, folder.covered_names(), submodules)?;
        layout.layers.insert(real.into(), View::Redirected(copy.keep().into()));
        Ok(Some((folder, mirror)))
    }

    fn add(&mut self, entry: &Path, layout: &mut Layout, record: &Record) -> io::Result<()> {
        let name = Path::new(entry.file_name().unwrap_or_default());
        let copy = self.copy.join(name);
        let is_folder = trees::is_folder(entry);
        let view = match Part::of(name.as_os_str()) {
            Part::Litter => return Ok(()),
            _ if layout.layers.contains_key(entry) => layout.view(entry).clone(),
            Part::State => return Ok(()),
            Part::Data if is_folder => View::Writable,
            // The git folders in it are mounted by themselves.
            Part::Nest if is_folder => {
                let choose = |path: &Path| {
                    if layout.layers.contains_key(path) {
                        Copying::Placeholder
                    } else if trees::is_folder(path) {
                        Copying::Whole
                    } else {
                        Copying::Nothing
                    }
                };
                return trees::copy(entry, &copy, choose);
            }
            Part::Records if is_folder => return self.records.copy(&self.path, &self.copy, name),
            // Only a regular file is copied, and a link stays a link: it may have come with a clone, and lead
            // to any file of the user's.
            Part::Settings if entry.symlink_metadata()?.is_file() => {
                let kept = record.new_place()?;
                trees::copy(entry, &kept, |_| Copying::Whole)?;
                self.settings.insert(name.into(), kept.as_path().into());
                return trees::copy(&kept, &copy, |_| Copying::Whole);
            }
            part if part == Part::Progress || !is_folder && trees::is_small(entry) => {
                trees::copy(entry, &copy, |_| Copying::Whole)?;
                self.before.insert(name.into(), trees::fingerprint(&copy));
                return Ok(());
            }
            _ => View::ReadOnly,
        };
        layout.layers.insert(entry.into(), view);
        self.covered.insert(name.into());
        trees::copy(entry, &copy, |_| Copying::Placeholder)
    }

    /// The folders above the list become mounts, so that the command cannot put a link in their place.
    fn share_stashes(&mut self, layout: &mut Layout) -> io::Result<()> {
        let above = || Path::new(STASHES).ancestors().skip(1).filter(|name| !name.as_os_str().is_empty());
        let is_plain = |name: &Path| {
            trees::is_folder(&self.copy.join(name)) && !layout.layers.contains_key(&self.path.join(name))
        };
        self.shares_stashes = above().all(is_plain);
        if self.shares_stashes {
            self.records.forget(&self.copy, Path::new(STASHES))?;
            let mount = |name| (self.path.join(name), View::Redirected(self.copy.join(name).into()));
            layout.layers.extend(above().map(mount));
        }
        Ok(())
    }

    /// The copy of a tracked file has the time and the size of the host's, but another inode. Git would take it for
    /// changed, and `git reset --hard` would fail to replace it. This has the command's git go by time and size.
    pub fn ignore_inodes(&self) -> io::Result<()> {
        self.add_settings("[core]\n\tcheckStat = minimal\n")
    }

    /// Adds settings that only the command's git gets. They count as there from the start, so they do not go
    /// back to the host.
    fn add_settings(&self, settings: &str) -> io::Result<()> {
        let name = Path::new("config");
        let Some(kept) = self.settings.get(name) else { return Ok(()) };
        for file in [kept.to_path_buf(), self.copy.join(name)] {
            let text = [&trees::read(&file)?[..], b"\n", settings.as_bytes()].concat();
            fs::remove_file(&file)?;
            fs::write(file, text)?;
        }
        Ok(())
    }

    /// What is moved in from the copy must be searched as the command's own work is.
    pub fn extend_reach(&self, reach: &mut Reach) {
        for name in
            Part::NESTS.iter().chain(&Part::DATA).filter(|name| !self.covered.contains(Path::new(name)))
        {
            reach.set(&self.path.join(name), true);
        }
    }

    pub fn resume_mirror(&self) -> Mirror {
        Mirror::resume(&self.path, &self.copy, self.covered_names())
    }

    /// Carries back what is harmless, and holds the rest. Returns the working trees that the
    /// command added outside its `reach`, which have gone with the sandbox.
    pub fn settle(&self, reach: &Reach, record: &Record) -> io::Result<Vec<PathBuf>> {
        let mut lost = Vec::new();
        if !trees::is_folder(&self.copy) {
            return Ok(lost);
        }
        trees::open_up(&self.copy);
        // `rm -r` cannot remove the mounts, and what it leaves is no repository.
        if !trees::exists(&self.copy.join("HEAD"))
            && trees::exists(&self.path.join("HEAD"))
            && !self.covered.contains(Path::new("HEAD"))
        {
            remove_tree(&self.copy)?;
            return record.add(&self.path, Kind::Removed, None, trees::digests(&self.path)).map(|()| lost);
        }
        // Only the host's git writes this reflog, until the command's entries are added below.
        let head_moved = modified(&self.path.join("logs/HEAD"));
        let present = entries(&self.copy).filter_map(|entry| Some(entry.file_name()?.into()));
        let names: BTreeSet<PathBuf> = present.chain(self.before.keys().map(|name| name.0.clone())).collect();
        for name in names.iter().filter(|name| !self.covered.contains(name.as_path())) {
            let copy = self.copy.join(name);
            let host = self.path.join(name);
            let is_folder = trees::is_folder(&copy);
            match Part::of(name.as_os_str()) {
                Part::State | Part::Litter => {}
                Part::Settings if !self.before.contains_key(name.as_path()) => {
                    self.settle_settings(name, record)?
                }
                _ if self
                    .before
                    .get(name.as_path())
                    .is_some_and(|before| *before == trees::fingerprint(&copy)) => {}
                Part::Records if is_folder => {
                    let mirrored = self.shares_stashes.then_some(Path::new(STASHES));
                    self.records.carry_back(&self.path, &self.copy, name, mirrored)?;
                }
                Part::Data | Part::Nest if is_folder => self.move_in(name, reach, record, &mut lost)?,
                Part::Hooks
                    if is_folder
                        && !trees::exists(&host)
                        && entries(&copy).all(|hook| is_harmless_hook(&hook)) =>
                {
                    fs::rename(&copy, &host)?;
                }
                Part::Progress if self.may_carry_progress(name, head_moved) => {
                    progress::carry(&copy, &host, record)?
                }
                _ if is_folder && trees::files(&copy).all(|(_, _, found)| found.is_dir()) => {}
                _ => self.hold(name, record)?,
            }
        }
        Ok(lost)
    }

    /// Brings the host's index and its like up to date, and removes the copy. It comes after the search, since the
    /// index may name a repository that the command made.
    pub fn finish(&self, mut mirror: Mirror, record: &Record) -> io::Result<()> {
        if !trees::is_folder(&self.copy) {
            return Ok(());
        }
        mirror.end_run();
        let mut stuck = mirror.update_all();
        for _ in 0..lock::TRIES {
            if !stuck.is_empty() {
                thread::sleep(lock::PAUSE);
                stuck = mirror.update_all();
            }
        }
        for name in &stuck {
            self.hold(Path::new(name), record)?;
        }
        drop(mirror);
        remove_tree(&self.copy)
    }

    fn settle_settings(&self, name: &Path, record: &Record) -> io::Result<()> {
        let old = self.settings.get(name).map(|kept| trees::read(kept)).transpose()?.unwrap_or_default();
        let new = trees::read(&self.copy.join(name));
        if new.as_ref().is_ok_and(|new| *new == old) {
            return Ok(());
        }
        let (Ok(old), Ok(new)) = (settings::parse(&old), new.and_then(|new| settings::parse(&new))) else {
            return self.hold(name, record);
        };
        let host = self.path.join(name);
        let (harmless, risky) = Edit::between(&old, &new, &self.path);
        if !risky.is_empty() {
            record.add_settings(&host, &risky)?;
        }
        if !harmless.is_empty() && settings::edit_file(&host, &harmless).is_err() {
            record.add_settings(&host, &harmless)?;
        }
        Ok(())
    }

    /// Tells whether an operation in progress may go back to the host. It may not if the host has begun or
    /// ended a rebase of its own meanwhile, or has moved `HEAD` since, as after a kill, because aborting the
    /// rebase would then undo that work.
    fn may_carry_progress(&self, name: &Path, head_moved: Option<SystemTime>) -> bool {
        let copy = self.copy.join(name);
        let host = self.path.join(name);
        let is_unchanged = match self.before.get(name) {
            _ if !trees::exists(&host) && !trees::exists(&copy) => true,
            Some(before) => *before == trees::fingerprint(&host),
            None => !trees::exists(&host),
        };
        is_unchanged && (!trees::exists(&copy) || trees::is_folder(&copy) && head_moved <= modified(&copy))
    }

    /// Moves to the host what it lacks at and below `top`, such as the git folder of a new submodule.
    fn move_in(&self, top: &Path, reach: &Reach, record: &Record, lost: &mut Vec<PathBuf>) -> io::Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(name) = pending.pop() {
            let copy = self.copy.join(&name);
            let host = self.path.join(&name);
            let is_repository = is_git_dir(&copy);
            if let Some(worktree) =
                worktree_of(&copy, &host).filter(|worktree| is_repository && !reach.holds(worktree))
            {
                lost.push(worktree);
            } else if trees::is_folder(&copy) && !is_repository && (trees::is_folder(&host) || name == top) {
                if entries(&copy).next().is_some() && !trees::exists(&host) {
                    fs::create_dir(&host)?;
                }
                // Below one of the host's own git folders lies only the mount point for it.
                if !is_git_dir(&host) {
                    pending.extend(entries(&copy).filter_map(|entry| Some(name.join(entry.file_name()?))));
                }
            } else if trees::exists(&host) {
                self.hold(&name, record)?;
            } else if !trees::files(&copy).all(|(_, _, found)| found.is_dir()) || !top.ends_with("worktrees")
            {
                fs::rename(&copy, &host)?;
            }
        }
        Ok(())
    }

    fn hold(&self, name: &Path, record: &Record) -> io::Result<()> {
        let copy = self.copy.join(name);
        let host = self.path.join(name);
        match (trees::exists(&copy), trees::exists(&host)) {
            (true, true) => record.take(&copy, &host, Kind::Changed),
            (true, false) => record.take(&copy, &host, Kind::Added),
            (false, true) => record.add(&host, Kind::Removed, None, trees::digests(&host)),
            (false, false) => Ok(()),
        }
    }

    fn covered_names(&self) -> BTreeSet<OsString> {
        let stashes = (!self.shares_stashes).then(|| STASHES.into());
        self.covered.iter().map(|name| name.as_os_str().into()).chain(stashes).collect()
    }
}

/// Git must know the repository's other working trees, or `git gc` would remove their commits. It also locks files of
/// theirs, and would prune one that it cannot see. So the command gets a copy that is marked as locked, and thrown away.
pub fn stand_in_for_other_worktree(git_dir: &Path, layout: &mut Layout, record: &Record) -> io::Result<()> {
    layout.layers.retain(|path, _| !path.starts_with(git_dir));
    let index = git_dir.join("index");
    let choose =
        |path: &Path| match path.strip_prefix(git_dir).ok().and_then(|rest| rest.iter().next()).map(Part::of)
        {
            _ if path == index => Copying::Placeholder,
            Some(Part::Litter | Part::Nest | Part::Hooks) => Copying::Nothing,
            _ => Copying::Whole,
        };
    let copy = record.new_place()?;
    if trees::copy(git_dir, &copy, choose)
        .and_then(|()| File::create_new(copy.join("locked")).map(drop).or_else(is_there))
        .is_err()
    {
        layout.layers.insert(git_dir.into(), View::ReadOnly);
        return Ok(());
    }
    layout.layers.insert(git_dir.into(), View::Redirected(copy.into()));
    layout.layers.extend(index.is_file().then_some((index, View::ReadOnly)));
    Ok(())
}

fn is_there(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
}

/// The top of the linked working tree whose git folder lies at `folder`, and is known to git as `known_as`.
pub fn worktree_of(folder: &Path, known_as: &Path) -> Option<PathBuf> {
    let line = trees::read(&folder.join("gitdir")).ok()?;
    let dot_git = known_as.join(OsStr::from_bytes(line.trim_ascii_end()));
    let mut top = PathBuf::new();
    for step in dot_git.parent()?.components() {
        if step == Component::ParentDir {
            top.pop();
        } else {
            top.push(step);
        }
    }
    Some(top)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|found| found.modified()).ok()
}
