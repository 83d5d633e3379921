//! How far apart rounds of the log must be sent so that none waits for another in the store. No I/O.
//!
//! The store commits one connection's statements in turn. Where its disk is the slow part, a round that is sent early
//! only makes a queue there. Where the way is the slow part, it saves a round trip.

use std::time::Duration;

#[derive(Default)]
pub(super) struct Spacing {
    /// This is the shortest time that a reading has taken, which is little more than the way there and back.
    round_trip: Option<Duration>,
    /// This is a moving average of the time that a commit takes, the way included.
    commit: Duration,
}

impl Spacing {
    pub fn note_reading(&mut self, time: Duration) {
        self.round_trip = Some(self.round_trip.map_or(time, |shortest| shortest.min(time)));
    }

    pub fn note_commit(&mut self, time: Duration) {
        self.commit = (self.commit * 7 + time) / 8;
    }

    /// `None` unless the way takes most of a commit's time, since each further statement is work for the store.
    pub fn between_rounds(&self) -> Option<Duration> {
        let round_trip = self.round_trip?;
        Some(self.commit.saturating_sub(round_trip)).filter(|in_the_store| *in_the_store < round_trip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_go_ahead_to_a_distant_store_and_not_to_a_slow_one() {
        let between_rounds = |round_trip, commit| {
            let mut spacing = Spacing::default();
            for factor in [3, 1, 2] {
                spacing.note_reading(Duration::from_millis(round_trip) * factor);
            }
            (0..200).for_each(|_| spacing.note_commit(Duration::from_millis(commit)));
            spacing.between_rounds().map(|time| (time.as_secs_f64() * 1e3).round())
        };
        assert_eq!(between_rounds(5, 7), Some(2.0));
        assert_eq!(between_rounds(1, 7), None);
    }
}
