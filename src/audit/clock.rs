//! The wall clock, kept from running backwards.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;

/// The latest time that this process has seen, to the microsecond.
///
/// If the wall clock is set back, this stands still until the clock catches up. So records keep their
/// order, and an exception or a run that has expired stays so.
pub fn now() -> Timestamp {
    static LATEST: AtomicI64 = AtomicI64::new(i64::MIN);
    let wall = Timestamp::now().as_microsecond();
    let latest = LATEST.fetch_max(wall, Ordering::Relaxed).max(wall);
    Timestamp::from_microsecond(latest).unwrap_or(Timestamp::MAX)
}
