//! Finding names of interest at any depth of a folder, without reading all of it at each start and end.
//!
//! The kernel stamps a folder whenever an entry is added to it, removed or renamed, and no command can set that
//! stamp. So an index keeps each folder's stamp with what was found there, and only changed folders are read again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, FileType, Stat};
use serde::{Deserialize, Serialize};

use super::list;
use crate::config::ledger::{name_for, write_whole};
use crate::sandbox::exec::files::entries;

/// A longer path leaves no room below it for the names that matter, within the kernel's limit of 4,096 bytes.
const MAX_PATH: usize = 3500;
/// Fewer folders than this are not worth a thread, nor a new version of the index.
const FEW: usize = 128;
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MAX_THREADS: usize = 4;
const NANOS: i128 = 1_000_000_000;
/// A stamp comes from a clock that moves in steps, so a folder can change again under a stamp that is this new.
const CLOCK_STEP_NANOS: i128 = 20_000_000;
/// ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and bcachefs. On others, such as FAT or a network's, a stamp can be
/// coarse, stale or set at will.
const TRUE_STAMPS: [u64; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];

pub struct Scan {
    root: PathBuf,
    index: Index,
    file: PathBuf,
    /// The folders that have appeared since the first refresh. `None` before that.
    new_folders: Option<HashSet<PathBuf>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// What is looked for, in lower case.
    names: BTreeSet<Vec<u8>>,
    folders: Vec<Folder>,
}

#[derive(Serialize, Deserialize)]
struct Folder {
    /// The path is relative to the scan's root.
    path: Vec<u8>,
    /// `None` if it must be read each time.
    stamp: Option<(u64, i128)>,
    found: Vec<(Vec<u8>, Kind)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// The entry has one of the names that the scan looks for.
    Named,
    /// A symbolic link in a git folder, through which git would write.
    LinkInGit,
    /// A folder that lies too deep to be looked into.
    TooDeep,
    /// A link that makes a folder among the dependencies look like one of the project's.
    LinkToDependencies,
}

