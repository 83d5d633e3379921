//! Telling the store that this replica lives, and how far it has come.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, sleep, timeout};

use super::database::{Progress, Result};
use super::replica::Replica;
use super::timing::{PACE, PATIENCE, POLL_EVERY};

impl Replica {
    pub(super) async fn keep_beating(self: Arc<Self>) {
        loop {
            let _ = timeout(POLL_EVERY, self.beat_wanted.notified()).await;
            let sent = Instant::now();
            let outcome = self.beat().await;
            self.note_contact(|contact| {
                let is_steady = outcome.is_ok() && contact.beat.is_some_and(|last| last.elapsed() < PATIENCE);
                contact.steady_since = contact.steady_since.or(Some(sent)).filter(|_| is_steady);
                if outcome.is_ok() {
                    contact.beat = contact.beat.max(Some(sent));
                }
            });
            sleep(PACE).await;
        }
    }

    /// A replica that is recovering beats too, so that it is not fenced meanwhile.
    async fn beat(&self) -> Result<()> {
        let Ok(seat) = self.seat() else { return self.database.beat(&self.name(), None).await };
        let progress = Progress {
            followed: self.followed(),
            applied: self.applied.load(Ordering::Relaxed),
            written: self.outbox.last_committed(),
            written_before: self.mirror.lock().known.written,
        };
        self.check(&seat, self.database.beat(&seat.replica, Some((&seat, progress))).await)?;
        self.accept(&seat, || self.mirror.lock().known.written = progress.written)
    }
}
