//! The file that a live run writes to, and what happens when another program moves or cuts it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Action;
use super::folder::{FolderError, RunFile, identity};
use super::head::Head;
use super::health::Health;
use super::keys::SigningKey;

pub(super) struct LogFile {
    place: RunFile,
    open: Mutex<Open>,
    key: Option<Arc<SigningKey>>,
    health: Arc<Health>,
    /// This is set if records are gone, or are in a file that has been unlinked. It stops traffic.
    incomplete: AtomicBool,
}

struct Open {
    file: File,
    identity: (u64, u64),
    /// How long the file is, if nobody else has written to it.
    len: u64,
    head: Head,
    head_is_saved: bool,
    altered: bool,
    unnamed: bool,
    unrecorded: Vec<Action<'static>>,
}

impl LogFile {
    pub fn new(
        file: File,
        place: RunFile,
        head: Head,
        key: Option<Arc<SigningKey>>,
        health: Arc<Health>,
    ) -> Result<Arc<Self>, FolderError> {
        let metadata = file.metadata().map_err(|error| place.error(error))?;
        let open = Mutex::new(Open {
            file,
            identity: identity(&metadata),
            len: metadata.len(),
            head,
            head_is_saved: false,
            altered: false,
            unnamed: false,
            unrecorded: Vec::new(),
        });
        Ok(Arc::new(Self { place, open, key, health, incomplete: AtomicBool::new(false) }))
    }

    pub fn is_incomplete(&self) -> bool {
        self.incomplete.load(Ordering::Relaxed)
    }

    /// Writes without waiting. It gives `WouldBlock` under `log.sync`, and while the file is being checked or
    /// restored.
    pub fn write_now(&self, bytes: &[u8]) -> io::Result<usize> {
        let open = if self.place.syncs() { None } else { self.open.try_lock() };
        self.write_to(&mut *open.ok_or(io::ErrorKind::WouldBlock)?, bytes)
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.write_to(&mut self.open.lock(), bytes)
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.place.syncs() { self.open.lock().file.sync_data() } else { Ok(()) }
    }

    /// Ends segment `number`. If that fails, the old file grows on: no record is lost over it.
    pub fn roll(&self, number: u64) {
        let open = &mut *self.open.lock();
        self.repair(open);
        if open.unnamed {
            return;
        }
        match self.place.roll(number) {
            Ok((file, number)) => {
                open.replace(file, 0);
                open.head.segment = number + 1;
                open.head_is_saved = false;
            }
            Err(error) => tracing::warn!("cannot start a new segment of the log: {error}"),
        }
    }

    /// Restores the file if it has lost its name, and gives what happened since the last check.
    pub fn check(&self) -> Vec<Action<'static>> {
        let open = &mut *self.open.lock();
        self.repair(open);
        std::mem::take(&mut open.unrecorded)
    }

    /// Settles the run's head once `run_end` is written. `end` is that line's hash, if the run can have
    /// another chain.
    pub fn finish(&self, end: Option<String>) {
        let open = &mut *self.open.lock();
        open.head.end = end;
        match open.head.end {
            Some(_) => self.save_head(open),
            None => self.place.forget_head(),
        }
        // No more traffic can be recorded in this file, so it need not hold up that of other runs.
        open.altered = false;
        self.update_health(open);
    }

    fn write_to(&self, open: &mut Open, bytes: &[u8]) -> io::Result<usize> {
        let written = open.file.write(bytes)?;
        open.len += written as u64;
        // The head is saved after the lines, so that no crash leaves a head that names a chain which the file
        // lacks.
        if !open.head_is_saved && written == bytes.len() {
            self.save_head(open);
        }
        Ok(written)
    }

    fn save_head(&self, open: &mut Open) {
        open.head_is_saved = true;
        let path = self.place.head_path();
        if let Err(error) = open.head.save(&path, self.key.as_deref(), self.place.syncs()) {
            // An outdated head would make the next start report an edit.
            self.place.forget_head();
            let path = path.display();
            tracing::warn!("cannot write {path}, so the next start cannot check the log: {error}");
        }
    }

    fn repair(&self, open: &mut Open) {
        let path = self.place.path();
        let named = fs::symlink_metadata(&path).ok().filter(|found| identity(found) == open.identity);
        let is_named = named.is_some();
        let found = named.or_else(|| open.file.metadata().ok()).map_or(open.len, |found| found.len());
        let path = path.display();
        if found != open.len {
            tracing::error!(
                "{path} was truncated or changed by another program, so traffic stops until its run ends or \
                 outgate restarts; keep logrotate away from the log folder, and set `log.retain`"
            );
            open.unrecorded.push(Action::LogAltered { written: open.len, found });
            open.len = found;
            open.altered = true;
        }
        open.unnamed = match if is_named { Ok(()) } else { self.restore(open) } {
            Ok(()) => false,
            Err(_) if open.unnamed => true,
            Err(error) => {
                tracing::error!("{path} was removed, so traffic stops until it can be restored: {error}");
                true
            }
        };
        self.update_health(open);
    }

    fn restore(&self, open: &mut Open) -> io::Result<()> {
        let (file, bytes) = self.place.restore(&open.file)?;
        open.replace(file, bytes);
        open.unrecorded.push(Action::LogRestored { bytes });
        open.head_is_saved = false;
        tracing::warn!(
            "{} was removed or replaced by another program, and has been restored; archive only closed \
             segments, or set `log.retain`",
            self.place.path().display()
        );
        Ok(())
    }

    fn update_health(&self, open: &Open) {
        let incomplete = open.altered || open.unnamed;
        self.health.update(self.incomplete.swap(incomplete, Ordering::Relaxed), incomplete);
    }
}

impl Open {
    fn replace(&mut self, file: File, len: u64) {
        // If this fails, the next check takes the file for a stranger's and restores it.
        self.identity = file.metadata().map_or(self.identity, |metadata| identity(&metadata));
        self.file = file;
        self.len = len;
    }
}
