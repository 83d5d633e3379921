//! The folder on disk that holds what the command writes to `/tmp`, `/var/tmp` and its home.
//!
//! Without privileges there is no way to give a folder on disk a size, so outgate measures it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::StatVfsMountFlags;

use super::paths::{entries, remove_tree, walk};
use crate::config::ledger::name_for;
use crate::sandbox::exec::{own_program, sys};

const DEFAULT_PARENT: &str = "/var/tmp";
/// How often the disk's free space is read, which costs nothing.
const GLANCE: Duration = Duration::from_millis(100);
/// The folder is measured when the free space has fallen far enough. Others may free space meanwhile, so it
/// is also measured this often, as long as that takes a small part of the time.
const RECOUNT: Duration = Duration::from_secs(5);
const BLOCK: u64 = 512;
/// Removing a package manager's cache can take a quarter as long as the install, so the user waits only for this many.
const FEW_FILES: usize = 100;

/// A run's scratch folder, which is removed on drop.
pub struct Scratch {
    path: PathBuf,
    /// Locked, to show later runs that the folder is in use.
    lock: File,
    /// It ends when the folder is too full, or when the sender is dropped.
    monitor: JoinHandle<()>,
    _stop: mpsc::Sender<()>,
}

impl Scratch {
    /// The folder for all of this user's runs.
    pub fn shared_folder(parent: Option<&Path>) -> PathBuf {
        parent.unwrap_or(Path::new(DEFAULT_PARENT)).join(shared_name())
    }

    pub fn new(parent: Option<&Path>, limit: u64) -> io::Result<Self> {
        let shared = std::path::absolute(Self::shared_folder(parent))?;
        let shared_lock = open_shared(&shared)?;
        // Under this lock no folder is seen between being made and being locked.
        shared_lock.lock()?;
        let abandoned: Vec<_> =
            entries(&shared).filter_map(|path| Some((try_lock(&path).ok()?, path))).collect();
        let path = tempfile::Builder::new().prefix("run-").tempdir_in(&shared)?.keep();
        let lock = try_lock(&path)?;
        drop(shared_lock);

        let (stop, stopped) = mpsc::channel();
        let folder = path.clone();
        let monitor = thread::Builder::new().name("scratch".into()).spawn(move || {
            // What killed runs left may be large, and must not hold up the measuring.
            if !abandoned.is_empty() {
                let _ =
                    thread::Builder::new().spawn(move || abandoned.iter().for_each(|(_, path)| remove(path)));
            }
            wait_until_over(limit, &folder, &stopped);
        })?;
        Ok(Self { path, lock, monitor, _stop: stop })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name, in the scratch space, of the private folder that the command finds at `path`.
    pub fn name_of(path: &Path) -> String {
        format!("{:.16}", name_for(path))
    }

    pub fn is_over_limit(&self) -> bool {
        self.monitor.is_finished()
    }

    /// Nobody waits for the process. If it fails or is killed, the lock ends, and the next run removes the rest.
    fn start_remover(&self) -> io::Result<()> {
        let mut remover = own_program::with_descriptor("--remove-scratch", self.lock.as_fd())?;
        remover.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        remover.spawn().map(drop)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let is_large = walk(&self.path).nth(FEW_FILES).is_some();
        if !is_large || self.start_remover().is_err() {
            remove(&self.path);
        }
    }
}

/// The `main` of the process that removes a large scratch folder. `lock` is an inherited descriptor of the folder.
pub fn run_remover(lock: RawFd) -> io::Result<()> {
    let lock = sys::keep_only(lock)?;
    let folder = fs::read_link(format!("/proc/self/fd/{}", lock.as_raw_fd()))?;
    if !folder.parent().is_some_and(|shared| shared.ends_with(shared_name())) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    remove_tree(&folder)
}

fn shared_name() -> String {
    format!("outgate-scratch-{}", rustix::process::geteuid().as_raw())
}

fn open_shared(shared: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(shared)?;
    let found = shared.symlink_metadata()?;
    let folder = File::open(shared)?;
    let problem = if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        "it belongs to someone else"
    } else if rustix::fs::fstatvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        "no program may run from its file system"
    } else {
        return Ok(folder);
    };
    Err(io::Error::other(problem))
}

fn try_lock(folder: &Path) -> io::Result<File> {
    let lock = File::open(folder)?;
    lock.try_lock()?;
    Ok(lock)
}

fn wait_until_over(limit: u64, folder: &Path, stopped: &mpsc::Receiver<()>) {
    let free = || rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bfree.saturating_mul(disk.f_frsize));
    let mut used = 0;
    let mut free_then = free();
    let mut due = Instant::now() + RECOUNT;
    let mut pause = GLANCE;
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        let started = Instant::now();
        let free_now = free();
        if free_then.saturating_sub(free_now) <= limit - used && started < due {
            pause = GLANCE;
            continue;
        }
        used = walk(folder).flatten().map(|(_, found)| size(&found)).sum();
        if used > limit {
            return;
        }
        pause = GLANCE.max(started.elapsed());
        free_then = free_now;
        due = Instant::now() + RECOUNT.max(started.elapsed() * 20);
    }
}

/// A file with several names counts once.
fn size(found: &fs::Metadata) -> u64 {
    found.blocks() * BLOCK / if found.is_dir() { 1 } else { found.nlink().max(1) }
}

fn remove(path: &Path) {
    if let Err(error) = remove_tree(path) {
        tracing::warn!("the scratch folder {path:?} cannot be removed: {error}");
    }
}
