//! The lines of every chain on their way to a fleet's store. No I/O: the store's writer takes them a round at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::LogUnavailable;
use super::health::Health;
use super::record::{RunKind, Totals, Why};
use super::term::Term;
use crate::wire::RunId;

pub struct Outbox {
    /// While this has lapsed, no byte passes.
    pub term: Term,
    queue: Mutex<Queue>,
    wanted: Notify,
    decided: Notify,
    changed: Notify,
    health: Arc<Health>,
}

/// The lines of one chain in one round.
#[derive(Clone)]
pub struct Batch {
    pub run: RunId,
    pub chain: Arc<str>,
    pub first_seq: u64,
    pub last_seq: u64,
    pub lines: Vec<u8>,
    /// These are the totals of the whole chain so far, and not of this batch alone.
    pub totals: Totals,
    pub ended: Option<Why>,
    /// This is set if these lines begin the chain, or move its run to another environment.
    pub about: Option<About>,
}

/// The facts by which the store lists a run.
#[derive(Clone)]
pub struct About {
    pub kind: RunKind,
    pub env: String,
    pub labels: BTreeMap<String, String>,
}

pub struct Round {
    pub number: u64,
    pub replica: Arc<str>,
    pub batches: Vec<Batch>,
    /// How many tasks were waiting for it.
    pub waiters: usize,
    /// How many of its lines are decisions on requests.
    pub decisions: usize,
}

/// What a replica does with the store. While either fails, no request goes out.
#[derive(Clone, Copy)]
pub enum Duty {
    Writing,
    Following,
}

/// Where a chain's batch stands: the round, and the place in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot(u64, usize);

struct Queue {
    /// This process's name in the store. It takes a new one if the others have given it up for dead.
    replica: Arc<str>,
    /// This is the number of the round that is being filled.
    round: u64,
    batches: Vec<Batch>,
    waiters: usize,
    decisions: usize,
    committed: u64,
    /// No round up to this one will ever be written.
    abandoned: u64,
    failing: [bool; 2],
}

impl Outbox {
    pub(super) fn new(health: Arc<Health>) -> Self {
        let queue = Queue {
            replica: new_name(),
            round: 1,
            batches: Vec::new(),
            waiters: 0,
            decisions: 0,
            committed: 0,
            abandoned: 0,
            failing: [false; 2],
        };
        Self {
            term: Term::lapsed(),
            queue: Mutex::new(queue),
            wanted: Notify::new(),
            decided: Notify::new(),
            changed: Notify::new(),
            health,
        }
    }

    pub fn replica(&self) -> Arc<str> {
        self.queue.lock().replica.clone()
    }

    /// Returns once a task waits for its line.
    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    /// Returns once the round that is being filled has a decision.
    pub async fn decided(&self) {
        while self.queue.lock().decisions == 0 {
            self.decided.notified().await;
        }
    }

    pub fn take(&self) -> Option<Round> {
        let queue = &mut *self.queue.lock();
        let batches = Some(std::mem::take(&mut queue.batches)).filter(|batches| !batches.is_empty())?;
        queue.round += 1;
        let waiters = std::mem::take(&mut queue.waiters);
        let decisions = std::mem::take(&mut queue.decisions);
        Some(Round { number: queue.round - 1, replica: queue.replica.clone(), batches, waiters, decisions })
    }

    pub fn committed(&self, round: &Round) {
        self.queue.lock().committed = round.number;
        self.changed.notify_waiters();
    }

    /// The number of the last round that the store has taken.
    pub fn last_committed(&self) -> u64 {
        self.queue.lock().committed
    }

    /// Notes whether a duty is failing, and says whether that changes the outbox's health.
    pub fn report(&self, duty: Duty, is_failing: bool) -> bool {
        let mut queue = self.queue.lock();
        let before = queue.is_failing();
        queue.failing[duty as usize] = is_failing;
        self.health.update(before, queue.is_failing());
        // Those who wait for a round must hear of this even if the other duty has failed before.
        if is_failing {
            self.changed.notify_waiters();
        }
        before != queue.is_failing()
    }

    /// Takes a new name, after the other replicas have closed this one's chains. What is queued is lost, as
    /// in a crash, and each run's next record begins a new chain.
    pub fn start_afresh(&self) {
        let queue = &mut *self.queue.lock();
        queue.replica = new_name();
        queue.abandoned = queue.round;
        queue.round += 1;
        queue.batches = Vec::new();
        queue.decisions = 0;
        self.changed.notify_waiters();
    }

    /// Has `add` put a line in the chain's batch, and gives the round to wait for.
    pub(super) fn queue(
        &self,
        replica: &str,
        slot: &mut Slot,
        is_decision: bool,
        new: impl FnOnce() -> Batch,
        add: impl FnOnce(&mut Batch),
    ) -> u64 {
        let queue = &mut *self.queue.lock();
        if *queue.replica != *replica {
            return queue.abandoned;
        }
        if slot.0 != queue.round {
            *slot = Slot(queue.round, queue.batches.len());
            queue.batches.push(new());
        }
        add(&mut queue.batches[slot.1]);
        if is_decision {
            queue.decisions += 1;
            if queue.decisions == 1 {
                self.decided.notify_one();
            }
        }
        queue.round
    }

    /// The last round that has a line and can still be written, or else zero.
    pub(super) fn last_round(&self) -> u64 {
        let queue = self.queue.lock();
        let last = queue.round - u64::from(queue.batches.is_empty());
        if last > queue.abandoned { last } else { 0 }
    }

    pub(super) async fn write_through(&self, round: u64) -> Result<(), LogUnavailable> {
        loop {
            let changed = self.changed.notified();
            {
                let queue = &mut *self.queue.lock();
                if (1..=queue.abandoned).contains(&round)
                    || (round > queue.committed && queue.failing[Duty::Writing as usize])
                {
                    return Err(LogUnavailable);
                }
                if round <= queue.committed {
                    return Ok(());
                }
                if round == queue.round {
                    queue.waiters += 1;
                    self.wanted.notify_one();
                }
            }
            changed.await;
        }
    }
}

impl Round {
    pub fn lines(&self) -> u64 {
        self.batches.iter().map(|batch| batch.last_seq + 1 - batch.first_seq).sum()
    }
}

impl Batch {
    pub fn with_lines(&self, lines: Vec<u8>) -> Self {
        Self { run: self.run.clone(), chain: self.chain.clone(), about: self.about.clone(), lines, ..*self }
    }

    /// Adds the lines that follow these in their chain.
    pub fn extend(&mut self, later: &Self) {
        self.lines.extend_from_slice(&later.lines);
        self.last_seq = later.last_seq;
        self.totals = later.totals;
        self.ended = later.ended;
        self.about = later.about.clone().or(self.about.take());
    }
}

impl Queue {
    fn is_failing(&self) -> bool {
        self.failing.contains(&true)
    }
}

fn new_name() -> Arc<str> {
    hex::encode(super::random::<6>()).into()
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_wait_for_a_round_ends_when_writing_fails_whichever_duty_failed_first() {
        for is_following_failing in [false, true] {
            let outbox = Outbox::new(Arc::default());
            let mut waiting = pin!(outbox.write_through(1));
            outbox.report(Duty::Following, is_following_failing);
            assert!(waiting.as_mut().now_or_never().is_none());

            outbox.report(Duty::Writing, true);
            assert!(matches!(waiting.now_or_never(), Some(Err(LogUnavailable))));
        }
    }
}
