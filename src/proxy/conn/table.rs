//! Every open connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use slab::Slab;

use super::{ConnectionHandle, CutSwitch};

/// With this many, accepting seldom waits for the sweep.
const SHARDS: usize = 32;

#[derive(Default)]
pub struct ConnectionTable {
    shards: [Mutex<Slab<Arc<ConnectionHandle>>>; SHARDS],
    count: AtomicUsize,
}

impl ConnectionTable {
    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    /// Gives the key for [`remove`](Self::remove).
    pub fn insert(&self, connection: &Arc<ConnectionHandle>) -> usize {
        self.count.fetch_add(1, Ordering::Relaxed);
        self.shard(connection).lock().insert(connection.clone())
    }

    pub fn remove(&self, connection: &ConnectionHandle, key: usize) {
        self.shard(connection).lock().try_remove(key);
        self.count.fetch_sub(1, Ordering::Relaxed);
    }

    /// A stream counts as a connection, since it may need one of its own to the origin.
    pub fn add_stream(&self, connection: &ConnectionHandle) -> Arc<CutSwitch> {
        self.count.fetch_add(1, Ordering::Relaxed);
        let switch = Arc::<CutSwitch>::default();
        connection.state.lock().streams.push(switch.clone());
        switch
    }

    pub fn remove_stream(&self, connection: &ConnectionHandle, switch: &Arc<CutSwitch>) {
        let mut state = connection.state.lock();
        state.streams.retain(|other| !Arc::ptr_eq(other, switch));
        state.unchanged_since = None;
        self.count.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn for_each(&self, mut visit: impl FnMut(&ConnectionHandle)) {
        for shard in &self.shards {
            shard.lock().iter().for_each(|(_, connection)| visit(connection));
        }
    }

    /// The port is halved because Linux hands out even ones first.
    fn shard(&self, connection: &ConnectionHandle) -> &Mutex<Slab<Arc<ConnectionHandle>>> {
        &self.shards[usize::from(connection.peer.port() / 2) % SHARDS]
    }
}