impl Scan {
    /// Prepares a scan, which finds nothing until [`Scan::refresh`] is called.
    pub fn new(root: &Path, names: BTreeSet<Vec<u8>>, ledger: &Path) -> Self {
        let file = ledger.join("scans").join(name_for(root));
        let stored = fs::read(&file).ok().and_then(|bytes| postcard::from_bytes::<Index>(&bytes).ok());
        let index =
            stored.filter(|index| index.names == names).unwrap_or(Index { names, folders: Vec::new() });
        Self { root: root.into(), index, file, new_folders: None }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_new(&self, folder: &Path) -> bool {
        self.new_folders.as_ref().is_some_and(|new| new.contains(folder))
    }

    pub fn found(&self) -> impl Iterator<Item = (PathBuf, Kind)> {
        self.index.folders.iter().flat_map(|folder| {
            let path = |name| self.root.join(as_path(&folder.path)).join(as_path(name));
            folder.found.iter().map(move |(name, kind)| (path(name), *kind))
        })
    }

    /// A folder that was shut after `since` is opened again, since a command could hide things in it.
    pub fn refresh(&mut self, since: Option<Timestamp>) -> io::Result<()> {
        if self.root.is_dir() {
            open_if_shut(&self.root, since)?;
        }
        let root = match File::open(&self.root) {
            Ok(root) if self.root.is_dir() => root,
            _ => {
                self.index.folders.clear();
                return Ok(());
            }
        };
        let mut pending = self.drop_changed(&root);
        let reader = Reader { root: &self.root, names: &self.index.names, since, devices: Mutex::default() };
        let mut read = Vec::new();
        if !pending.is_empty() {
            let known = self.index.folders.iter().map(|folder| folder.path.as_slice());
            let mut known: HashSet<&[u8]> = known.collect();
            let changed = pending.clone();
            known.extend(changed.iter().map(Vec::as_slice));
            while !pending.is_empty() {
                let level = in_parallel(&pending, |path| reader.read(path));
                pending.clear();
                for (folder, children) in
                    level.into_iter().filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()?
                {
                    pending.extend(children.into_iter().filter(|child| !known.contains(child.as_slice())));
                    if let Some(new) = &mut self.new_folders
                        && !known.contains(folder.path.as_slice())
                    {
                        new.insert(self.root.join(as_path(&folder.path)));
                    }
                    read.push(folder);
                }
            }
        }
        self.new_folders.get_or_insert_default();
        let is_worth_saving = read.iter().filter(|folder| folder.stamp.is_some()).count() >= FEW;
        self.index.folders.extend(read);
        if is_worth_saving && let Ok(bytes) = postcard::to_stdvec(&self.index) {
            // Without the index, the next run is only slower.
            let _ = write_whole(&self.file, &bytes);
            forget_old(&self.file.with_file_name(""));
        }
        Ok(())
    }

    /// Takes out the folders that have changed or gone, and returns those that have changed.
    fn drop_changed(&mut self, root: &File) -> Vec<Vec<u8>> {
        if self.index.folders.is_empty() {
            return vec![Vec::new()];
        }
        let look = |folder: &Folder| {
            let found =
                rustix::fs::statat(root, &folder.path[..], AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH);
            found
                .ok()
                .filter(|found| FileType::from_raw_mode(found.st_mode).is_dir())
                .map(|found| stamp(&found))
        };
        let stamps = in_parallel(&self.index.folders, look);
        let folders = self.index.folders.iter().zip(&stamps);
        let gone: HashSet<PathBuf> = folders
            .filter(|(_, now)| now.is_none())
            .map(|(folder, _)| as_path(&folder.path).into())
            .collect();

        let mut changed = Vec::new();
        let mut stamps = stamps.into_iter();
        self.index.folders.retain_mut(|folder| {
            let now = stamps.next().flatten();
            // Below a folder that has become a link, a path leads somewhere else.
            if !gone.is_empty() && as_path(&folder.path).ancestors().any(|step| gone.contains(step)) {
                return false;
            }
            if now != folder.stamp {
                changed.push(std::mem::take(&mut folder.path));
            }
            now == folder.stamp
        });
        changed
    }
}

struct Reader<'a> {
    root: &'a Path,
    names: &'a BTreeSet<Vec<u8>>,
    since: Option<Timestamp>,
    /// Whether each device's stamps can be believed.
    devices: Mutex<HashMap<u64, bool>>,
}

