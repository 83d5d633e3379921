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
    rounds: VecDeque<(Instant, Arc<Round>)>,
    bytes: usize,
    /// No round up to this one can be written again.
    pub forgotten: u64,
}

impl Retained {
    pub fn push(&mut self, round: Arc<Round>, now: Instant) {
        self.bytes += size_of_round(&round);
        self.rounds.push_back((now, round));
        while let Some((_, oldest)) =
            self.rounds.pop_front_if(|(at, _)| self.bytes > MAX_BYTES || now - *at > KEPT_FOR)
        {
            self.bytes -= size_of_round(&oldest);
            self.forgotten = oldest.number;
        }
    }

    pub fn after(&self, number: u64) -> Vec<Arc<Round>> {
        self.rounds.iter().map(|(_, round)| round).filter(|round| round.number > number).cloned().collect()
    }
}

/// Joins rounds into few statements, each with one replica's name and at most one batch for a chain.
pub(super) fn join(mut rounds: &[Arc<Round>]) -> impl Iterator<Item = (Arc<str>, Vec<Batch>)> {
    std::iter::from_fn(move || {
        let replica = rounds.first()?.replica.clone();
        let mut chains = BTreeMap::<_, Batch>::new();
        let mut bytes = 0;
        while let [round, later @ ..] = rounds
            && round.replica == replica
            && bytes < BYTES_AT_ONCE
        {
            for batch in &round.batches {
                let entry = chains.entry((&batch.run, &batch.chain));
                entry.and_modify(|earlier| earlier.extend(batch)).or_insert_with(|| batch.clone());
            }
            bytes += size_of_round(round);
            rounds = later;
        }
        Some((replica, chains.into_values().collect()))
    })
}

fn size_of_round(round: &Round) -> usize {
    let lines: usize = round.batches.iter().map(|batch| batch.lines.capacity()).sum();
    lines + round.batches.capacity() * size_of::<Batch>()
}
