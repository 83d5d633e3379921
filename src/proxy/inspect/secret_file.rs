//! A secret in a file, which each request must get as it is at that moment.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::secret::{Secret, Unavailable};

/// On a network's file system another machine's change may not show in the stamp, so a read is trusted no longer.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct SecretFile {
    last: Mutex<Option<Reading>>,
    /// A read takes a turn on another thread, so the requests that are ready together share one.
    turn: tokio::sync::Mutex<()>,
}

struct Reading {
    secret: Secret,
    began: Instant,
    /// `None` if the file was so new that a later change could have the same stamp.
    stamp: Option<Stamp>,
}

/// The kernel changes it with every write to the file, and every replacement of it.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: (u32, u32, u64),
    changed: SystemTime,
}

impl SecretFile {
    /// The last secret, if the file is known not to have changed. It never waits for the disk.
    pub fn unchanged(&self, path: &Path) -> Option<Secret> {
        let stamp = Stamp::at_hand(path)?;
        let last = self.last.lock();
        let last =
            last.as_ref().filter(|last| last.stamp == Some(stamp) && last.began.elapsed() < TRUSTED_FOR)?;
        Some(last.secret.clone())
    }

    /// Gives the result of a read that began after this call.
    pub async fn read(&self, path: &Path) -> Result<Secret, Unavailable> {
        let came = Instant::now();
        tokio::task::yield_now().await;
        let _turn = self.turn.lock().await;
        if let Some(last) = self.last.lock().as_ref().filter(|last| last.began > came) {
            return Ok(last.secret.clone());
        }
        let began = Instant::now();
        let now = SystemTime::now();
        let stamp = Stamp::at_hand(path).filter(|stamp| stamp.is_settled_at(now));
        let path = path.to_owned();
        let reading = tokio::task::spawn_blocking(move || Secret::from_file(&path));
        let secret = reading.await.map_err(std::io::Error::other)??;
        *self.last.lock() = Some(Reading { secret: secret.clone(), began, stamp });
        Ok(secret)
    }
}

impl Stamp {
    /// `None` unless the kernel has it in memory.
    #[cfg(target_os = "linux")]
    fn at_hand(path: &Path) -> Option<Self> {
        use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};
        let file =
            openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::CACHED).ok()?;
        let how = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let found = statx(file, c"", how, StatxFlags::INO | StatxFlags::CTIME).ok()?;
        let changed = Duration::new(found.stx_ctime.tv_sec.try_into().ok()?, found.stx_ctime.tv_nsec);
        Some(Self {
            inode: (found.stx_dev_major, found.stx_dev_minor, found.stx_ino),
            changed: SystemTime::UNIX_EPOCH + changed,
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn at_hand(_: &Path) -> Option<Self> {
        None
    }

    /// Files are stamped by a clock that moves in steps: of up to 10 ms, or on some file systems of two seconds.
    fn is_settled_at(self, now: SystemTime) -> bool {
        let is_fine =
            self.changed.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() != 0);
        let step = if is_fine { Duration::from_millis(50) } else { Duration::from_secs(3) };
        self.changed + step < now
    }
}
