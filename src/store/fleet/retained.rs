//! The rounds of the log that were committed last, kept in case a failover loses them. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::timing::KEPT_FOR;
use crate::audit::outbox::{Batch, Round};

const MAX_BYTES: usize = 32 << 20;
/// Rounds are written again in statements of about this size.
const BYTES_AT_ONCE: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Retained {
    rounds: VecDeque<Kept>,
    bytes: usize,
    /// No round up to this one can be written again.
    pub forgotten: u64,
}

/// A round in two allocations. Keeping one for each batch would scatter the heap, which slows every request.
struct Kept {
    since: Instant,
    number: u64,
    replica: Arc<str>,
    /// Each batch is without its lines, and comes with their length.
    batches: Vec<(Batch, usize)>,
    lines: Vec<u8>,
}

impl Retained {
    pub fn push(&mut self, round: &Round, now: Instant) {
        let kept = Kept::of(round, now);
        self.bytes += kept.size();
        self.rounds.push_back(kept);
        while let Some(oldest) =
            self.rounds.pop_front_if(|oldest| self.bytes > MAX_BYTES || now - oldest.since > KEPT_FOR)
        {
            self.bytes -= oldest.size();
            self.forgotten = oldest.number;
        }
    }

    /// Joins the rounds after `number` into few statements, each with one replica's name and at most one batch for
    /// a chain.
    pub fn after(&self, number: u64) -> Vec<(Arc<str>, Vec<Batch>)> {
        let mut rounds = self.rounds.iter().filter(|round| round.number > number).peekable();
        let mut statements = Vec::new();
        while let Some(replica) = rounds.peek().map(|round| round.replica.clone()) {
            let mut chains = BTreeMap::<_, Batch>::new();
            let mut bytes = 0;
            while let Some(round) = rounds.next_if(|round| round.replica == replica && bytes < BYTES_AT_ONCE)
            {
                for batch in round.batches() {
                    let entry = chains.entry((batch.run.clone(), batch.chain.clone()));
                    entry.and_modify(|earlier| earlier.extend(&batch)).or_insert(batch);
                }
                bytes += round.size();
            }
            statements.push((replica, chains.into_values().collect()));
        }
        statements
    }
}

impl Kept {
    fn of(round: &Round, since: Instant) -> Self {
        Self {
            since,
            number: round.number,
            replica: round.replica.clone(),
            batches: round
                .batches
                .iter()
                .map(|batch| (batch.with_lines(Vec::new()), batch.lines.len()))
                .collect(),
            lines: Vec::from_iter(round.batches.iter().map(|batch| &batch.lines[..])).concat(),
        }
    }

    fn batches(&self) -> impl Iterator<Item = Batch> {
        self.batches.iter().scan(&self.lines[..], |rest, (batch, length)| {
            Some(batch.with_lines(rest.split_off(..*length)?.to_vec()))
        })
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.batches[..]) + self.lines.len()
    }
}
