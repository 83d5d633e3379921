//! Committing the outbox's lines in rounds, which are acknowledged in their order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::{Instant, sleep_until, timeout};

use super::database::{DatabaseError, Holes, Result, Seat};
use super::replica::Replica;
use super::timing::{PACE, RETRY};
use crate::audit::outbox::{Duty, Round};

/// Lines that nobody waits for, such as `close` records, are committed within this time.
const LINGER: Duration = Duration::from_millis(100);
const MOST_UNANSWERED: usize = 4;

/// The store's answer to a round.
struct Appended {
    seat: Seat,
    lines: u64,
}

impl Replica {
    pub(super) async fn keep_writing(self: Arc<Self>) {
        let mut standing = self.standing.subscribe();
        // The first lines are queued before the replica has joined, which is no failure.
        let _ = standing.wait_for(|standing| standing.seat.is_some()).await.map(drop);
        loop {
            let _ = timeout(LINGER, self.outbox.wanted()).await;
            let Some(first) = self.outbox.take() else { continue };
            for round in self.write_from(first).await {
                // A round that was queued under a name which the replica has given up is dropped.
                while round.replica == self.name()
                    && let Err(error) = self.commit(&round).await
                {
                    self.report(Duty::Writing, Some(&error));
                    let _ = timeout(RETRY, standing.changed()).await;
                }
                self.report(Duty::Writing, None);
            }
        }
    }

    /// Sends a round. While an answer is awaited it sends later ones too, so that a request waits for one round trip
    /// and not for two. It stops at the first round that is not stored whole, and gives those to be sent again,
    /// one at a time and with holes allowed.
    async fn write_from(&self, first: Round) -> VecDeque<Arc<Round>> {
        let mut last = Arc::new(first);
        let mut last_sent = Instant::now();
        let mut unanswered = VecDeque::from([last.clone()]);
        let mut answers = FuturesOrdered::from_iter([self.append(last.clone(), Holes::Refused)]);
        while let Some(oldest) = unanswered.front() {
            tokio::select! {
                biased;
                Some(answer) = answers.next() => {
                    if !self.take_answer(oldest, answer) {
                        return unanswered;
                    }
                    unanswered.pop_front();
                }
                Some(round) = self.next_ahead(&last, last_sent), if unanswered.len() < MOST_UNANSWERED => {
                    last = Arc::new(round);
                    last_sent = Instant::now();
                    unanswered.push_back(last.clone());
                    answers.push_back(self.append(last.clone(), Holes::Refused));
                }
            }
        }
        if last.waiters > 1 {
            sleep_until(last_sent + PACE).await;
        }
        unanswered
    }

    /// Only a request's decision is worth a further statement. Other lines go with it, or wait for the answer.
    async fn next_ahead(&self, last: &Round, last_sent: Instant) -> Option<Round> {
        let spacing = self.contact.lock().spacing.between_rounds()?;
        self.outbox.decided().await;
        let turn = last_sent + if last.decisions > 1 { spacing.max(PACE) } else { spacing };
        // A timer costs up to a millisecond, even if its time has passed.
        if turn > Instant::now() {
            sleep_until(turn).await;
        }
        self.outbox.take()
    }

    /// Says whether the round is stored whole, and has been acknowledged.
    fn take_answer(&self, round: &Round, answer: Result<Appended>) -> bool {
        match answer {
            Ok(Appended { seat, lines }) => lines == round.lines() && self.acknowledge(round, &seat).is_ok(),
            Err(error) => {
                self.report(Duty::Writing, Some(&error));
                false
            }
        }
    }

    async fn commit(&self, round: &Arc<Round>) -> Result<()> {
        let appended = self.append(round.clone(), Holes::Allowed).await?;
        self.acknowledge(round, &appended.seat)
    }

    async fn append(&self, round: Arc<Round>, holes: Holes) -> Result<Appended> {
        let seat = self.seat()?;
        if seat.replica != round.replica {
            return Err(DatabaseError::Recovering);
        }
        let sent = Instant::now();
        let lines = self.check(&seat, self.database.append(&seat, &round.batches, holes).await)?;
        self.contact.lock().spacing.note_commit(sent.elapsed());
        Ok(Appended { seat, lines })
    }

    fn acknowledge(&self, round: &Round, seat: &Seat) -> Result<()> {
        self.accept(seat, || {
            self.retained.lock().push(round, Instant::now());
            self.outbox.committed(round);
        })
    }
}
