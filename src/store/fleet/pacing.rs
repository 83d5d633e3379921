//! Spreading a flood of starts over time. No I/O.
//!
//! Each start costs every replica and the store some work, and a request's decision waits behind that work.

use std::time::Duration;

use tokio::time::Instant;

/// A fleet starts about 700 runs a second at most.
const START_EVERY: Duration = Duration::from_micros(1400);
/// A start is counted about this long after it went.
const SLACK: Duration = Duration::from_millis(10);
/// A replica that reads many starts at once, as when it joins, does not hold its own back for longer than this.
const LONGEST_DEBT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Pacing {
    /// The starts of the whole fleet would have ended by then, had they come at exactly the rate.
    fleet_paid_until: Option<Instant>,
    last_own: Option<Instant>,
}

impl Pacing {
    /// Counts a start of any replica's, this one included.
    pub fn note_start(&mut self, now: Instant) {
        let paid_until = self.fleet_paid_until.map_or(now, |until| until.max(now)) + START_EVERY;
        self.fleet_paid_until = Some(paid_until.min(now + LONGEST_DEBT));
    }

    /// Gives the time at which this replica's next start may go. Its own starts reach `note_start` only once they
    /// are stored, so they are kept apart here too.
    pub fn next_turn(&mut self, now: Instant) -> Instant {
        // A timer wakes up to a millisecond late, and the next start may make up for that.
        let own = self.last_own.map_or(now, |last| (last + START_EVERY).max(now - START_EVERY));
        *self.last_own.insert(own.max(self.fleet_paid_until.map_or(own, |until| until - SLACK)))
    }
}
