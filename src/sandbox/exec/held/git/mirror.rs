//! Keeping the index, `HEAD` and their like the same in the host's git folder and in the command's copy of it.
//!
//! So that git can be used on both sides, each file is written under git's own lock. When a git takes the lock on the
//! index or the packed refs, outgate takes it on the other side, and keeps it until the result is there too. Two gits
//! can still take theirs in the same instant, and then their changes are merged.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::lock::Lock;
use super::merge;
use super::parts::{COPY_PREFIX, Part, STASHES};
use super::submodules::{self, MAX_INDEX, read_whole};
use crate::sandbox::exec::held::trees;

const INDEX: &str = "index";
const PACKED_REFS: &str = "packed-refs";
/// Git reads these, changes a part, and writes them whole.
const MERGED: [&str; 2] = [INDEX, PACKED_REFS];

/// Indexes the pairs in this file.
const HOST: usize = 0;
const COPY: usize = 1;

pub struct Mirror {
    folders: [PathBuf; 2],
    /// Files that are left alone, since other mounts cover them or the command could redirect their folder.
    covered: BTreeSet<OsString>,
    files: BTreeMap<OsString, Mirrored>,
    /// While the command runs, the submodules whose settings it cannot change. An index with any other must wait.
    submodules: Option<BTreeSet<PathBuf>>,
    hash_length: usize,
}

#[derive(Default)]
struct Mirrored {
    /// This holds each side's version when the two were last the same, or `None` for a file that was missing.
    agreed: [Option<Version>; 2],
    /// The file at that time, held open, if it is one that is merged.
    base: Option<File>,
    /// The locks that outgate holds.
    locks: [Option<Lock>; 2],
    /// The copy's version, if the host's git must not see it yet.
    unsafe_version: Option<Version>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    modified: (i64, i64),
    inode: u64,
    length: u64,
}

impl Mirror {
    /// Fills the copy. The command cannot change the settings of these `submodules`.
    pub fn start(
        host: &Path,
        copy: &Path,
        covered: BTreeSet<OsString>,
        submodules: BTreeSet<PathBuf>,
    ) -> io::Result<Self> {
        let mut mirror = Self { submodules: Some(submodules), ..Self::new(host, copy, covered) };
        for name in mirror.names() {
            // The host's git may replace a file while it is being copied.
            mirror.update(&name).or_else(|_| mirror.update(&name)).or_else(|_| mirror.update(&name))?;
        }
        Ok(mirror)
    }

    /// Takes up the mirror of a run that was killed. Only what the command wrote after the host's last change
    /// is still of use.
    pub fn resume(host: &Path, copy: &Path, covered: BTreeSet<OsString>) -> Self {
        let mut mirror = Self::new(host, copy, covered);
        for name in mirror.names() {
            let [on_host, in_copy] = mirror.versions(&name);
            let is_ahead = match (on_host, in_copy) {
                (Some(on_host), Some(in_copy)) => in_copy.modified > on_host.modified,
                _ => name == PACKED_REFS && on_host.is_none(),
            };
            let agreed = [on_host, if is_ahead { None } else { in_copy }];
            let locks = [Lock::left_by(&host.join(&name), copy), None];
            mirror.files.insert(name, Mirrored { agreed, locks, ..Mirrored::default() });
        }
        mirror
    }

    fn new(host: &Path, copy: &Path, covered: BTreeSet<OsString>) -> Self {
        Self {
            folders: [host.into(), copy.into()],
            covered,
            files: BTreeMap::new(),
            submodules: None,
            hash_length: submodules::hash_length(host),
        }
    }

