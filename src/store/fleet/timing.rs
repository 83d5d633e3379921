//! The times on which the replicas of a fleet rely.

use std::time::Duration;

/// How long a replica waits for the store's answer before it stops new requests.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// How often a replica sends a heartbeat, and asks for changes in case a notice was lost.
pub const POLL_EVERY: Duration = Duration::from_millis(500);
/// A replica passes no byte once its last heartbeat, or its last look at the changes, is this old.
pub const TERM: Duration = Duration::from_secs(4);
/// A replica is fenced after this much silence. Its term has lapsed long before.
pub const DEAD_AFTER: Duration = Duration::from_secs(8);
/// The store refuses a change that it could not make in this time, so that none takes effect after its command failed.
pub const CHANGE_TIME: Duration = Duration::from_secs(5);
/// How long a replica keeps committed lines and ended runs, in case a failover loses them.
pub const KEPT_FOR: Duration = Duration::from_mins(10);
/// The pause before a failed statement is sent again.
pub const RETRY: Duration = Duration::from_millis(100);
/// Work that comes in a flood is done this far apart, so that each statement carries much of it.
pub const PACE: Duration = Duration::from_millis(4);

/// The pause after a statement that carried so many changes. It grows with a flood, since a statement costs the store
/// far more than a change in it does.
pub fn pause_after(changes: u64) -> Duration {
    PACE * changes.min(6) as u32
}