impl Reader<'_> {
    /// Reads a folder, and gives the paths of its subfolders too. Returns `None` if it has gone, or is closed
    /// to the user.
    fn read(&self, relative: &[u8]) -> io::Result<Option<(Folder, Vec<Vec<u8>>)>> {
        let path = self.root.join(as_path(relative));
        if ["/proc", "/sys", "/dev"].iter().any(|kernel| path == Path::new(kernel)) {
            return Ok(None);
        }
        let began = Timestamp::now().as_nanosecond();
        let listing = open_if_shut(&path, self.since).and_then(|found| Ok((found, path.read_dir()?)));
        let (found, entries) = match listing {
            Ok(listing) => listing,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            // It is kept, so that a later change of its mode is seen.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied && !self.may_hide_something(&path) =>
            {
                return Ok(Some((
                    Folder { path: relative.into(), stamp: None, found: Vec::new() },
                    Vec::new(),
                )));
            }
            Err(error) => {
                return Err(io::Error::new(error.kind(), format!("{path:?} cannot be read: {error}")));
            }
        };
        let stamp = Some(stamp(&found)).filter(|(_, changed)| {
            changed + CLOCK_STEP_NANOS < began && changed % NANOS != 0 && self.has_true_stamps(&path, &found)
        });

        let is_in_git = is_in_git(&path);
        let mut folder = Folder { path: relative.into(), stamp, found: Vec::new() };
        let mut children = Vec::new();
        for entry in entries {
            let entry = entry?;
            let Ok(kind) = entry.file_type() else { continue };
            let name = entry.file_name().into_encoded_bytes();
            if self.names.contains(&name.to_ascii_lowercase()) {
                folder.found.push((name.clone(), Kind::Named));
            }
            if kind.is_symlink() && is_in_git {
                folder.found.push((name, Kind::LinkInGit));
            } else if kind.is_symlink() && leads_to_dependencies(relative, &entry.path()) {
                folder.found.push((name, Kind::LinkToDependencies));
            } else if kind.is_dir() && path.as_os_str().len() + name.len() > MAX_PATH {
                folder.found.push((name, Kind::TooDeep));
            } else if kind.is_dir() {
                children.push(if relative.is_empty() { name } else { [relative, &name].join(&b'/') });
            }
        }
        Ok(Some((folder, children)))
    }

    /// A container's other users can make a folder that the user can enter, and cannot list.
    fn may_hide_something(&self, path: &Path) -> bool {
        let is_new = |found: fs::Metadata| self.since.is_some_and(|since| found.ctime() >= since.as_second());
        rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok() && path.metadata().is_ok_and(is_new)
    }

    fn has_true_stamps(&self, path: &Path, found: &Stat) -> bool {
        let ask = || rustix::fs::statfs(path).is_ok_and(|disk| TRUE_STAMPS.contains(&(disk.f_type as u64)));
        *self.devices.lock().entry(found.st_dev).or_insert_with(ask)
    }
}

pub fn is_in_git(path: &Path) -> bool {
    path.iter().any(|step| step.as_bytes().ends_with(b".git"))
}

/// Tells whether a link leads from outside the dependencies into them. `folder` is the link's, relative to
/// the root.
fn leads_to_dependencies(folder: &[u8], link: &Path) -> bool {
    !list::is_in_dependencies(as_path(folder))
        && link.read_link().is_ok_and(|target| list::is_in_dependencies(&target))
}

/// Most old indexes are of folders that are gone.
fn forget_old(indexes: &Path) {
    let is_old = |file: &PathBuf| {
        file.metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_AGE))
    };
    for file in entries(indexes).filter(is_old) {
        // What stays is tried again with the next index.
        let _ = fs::remove_file(file);
    }
}

/// Gives the folder's status afterwards.
fn open_if_shut(folder: &Path, since: Option<Timestamp>) -> io::Result<Stat> {
    let found = rustix::fs::lstat(folder)?;
    let is_own = FileType::from_raw_mode(found.st_mode).is_dir()
        && found.st_uid == rustix::process::geteuid().as_raw();
    let is_new = since.is_some_and(|since| stamp(&found).1 / NANOS >= since.as_second().into());
    if is_own && is_new && found.st_mode & 0o500 != 0o500 {
        fs::set_permissions(folder, Permissions::from_mode(found.st_mode | 0o500))?;
        return Ok(rustix::fs::lstat(folder)?);
    }
    Ok(found)
}

fn stamp(found: &Stat) -> (u64, i128) {
    (found.st_ino, i128::from(found.st_ctime) * NANOS + i128::from(found.st_ctime_nsec))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The results are in the order of the items.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let each = |part: &[T]| part.iter().map(&work).collect::<Vec<_>>();
    if items.len() < FEW {
        return each(items);
    }
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    let (own, others) = items.split_at(items.len() / threads);
    thread::scope(|scope| {
        let parts = others.chunks(own.len() + threads);
        let started: Vec<_> =
            parts.map(|part| (part, thread::Builder::new().spawn_scoped(scope, || each(part)))).collect();
        let mut results = each(own);
        for (part, thread) in started {
            results.extend(match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => each(part),
            });
        }
        results
    })
}
