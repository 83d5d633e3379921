//! How long a replica may go on without hearing from its store.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

/// Each transfer asks the clock itself. A timer would come too late for a process that was stopped and is continued.
pub struct Term {
    origin: Instant,
    /// The term ends this many nanoseconds after `origin`.
    end: AtomicU64,
}

impl Term {
    pub(super) fn lapsed() -> Self {
        Self { origin: Instant::now(), end: AtomicU64::new(0) }
    }

    pub fn extend_to(&self, end: Instant) {
        self.end.fetch_max(self.nanoseconds(end), Ordering::Release);
    }

    pub fn has_lapsed(&self) -> bool {
        self.nanoseconds(Instant::now()) >= self.end.load(Ordering::Acquire)
    }

    fn nanoseconds(&self, instant: Instant) -> u64 {
        (instant - self.origin).as_nanos() as u64
    }
}
