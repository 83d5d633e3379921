//! Storing the changes that commands make, many in one statement.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::database::{DatabaseError, Deadline, Outcome, Seat};
use super::replica::{PendingChange, Replica, now};
use super::timing::{CHANGE_TIME, PACE, PATIENCE, pause_after};
use crate::store::{Change, StoreError, Version};

const CHANGES_AT_ONCE: usize = 200;

type Saved = Result<Version, StoreError>;

impl Replica {
    pub(super) async fn save_change(&self, change: Change) -> Saved {
        use DatabaseError::{Fenced, Late, Recovering, Rewound};

        match &change {
            Change::Start(_) => self.await_turn_to_start().await,
            // Every replica ends a run that expires, and one of them is enough.
            Change::End(run, _) => {
                if let Some(version) = self.mirror.lock().end_of(run) {
                    return Ok(version);
                }
            }
            Change::Update(..) | Change::Suspend(..) | Change::Resume(..) => {}
        }
        let deadline = Instant::now() + CHANGE_TIME;
        let mut standing = self.standing.subscribe();
        loop {
            let settled = standing.wait_for(|standing| standing.seat.is_some() && standing.is_settled);
            if timeout(PATIENCE, settled).await.is_err() {
                let cause = self.turns.borrow().error.clone().unwrap_or(Recovering);
                return Err(StoreError::from(cause).made_certain());
            }
            let (reply, saved) = oneshot::channel();
            // The receiver is a field of this replica, so it is still there.
            let _ = self.changes.sender.send(PendingChange { change: change.clone(), deadline, reply });
            match saved.await.unwrap_or_else(|_| Err(DatabaseError::silent().into())) {
                // The deadline that was missed may have been that of an older change in the same statement.
                Err(StoreError::Database(Fenced | Late | Recovering | Rewound))
                    if Instant::now() < deadline =>
                {
                    sleep(PACE).await
                }
                Err(error) if error.is_in_doubt() => {
                    // The statement may still be on its way, and must not overtake what the caller does next.
                    sleep_until(deadline).await;
                    return Err(error);
                }
                saved => return saved,
            }
        }
    }

    pub(super) async fn keep_sending_changes(self: Arc<Self>) {
        let mut queue = self.changes.receiver.lock().await;
        let mut pending = Vec::new();
        while queue.recv_many(&mut pending, CHANGES_AT_ONCE).await > 0 {
            let outcomes = match self.send_changes(&pending).await {
                Ok(outcomes) => outcomes,
                Err(error) => pending.iter().map(|_| Err(error.clone().into())).collect(),
            };
            let pause = pause_after(pending.len() as u64 - 1);
            for (PendingChange { reply, .. }, outcome) in pending.drain(..).zip(outcomes) {
                // A caller that has left has no use for it.
                let _ = reply.send(outcome);
            }
            sleep(pause).await;
        }
    }

    async fn await_turn_to_start(&self) {
        let _first_in_line = self.starting.lock().await;
        let turn = self.mirror.lock().pacing.next_turn(Instant::now());
        if turn > Instant::now() {
            sleep_until(turn).await;
        }
    }

    async fn send_changes(&self, pending: &[PendingChange]) -> Result<Vec<Saved>, DatabaseError> {
        let seat = self.settled_seat()?;
        let deadline = self.deadline_of(pending).ok_or(DatabaseError::Late)?;
        let changes: Vec<_> = pending.iter().map(|pending| pending.change.clone()).collect();
        let (known, expected): (_, Vec<_>) = {
            let mirror = self.mirror.lock();
            (mirror.known.revision, changes.iter().map(|change| mirror.version_before(change)).collect())
        };
        let outcomes = self.check(&seat, self.database.change(&seat, known, deadline, &changes).await)?;
        let each = changes.into_iter().zip(outcomes).zip(expected);
        let saved = self.accept(&seat, || {
            each.map(|((change, outcome), expected)| self.take_outcome(change, outcome, expected)).collect()
        })?;
        self.recover_if_lost(&seat);
        Ok(saved)
    }

    /// The earliest deadline, unless it has passed. By the store's clock it comes no later than by this replica's.
    fn deadline_of(&self, pending: &[PendingChange]) -> Option<Deadline> {
        let earliest = pending.iter().map(|pending| pending.deadline).min()?;
        let (time, read_at) = self.contact.lock().clock?;
        let left = earliest.checked_duration_since(Instant::now())?;
        Some(Deadline { at: time + (earliest - read_at), left })
    }

    fn take_outcome(&self, change: Change, outcome: Outcome, expected: Option<Version>) -> Saved {
        let mut mirror = self.mirror.lock();
        match (outcome, &change) {
            (Outcome::Found(found), _) if found < expected => {
                mirror.known.has_seen_loss = true;
                Err(DatabaseError::Rewound.into())
            }
            (Outcome::Applied(version), _) | (Outcome::Found(Some(version)), Change::End(..)) => {
                mirror.take_change(change, version, now());
                Ok(version)
            }
            (Outcome::Found(None), Change::End(..)) => Ok(0),
            (Outcome::Found(_), _) => Err(StoreError::Conflict),
        }
    }

    fn recover_if_lost(&self, seat: &Seat) {
        let has_seen_loss = self.mirror.lock().known.has_seen_loss;
        if has_seen_loss {
            self.unseat(seat);
        }
    }
}
