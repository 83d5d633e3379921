//! Committing the outbox's lines, a round at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::database::{DatabaseError, Result};
use super::replica::Replica;
use super::timing::{PACE, RETRY};
use crate::audit::outbox::{Duty, Round};

/// Lines that nobody waits for, such as `close` records, are committed within this time.
const LINGER: Duration = Duration::from_millis(100);

impl Replica {
    /// A round that fails is sent again before any other, so that each chain stays whole.
    pub(super) async fn keep_writing(self: Arc<Self>) {
        let mut standing = self.standing.subscribe();
        // The first lines are queued before the replica has joined, which is no failure.
        let _ = standing.wait_for(|standing| standing.seat.is_some()).await.map(drop);
        loop {
            let _ = timeout(LINGER, self.outbox.wanted()).await;
            let Some(round) = self.outbox.take().map(Arc::new) else { continue };
            let started = Instant::now();
            // A round that was queued under a name which the replica has given up is dropped.
            while round.replica == self.name()
                && let Err(error) = self.commit(&round).await
            {
                self.report(Duty::Writing, Some(&error));
                let _ = timeout(RETRY, standing.changed()).await;
            }
            self.report(Duty::Writing, None);
            if round.waiters > 1 {
                sleep_until(started + PACE).await;
            }
        }
    }

    async fn commit(&self, round: &Arc<Round>) -> Result<()> {
        let seat = self.seat()?;
        if seat.replica != round.replica {
            return Err(DatabaseError::Recovering);
        }
        self.check(&seat, self.database.append(&seat, &round.batches).await)?;
        self.accept(&seat, || {
            self.retained.lock().push(round.clone(), Instant::now());
            self.outbox.committed(round);
        })
    }
}