    /// Each folder that has a mirrored file, on either side.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let has_stashes = !self.covered.contains(OsStr::new(STASHES));
        let of_stashes =
            self.folders.iter().filter(move |_| has_stashes).map(|top| top.join(STASHES).with_file_name(""));
        self.folders.iter().cloned().chain(of_stashes)
    }

    /// Ends the run's restrictions. Call it once the command has gone, and every repository that it made has
    /// been checked.
    pub fn end_run(&mut self) {
        self.submodules = None;
        self.files.values_mut().for_each(|file| file.unsafe_version = None);
        for name in self.names() {
            // A git that was killed with the command has left its lock.
            let _ = fs::remove_file(self.folders[COPY].join(name).with_added_extension("lock"));
        }
    }

    /// Returns the files that could not be brought up to date, as while another git holds their lock.
    pub fn update_all(&mut self) -> Vec<OsString> {
        // The locks are urgent, and listing the folders takes a while.
        for name in MERGED.map(OsStr::new) {
            if let Some(mut file) = self.files.remove(name) {
                self.follow_locks(name, &mut file);
                self.files.insert(name.into(), file);
            }
        }
        self.names().into_iter().filter(|name| self.update(name).is_err()).collect()
    }

    /// The merged ones come first.
    fn names(&self) -> Vec<OsString> {
        let listed = self.folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let mut others: BTreeSet<_> =
            listed.map(|entry| entry.file_name()).chain(self.files.keys().cloned()).collect();
        others.retain(|name| Part::of(name) == Part::State && !is_merged(name));
        MERGED
            .map(OsString::from)
            .into_iter()
            .chain([STASHES.into()])
            .chain(others)
            .filter(|name| !self.covered.contains(name))
            .collect()
    }

    fn versions(&self, name: &OsStr) -> [Option<Version>; 2] {
        self.folders.each_ref().map(|folder| version(&folder.join(name)))
    }

    fn update(&mut self, name: &OsStr) -> io::Result<()> {
        let mut file = self.files.remove(name).unwrap_or_default();
        let updated = self.bring_together(name, &mut file);
        // A git that read a stale index would undo the other side's work with its next commit.
        let is_stale = is_merged(name) && self.versions(name) != file.agreed;
        if !is_stale && !self.follow_locks(name, &mut file) {
            file.locks = Default::default();
        }
        self.files.insert(name.into(), file);
        updated
    }

    /// If a git holds the lock on one side, takes it on the other. Returns whether one does.
    fn follow_locks(&self, name: &OsStr, file: &mut Mirrored) -> bool {
        let is_busy =
            |side: &usize| file.locks[*side].is_none() && Lock::is_taken(&self.folders[*side].join(name));
        let Some(busy) = [COPY, HOST].into_iter().find(|side| is_merged(name) && is_busy(side)) else {
            return false;
        };
        // If a git holds that one too, the two changes are merged later.
        let _ = self.lock(name, file, 1 - busy);
        true
    }

    fn lock(&self, name: &OsStr, file: &mut Mirrored, side: usize) -> io::Result<()> {
        if file.locks[side].is_none() {
            file.locks[side] = Some(Lock::take(&self.folders[side].join(name), &self.folders[COPY])?);
        }
        Ok(())
    }

    fn bring_together(&self, name: &OsStr, file: &mut Mirrored) -> io::Result<()> {
        let now = self.versions(name);
        // An editor's `git status` rewrites the index without staging anything.
        if name == INDEX && now[HOST] != file.agreed[HOST] && self.stages_the_same(file, now[HOST]) {
            file.agreed[HOST] = now[HOST];
        }
        let has_changed = [HOST, COPY].map(|side| now[side] != file.agreed[side]);
        let from = match has_changed {
            [false, false] => return Ok(()),
            [true, true] if now[HOST] > now[COPY] => HOST,
            [_, true] => COPY,
            [true, false] => HOST,
        };
        let to = 1 - from;
        if has_changed[COPY] && now[COPY].is_some() && now[COPY] == file.unsafe_version {
            return Ok(());
        }

        let merged = if has_changed == [true; 2] && is_merged(name) {
            self.merge(name, file, now, from)?
        } else {
            None
        };
        self.lock(name, file, to)?;
        if let Some(merged) = merged {
            self.lock(name, file, from)?;
            // The host's git may have written since the merge. Against that later file, the merged one would seem to
            // remove what it added.
            let base = self.open(name, HOST, now[HOST])?;
            // The merged file goes to the copy, and from there to the host as any change of the command's does.
            self.replace(name, COPY, now[COPY], |new| new.write_all(&merged))?;
            file.agreed[HOST] = now[HOST];
            file.base = Some(base);
            return self.bring_together(name, file);
        }
        match self.carry(name, now, from) {
            Ok(written) => {
                file.agreed = now;
                file.agreed[to] = written;
                let open = |side: usize| self.open(name, side, file.agreed[side]).ok();
                file.base = is_merged(name).then(|| open(to).or_else(|| open(from))).flatten();
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                file.unsafe_version = now[COPY];
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// `None` if the versions cannot be read, and the newer one must do.
    fn merge(
        &self,
        name: &OsStr,
        file: &Mirrored,
        now: [Option<Version>; 2],
        newer: usize,
    ) -> io::Result<Option<Vec<u8>>> {
        if now.contains(&None) {
            return Ok(None);
        }
        let base = file.base.as_ref().map(read_whole).transpose()?.unwrap_or_default();
        let preferred = read_whole(&self.open(name, newer, now[newer])?)?;
        let other = read_whole(&self.open(name, 1 - newer, now[1 - newer])?)?;
        Ok(match name == INDEX {
            true => merge::indexes(&base, &preferred, &other, self.hash_length),
            false => Some(merge::packed_refs(&base, &preferred, &other)),
        })
    }

    /// Makes the other side's file the same as this one's, and returns its new version. Fails with `InvalidData` if the
    /// host's git must not see it.
    fn carry(&self, name: &OsStr, now: [Option<Version>; 2], from: usize) -> io::Result<Option<Version>> {
        let to = 1 - from;
        if now[from].is_none() {
            if name == "HEAD" && from == COPY {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if now[to].is_some() {
                fs::remove_file(self.folders[to].join(name))?;
            }
            return Ok(None);
        }
        let source = self.open(name, from, now[from])?;
        let written = self.replace(name, to, now[to], |new| {
            io::copy(&mut (&source).take(MAX_INDEX), new)?;
            if to == HOST && !self.is_safe(name, new) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            // Git compares the index's time with those of the files, to learn which it must read again.
            new.set_modified(source.metadata()?.modified()?)
        });
        written.map(Some)
    }

    /// outgate must hold that side's lock. Fails unless the file is still the `replaced` version.
    fn replace(
        &self,
        name: &OsStr,
        side: usize,
        replaced: Option<Version>,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<Version> {
        let path = self.folders[side].join(name);
        // It is made in the host's folder, where the command cannot change it once it has been checked.
        let mut builder = tempfile::Builder::new();
        let mut new = builder
            .prefix(COPY_PREFIX)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.folders[HOST])?;
        write(new.as_file_mut())?;
        if version(&path) != replaced {
            return Err(io::Error::other("it has changed again"));
        }
        let written = Version::of(&new.as_file().metadata()?);
        new.persist(path)?;
        Ok(written)
    }

    fn open(&self, name: &OsStr, side: usize, wanted: Option<Version>) -> io::Result<File> {
        let file = trees::open(&self.folders[side].join(name))?;
        if Some(Version::of(&file.metadata()?)) == wanted {
            Ok(file)
        } else {
            Err(io::Error::other("it has changed again"))
        }
    }

    /// Whether the host's git may see this version of the file now.
    fn is_safe(&self, name: &OsStr, file: &File) -> bool {
        match (name.to_str(), &self.submodules) {
            // Without a valid `HEAD` it would look for another repository, such as the command's.
            (Some("HEAD"), _) => read_whole(file).is_ok_and(|head| is_valid_head(&head)),
            (Some(INDEX), Some(known)) => {
                submodules::in_index(file, self.hash_length).is_some_and(|named| named.is_subset(known))
            }
            _ => true,
        }
    }

    fn stages_the_same(&self, file: &Mirrored, on_host: Option<Version>) -> bool {
        let Some(Ok(old)) = file.base.as_ref().map(read_whole) else { return false };
        let new = self.open(INDEX.as_ref(), HOST, on_host).and_then(|index| read_whole(&index));
        new.is_ok_and(|new| merge::stage_the_same(&old, &new, self.hash_length))
    }
}

impl Version {
    fn of(found: &Metadata) -> Self {
        Self { modified: (found.mtime(), found.mtime_nsec()), inode: found.ino(), length: found.len() }
    }
}

/// Anything but a plain file counts as missing.
fn version(file: &Path) -> Option<Version> {
    let found = file.symlink_metadata().ok()?;
    (found.is_file() && found.len() <= MAX_INDEX).then(|| Version::of(&found))
}

fn is_merged(name: &OsStr) -> bool {
    MERGED.iter().any(|merged| name == *merged)
}

fn is_valid_head(head: &[u8]) -> bool {
    let id = head.trim_ascii_end();
    head.starts_with(b"ref: refs/") || matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit)
}
