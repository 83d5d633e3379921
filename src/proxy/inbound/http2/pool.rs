//! The connections to the origin that the streams of one client share.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::proxy::pipeline::IdleUpstream;

/// How long other streams wait for the first one, to learn whether its connection can serve them all.
const FIRST_TIME: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    idle: Mutex<Vec<IdleUpstream>>,
    /// Closed once a stream has reached the origin.
    first: Semaphore,
}

impl Pool {
    pub fn new(idle: Option<IdleUpstream>) -> Self {
        Self { idle: Mutex::new(Vec::from_iter(idle)), first: Semaphore::new(1) }
    }

    /// Hold it until the stream has its decision.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        tokio::time::timeout(FIRST_TIME, self.first.acquire()).await.ok()?.ok()
    }

    pub fn take(&self) -> Option<IdleUpstream> {
        let mut idle = self.idle.lock();
        idle.last().and_then(IdleUpstream::share).or_else(|| idle.pop())
    }

    /// For a stream that has reached the origin, with a handle if that speaks HTTP/2.
    pub fn reached(&self, shared: Option<IdleUpstream>) {
        shared.into_iter().for_each(|shared| *self.idle.lock() = vec![shared]);
        self.first.close();
    }

    /// It keeps no more than there are `streams`, since only those are counted against a limit.
    pub fn give_back(&self, upstream: IdleUpstream, streams: usize) {
        let mut idle = self.idle.lock();
        idle.truncate(streams.saturating_sub(1));
        idle.push(upstream);
    }
}
