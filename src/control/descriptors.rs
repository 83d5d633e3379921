//! Sharing out the limit on open files, which can be changed from outside at any time.
//!
//! A connection takes two descriptors, and a run's log takes one.

use rustix::process::{Resource, getrlimit};

/// Kept for pipes, look-ups, reloads and the control socket, but never over a quarter of the limit.
const RESERVED: usize = 256;

pub fn most_connections(runs: usize) -> usize {
    available().saturating_sub(runs) / 2
}

/// As many as can each have their log and one connection.
pub(super) fn most_runs() -> usize {
    available() / 3
}

fn available() -> usize {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    limit.map_or(usize::MAX, |limit: usize| limit - RESERVED.min(limit / 4))
}
