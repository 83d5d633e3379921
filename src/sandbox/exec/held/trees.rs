//! Reading, comparing and copying files that a command may have made.
//!
//! Any of them can be a link, a pipe, or a sparse file without end.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::config::ledger::StoredPath;
use crate::config::links::resolve;
use crate::sandbox::exec::files::walk;

/// The most that is read of one file, and copied of one folder.
pub const MAX_BYTES: u64 = 16 << 20;
/// A larger file counts as changed whenever the kernel has stamped it, since reading thousands would take minutes.
const MAX_HASHED: u64 = 1 << 20;
const MAX_FILES: usize = 2000;

pub const FOLDER: &str = "folder";

/// For each path at and below a root, a text that changes when its content does.
pub type Digests = BTreeMap<StoredPath, String>;

/// A path whose folder is held open, so that no link that is planted above it can send it elsewhere.
pub struct Anchored {
    _folder: OwnedFd,
    pub path: PathBuf,
}

impl Anchored {
    /// Works as [`Self::new`] does, but first makes the missing folders above `real`.
    pub fn with_folders(real: &Path) -> io::Result<Self> {
        let missing: Vec<_> = real.ancestors().skip(1).take_while(|folder| !exists(folder)).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(&Self::new(folder)?.path)?;
        }
        Self::new(real)
    }

    /// Anchors `real`, which must have no link above it. Its folder is made writable, since a command may
    /// have shut it.
    pub fn new(real: &Path) -> io::Result<Self> {
        let (parent, name) = real.parent().zip(real.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let how = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::openat2(CWD, parent, how, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let parent = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        give_owner(&parent, &parent.metadata()?);
        Ok(Self { _folder: folder, path: parent.join(name) })
    }
}

/// Fails for anything but a plain file.
pub fn open(file: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(file)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

pub fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(file)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// `None` if it is missing, or leads through `/proc`, where it would lead git to another place than outgate.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let found = resolve(path).ok()?;
    (found.exists && !found.steps.iter().any(|step| step.starts_with("/proc"))).then_some(found.real)
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// Each file at and below `root`, by its path from there.
pub fn files(root: &Path) -> impl Iterator<Item = (PathBuf, PathBuf, Metadata)> {
    let relative = move |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    walk(root).flatten().map(move |(path, found)| (relative(&path), path, found))
}

pub fn digests(root: &Path) -> Digests {
    let describe = |path: &Path, found: &Metadata| {
        let content = match found.file_type() {
            kind if kind.is_dir() => return FOLDER.into(),
            kind if kind.is_symlink() => path.read_link().map(|target| target.as_os_str().as_bytes().into()),
            _ if found.len() > MAX_HASHED => Err(io::ErrorKind::FileTooLarge.into()),
            _ => read(path),
        };
        let content = content.unwrap_or_else(|_| format!("{}.{}", found.ctime(), found.ctime_nsec()).into());
        format!("{:o} {}", found.mode() & (libc::S_IFMT | 0o100), hex::encode(digest(&SHA256, &content)))
    };
    files(root).map(|(name, path, found)| (StoredPath(name), describe(&path, &found))).collect()
}

/// Condenses all of [`digests`] into one text.
pub fn fingerprint(root: &Path) -> String {
    hex::encode(digest(&SHA256, format!("{:?}", digests(root)).as_bytes()))
}

pub fn is_small(root: &Path) -> bool {
    let sizes: Vec<_> = files(root).take(MAX_FILES + 1).map(|(_, _, found)| found.len()).collect();
    sizes.len() <= MAX_FILES && sizes.iter().fold(0, |sum: u64, size| sum.saturating_add(*size)) <= MAX_BYTES
}

/// What [`copy`] does with one path.
pub enum Copying {
    Whole,
    /// An empty file or folder, for a mount to cover.
    Placeholder,
    Nothing,
}

/// Keeps links as links, and leaves out pipes, sockets and devices.
pub fn copy(from: &Path, to: &Path, choose: impl Fn(&Path) -> Copying) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        let choice = choose(&from);
        if matches!(choice, Copying::Nothing) {
            continue;
        }
        let found = from.symlink_metadata()?;
        let mode = Permissions::from_mode(found.mode() & 0o777 | if found.is_dir() { 0o700 } else { 0 });
        match choice {
            Copying::Placeholder if found.is_dir() => fs::create_dir(to)?,
            Copying::Placeholder => drop(File::create_new(to)?),
            Copying::Whole if found.is_symlink() => std::os::unix::fs::symlink(from.read_link()?, to)?,
            Copying::Whole if found.is_file() => {
                let mut new = File::create_new(to)?;
                new.set_permissions(mode)?;
                io::copy(&mut open(&from)?, &mut new)?;
                new.set_modified(found.modified()?)?;
            }
            Copying::Whole if found.is_dir() => {
                fs::create_dir(&to)?;
                fs::set_permissions(&to, mode)?;
                for entry in from.read_dir()? {
                    let entry = entry?;
                    pending.push((entry.path(), to.join(entry.file_name())));
                }
            }
            Copying::Whole | Copying::Nothing => {}
        }
    }
    Ok(())
}

/// Gives each file at and below `root` that has another name an inode of its own. Removing it later would otherwise
/// put a new stamp on that other file, which would then pass for the user's work.
pub fn unshare(root: &Path) -> io::Result<()> {
    for (_, path, found) in
        files(root).filter(|(_, _, found)| found.is_file() && found.nlink() > 1 && found.len() <= MAX_BYTES)
    {
        let mut new = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        io::copy(&mut open(&path)?, &mut new)?;
        new.as_file().set_permissions(found.permissions())?;
        new.persist(path)?;
    }
    Ok(())
}

/// Undoes a `chmod` that would keep outgate from what lies at and below `root`.
pub fn open_up(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        give_owner(&path, &found);
        if found.is_dir() {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}

fn give_owner(path: &Path, found: &Metadata) {
    let needed = if found.is_dir() { 0o700 } else { 0o400 };
    if !found.is_symlink() && found.mode() & needed != needed {
        // Where this fails, so does the work that needs it, with a better message.
        let _ = fs::set_permissions(path, Permissions::from_mode(found.mode() | needed));
    }
}
