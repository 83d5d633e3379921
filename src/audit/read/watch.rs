//! Learning from the kernel which files of a folder have changed, so that an idle folder costs nothing.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// These are the magic numbers of ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs, from statfs(2). On a
/// network or FUSE mount, inotify does not hear of what other machines write.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

pub struct FolderWatch(OwnedFd);

impl FolderWatch {
    /// Starts to watch. Returns `None` where a change could go unreported, so that the caller must look at
    /// every file.
    pub fn new(folder: &Path) -> Option<Self> {
        let is_local = LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder).ok()?.f_type as u32));
        let mut entries = folder.read_dir().ok()?.flatten();
        if !is_local || entries.any(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            return None;
        }
        let watch = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        let changes = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::MOVED_TO;
        let endings = WatchFlags::DELETE | WatchFlags::MOVE_SELF;
        inotify::add_watch(&watch, folder, changes | endings).ok()?;
        Some(Self(watch))
    }

    /// Gives the names that changed since the last call. Returns `None` if a file or the folder is gone, or
    /// if events were lost: then the caller starts over.
    pub fn changed(&self) -> Option<BTreeSet<OsString>> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        let mut names = BTreeSet::new();
        loop {
            match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::DELETE) => {
                    names.insert(OsStr::from_bytes(event.file_name()?.to_bytes()).to_owned());
                }
                Err(Errno::AGAIN) => return Some(names),
                _ => return None,
            }
        }
    }
}
