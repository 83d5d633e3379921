//! Sharing out the limit on open files, which can be changed from outside at any time.
//!
//! A connection takes two descriptors, and a run's file in the log folder takes one.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::proxy::Proxy;

/// This many descriptors are kept for pipes, look-ups, reloads and the control socket, but never over a
/// quarter of the limit.
const RESERVED: usize = 256;

/// Raises the soft limit to the hard one. The usual soft limit of 1,024 is there for `select`, which nothing
/// here uses.
pub fn raise_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this fails, fewer connections fit.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

pub fn most_connections(proxy: &Proxy) -> usize {
    available().saturating_sub(proxy.runs.count() * per_run(proxy)) / 2
}

/// Whether, with one more run, each could still have its log and one connection.
pub(super) fn has_room_for_a_run(proxy: &Proxy) -> bool {
    per_run(proxy) == 0 || proxy.runs.count() < available() / 3
}

fn per_run(proxy: &Proxy) -> usize {
    (proxy.snapshot().config.log.dir.is_some() && !proxy.runs.store.is_shared()).into()
}

fn available() -> usize {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    limit.map_or(usize::MAX, |limit: usize| limit - RESERVED.min(limit / 4))
}
