//! The refusals that one account is getting over and over. Time is an argument.

use std::time::{Duration, Instant};

/// How many refusals in a row count as a client's ordinary work. A package manager asks for each of its
/// files, and tries each a few times.
const ORDINARY: u32 = 256;
/// A pause of this length ends a row.
const PAUSE: Duration = Duration::from_secs(5);
/// Each repeat waits this much longer than the one before, so that a client that does give up loses little.
const DELAY_STEP: Duration = Duration::from_micros(250);
const MAX_DELAY: Duration = Duration::from_millis(250);
/// A client that takes turns among more refusals than this is held by its rate limit alone.
const MAX_ROWS: usize = 32;
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Repeats {
    rows: Vec<Row>,
    warned: Option<Instant>,
}

/// A refusal that has come more often in a row than is ordinary.
#[derive(Debug, PartialEq, Eq)]
pub struct Repeat {
    /// The refusal has come this many times in a row, the present one included.
    pub count: u32,
    pub delay: Duration,
    /// This is set if the operator should be warned, which happens at most once in `WARN_EVERY`.
    pub is_news: bool,
}

struct Row {
    refusal: u64,
    count: u32,
    last: Instant,
}

impl Repeats {
    /// Counts a refusal, and says how to slow it if it repeats too often. `refusal` is a hash of all that its
    /// record would say.
    pub fn note(&mut self, refusal: u64, now: Instant) -> Option<Repeat> {
        let count = self.count(refusal, now);
        let excess = count.checked_sub(ORDINARY).filter(|&excess| excess > 0)?;
        let is_news = self.warned.is_none_or(|warned| now - warned >= WARN_EVERY);
        if is_news {
            self.warned = Some(now);
        }
        Some(Repeat { count, delay: MAX_DELAY.min(DELAY_STEP * excess), is_news })
    }

    fn count(&mut self, refusal: u64, now: Instant) -> u32 {
        if let Some(row) = self.rows.iter_mut().find(|row| row.refusal == refusal) {
            row.count = if now - row.last < PAUSE { row.count.saturating_add(1) } else { 1 };
            row.last = now;
            return row.count;
        }
        let new = Row { refusal, count: 1, last: now };
        if self.rows.len() < MAX_ROWS {
            self.rows.push(new);
        } else if let Some(oldest) = self.rows.iter_mut().min_by_key(|row| row.last) {
            *oldest = new;
        }
        1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_the_threshold(now: Instant) -> Repeats {
        let mut repeats = Repeats::default();
        assert!((0..ORDINARY).all(|_| repeats.note(1, now).is_none()));
        repeats
    }

    #[test]
    fn the_delay_grows_to_its_bound_and_a_pause_ends_it() {
        let now = Instant::now();
        let mut repeats = at_the_threshold(now);
        assert_eq!(repeats.note(1, now), Some(Repeat { count: 257, delay: DELAY_STEP, is_news: true }));
        assert_eq!(repeats.note(2, now), None);
        let last = (0..2000).filter_map(|_| repeats.note(1, now)).last();
        assert_eq!(last, Some(Repeat { count: 2257, delay: MAX_DELAY, is_news: false }));
        assert_eq!(repeats.note(1, now + PAUSE), None);
    }

    #[test]
    fn the_operator_hears_of_it_once_a_minute() {
        let start = Instant::now();
        let mut repeats = at_the_threshold(start);
        let mut is_news = |second| repeats.note(1, start + Duration::from_secs(second)).unwrap().is_news;
        assert_eq!(Vec::from_iter((0..150).filter(|&second| is_news(second))), [0, 60, 120]);
    }

    #[test]
    fn other_refusals_in_between_neither_end_a_row_nor_take_more_memory() {
        let start = Instant::now();
        let mut repeats = at_the_threshold(start);
        for other in 2..1000 {
            let now = start + Duration::from_millis(other);
            assert_eq!(repeats.note(other, now), None);
            assert!(repeats.note(1, now).is_some());
        }
        assert_eq!(repeats.rows.len(), MAX_ROWS);
    }
}
