//! Whether a file is in the middle of being written, as far as inotify can tell.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(super) struct Writers {
    #[cfg(target_os = "linux")]
    inotify: Option<std::os::fd::OwnedFd>,
    watches: HashMap<PathBuf, i32>,
    last_seen: HashMap<i32, Writer>,
}

/// What was last seen of a file's writer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    Open,
    Closed,
}

impl Writers {
    /// Forgets the writers that have finished, so that they cannot vouch for a later change.
    pub fn forget_closed(&mut self) {
        let watched = |watch: &i32| self.watches.values().any(|each| each == watch);
        self.last_seen.retain(|watch, writer| *writer == Writer::Open && watched(watch));
    }

    /// Tells what was last seen of the file's writer, and watches the file from now on. Returns `None` if no
    /// write has been seen.
    #[cfg(target_os = "linux")]
    pub fn of(&mut self, path: &Path) -> Option<Writer> {
        use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let inotify = self.inotify.as_ref()?;
        // A watch belongs to an inode, so a file that was replaced gets a new one.
        let watch = inotify::add_watch(inotify, path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE).ok()?;
        self.watches.insert(path.to_owned(), watch);

        let mut buffer = [std::mem::MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            match event.events() {
                ReadFlags::MODIFY => drop(self.last_seen.insert(event.wd(), Writer::Open)),
                ReadFlags::CLOSE_WRITE => drop(self.last_seen.insert(event.wd(), Writer::Closed)),
                ReadFlags::QUEUE_OVERFLOW => self.last_seen.clear(),
                _ => {}
            }
        }
        self.last_seen.get(&watch).copied()
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(&mut self, _: &Path) -> Option<Writer> {
        None
    }
}
