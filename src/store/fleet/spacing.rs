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

    pub fn between_rounds(&self) -> Duration {
        self.commit.saturating_sub(self.round_trip.unwrap_or_default())
    }
}
