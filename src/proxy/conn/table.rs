//! Every open connection.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use slab::Slab;

use super::{ConnectionHandle, CutSwitch, Party, State};

/// The table has this many parts, so that accepting seldom waits for a sweep.
const SHARDS: usize = 32;

/// The connections that have made a request, by their party and their own address in memory.
type ByParty = BTreeMap<(Party, usize), Arc<ConnectionHandle>>;

#[derive(Default)]
pub struct ConnectionTable {
    shards: [Mutex<Slab<Arc<ConnectionHandle>>>; SHARDS],
    by_party: [Mutex<ByParty>; SHARDS],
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
        let party = connection.state.lock().party.take();
        self.unlist(connection, party);
        self.count.fetch_sub(1, Ordering::Relaxed);
    }

    /// Notes whose the connection's latest request is. `state` is the connection's own.
    pub fn set_party(&self, connection: &Arc<ConnectionHandle>, state: &mut State, party: Party) {
        if state.party != Some(party) {
            self.unlist(connection, state.party.replace(party));
            self.party_shard(party).lock().insert((party, address_of(connection)), connection.clone());
        }
    }

    pub fn of_party(&self, party: Party) -> Vec<Arc<ConnectionHandle>> {
        let listed = self.party_shard(party).lock();
        listed.range((party, 0)..=(party, usize::MAX)).map(|(_, connection)| connection.clone()).collect()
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

    fn unlist(&self, connection: &ConnectionHandle, party: Option<Party>) {
        if let Some(party) = party {
            self.party_shard(party).lock().remove(&(party, address_of(connection)));
        }
    }

    fn party_shard(&self, party: Party) -> &Mutex<ByParty> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(party);
        &self.by_party[hash as usize % SHARDS]
    }

    /// The port is halved because Linux hands out even ones first.
    fn shard(&self, connection: &ConnectionHandle) -> &Mutex<Slab<Arc<ConnectionHandle>>> {
        &self.shards[usize::from(connection.peer.port() / 2) % SHARDS]
    }
}

fn address_of(connection: &ConnectionHandle) -> usize {
    std::ptr::from_ref(connection).addr()
}
