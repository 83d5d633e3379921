//! Keeping the index, `HEAD` and their like the same in the host's git folder and in the command's copy of it.
//!
//! Each is written as git would write it, under its lock. So git can be used on both sides during a run.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::parts::Part;
use super::submodules::{self, MAX_INDEX, read_whole};
use crate::sandbox::exec::held::trees;
use crate::wire::git::index_entries;

const INDEX: &str = "index";

pub struct Mirror {
    host: PathBuf,
    copy: PathBuf,
    /// Files that other mounts cover.
    covered: BTreeSet<OsString>,
    /// Each file's versions when the two sides were last the same.
    agreed: BTreeMap<OsString, Versions>,
    /// The index at that time, held open.
    agreed_index: Option<File>,
    /// The two folders' own versions at the last look, and whether they were the same at the look before.
    folders: (Versions, bool),
    /// Files that both sides changed, where the command's version would be lost.
    conflicts: BTreeSet<OsString>,
    /// While the command runs, the submodules whose settings it cannot change. An index with any other must wait.
    submodules: Option<BTreeSet<PathBuf>>,
    /// The version of the copy's index that waits for that reason.
    waiting: Option<Version>,
    hash_length: usize,
}

/// The host's and the copy's. `None` for a file that is missing.
type Versions = (Option<Version>, Option<Version>);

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

    /// For a run that was killed. Only what the command wrote after the host's last change is still of use.
    pub fn resume(host: &Path, copy: &Path, covered: BTreeSet<OsString>) -> Self {
        let mut mirror = Self::new(host, copy, covered);
        for name in mirror.names() {
            let (host, copy) = mirror.versions(&name);
            let is_ahead = match (host, copy) {
                (Some(host), Some(copy)) => copy.modified > host.modified,
                _ => name == "packed-refs" && host.is_none(),
            };
            mirror.agreed.insert(name, (host, if is_ahead { None } else { copy }));
        }
        mirror
    }

    fn new(host: &Path, copy: &Path, covered: BTreeSet<OsString>) -> Self {
        Self {
            host: host.into(),
            copy: copy.into(),
            covered,
            agreed: BTreeMap::new(),
            agreed_index: None,
            folders: ((None, None), false),
            conflicts: BTreeSet::new(),
            submodules: None,
            waiting: None,
            hash_length: submodules::hash_length(host),
        }
    }

    /// Costs two calls while neither folder has changed.
    pub fn follow(&mut self) {
        let of_folder = |folder: &Path| folder.metadata().ok().map(|found| Version::of(&found));
        let now = (of_folder(&self.host), of_folder(&self.copy));
        // A folder's time moves in steps, so the same time twice does not yet show that it was left alone.
        if self.folders != (now, true) {
            let is_done = self.update_all().is_empty();
            self.folders = (now, is_done && now == self.folders.0);
        }
    }

    /// For when every repository that the command made has been checked.
    pub fn accept_any_submodule(&mut self) {
        self.submodules = None;
        self.waiting = None;
    }

    /// Returns the files that could not be brought up to date, as while another git holds their lock.
    pub fn update_all(&mut self) -> Vec<OsString> {
        self.names().into_iter().filter(|name| self.update(name).is_err()).collect()
    }

    /// The names whose version in the copy the host lacks for good.
    pub fn conflicts(&self) -> &BTreeSet<OsString> {
        &self.conflicts
    }

    fn names(&self) -> BTreeSet<OsString> {
        let listed =
            [&self.host, &self.copy].into_iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        let names = listed.map(|entry| entry.file_name()).chain(self.agreed.keys().cloned());
        names.filter(|name| Part::of(name) == Part::State && !self.covered.contains(name)).collect()
    }

    fn versions(&self, name: &OsStr) -> Versions {
        (version(&self.host.join(name)), version(&self.copy.join(name)))
    }

    fn update(&mut self, name: &OsStr) -> io::Result<()> {
        let (agreed_host, agreed_copy) = self.agreed.get(name).copied().unwrap_or_default();
        let (host, copy) = self.versions(name);
        let (host_path, copy_path) = (self.host.join(name), self.copy.join(name));
        let mut has_host_changed = host != agreed_host;
        let mut has_copy_changed = copy != agreed_copy;
        // An editor's `git status` rewrites the index without staging anything, and must not undo a `git add`.
        if name == INDEX && has_host_changed && self.stages_the_same(&host_path) {
            has_host_changed = false;
            self.agreed.insert(name.into(), (host, agreed_copy));
        }
        if name == INDEX && has_host_changed && has_copy_changed && self.stages_the_same(&copy_path) {
            has_copy_changed = false;
        }
        if name == "packed-refs" && has_host_changed && has_copy_changed || self.conflicts.contains(name) {
            self.conflicts.insert(name.into());
            return Ok(());
        }

        if has_copy_changed && (!has_host_changed || copy > host) {
            if name == INDEX && copy.is_some() && copy == self.waiting || name == "HEAD" && copy.is_none() {
                return Ok(());
            }
            let written = match carry(&copy_path, copy, &host_path, host, |file| self.is_safe(name, file)) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    self.waiting = if name == INDEX { copy } else { self.waiting };
                    return Ok(());
                }
                written => written?,
            };
            self.agree(name, (written, copy));
        } else if has_host_changed {
            let written = carry(&host_path, host, &copy_path, copy, |_| true)?;
            self.agree(name, (host, written));
        }
        Ok(())
    }

    fn agree(&mut self, name: &OsStr, versions: Versions) {
        if name == INDEX {
            let is_agreed = |file: &File| {
                file.metadata()
                    .is_ok_and(|found| [versions.0, versions.1].contains(&Some(Version::of(&found))))
            };
            let sides = [&self.host, &self.copy].into_iter();
            self.agreed_index = sides.filter_map(|side| trees::open(&side.join(INDEX)).ok()).find(is_agreed);
        }
        self.agreed.insert(name.into(), versions);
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

    fn stages_the_same(&self, index: &Path) -> bool {
        let Some(Ok(old)) = self.agreed_index.as_ref().map(read_whole) else { return false };
        let Ok(new) = trees::open(index).and_then(|index| read_whole(&index)) else { return false };
        index_entries(&old, self.hash_length)
            .is_some_and(|old| Some(old) == index_entries(&new, self.hash_length))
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

/// Makes `to` the same as `from`, and returns its new version. Fails if either is no longer the version given,
/// and with `InvalidData` unless what was copied `is_safe`.
fn carry(
    from: &Path,
    wanted: Option<Version>,
    to: &Path,
    replaced: Option<Version>,
    is_safe: impl Fn(&File) -> bool,
) -> io::Result<Option<Version>> {
    let lock_path = to.with_added_extension("lock");
    let mut lock = File::create_new(&lock_path)?;
    let mut write = || {
        let changed = || io::Error::other("it has changed again");
        if version(to) != replaced {
            return Err(changed());
        }
        let Some(wanted) = wanted else {
            if replaced.is_some() {
                fs::remove_file(to)?;
            }
            return fs::remove_file(&lock_path).map(|()| None);
        };
        let source = trees::open(from)?;
        let found = source.metadata()?;
        if Version::of(&found) != wanted {
            return Err(changed());
        }
        io::copy(&mut source.take(MAX_INDEX), &mut lock)?;
        if !is_safe(&lock) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // Git compares the index's time with those of the files, to learn which it must read again.
        lock.set_modified(found.modified()?)?;
        let written = Version::of(&lock.metadata()?);
        fs::rename(&lock_path, to).map(|()| Some(written))
    };
    write().or_else(|error| fs::remove_file(&lock_path).and(Err(error)))
}

fn is_valid_head(head: &[u8]) -> bool {
    head.starts_with(b"ref: refs/")
        || matches!(head.trim_ascii_end().len(), 40 | 64)
            && head.trim_ascii_end().iter().all(u8::is_ascii_hexdigit)
}
