//! The memory for request bodies that are held to be checked: one bound for the process, shared fairly.
//!
//! The account that holds least is served first. While it waits, the account that holds most, if that is over an even
//! share, loses a body that is slow to arrive. So no client can keep others waiting by holding back its last byte.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::Account;

const TOTAL: usize = 256 << 20;
/// A client near outgate sends the largest body within this time.
const ARRIVAL_TIME: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub struct BodyMemory(Mutex<Allotment>);

/// The room for one body, which is given back on drop.
pub struct BodyRoom {
    memory: Arc<BodyMemory>,
    id: u64,
    /// It tells of the grant, and after that of an eviction.
    signal: Arc<Notify>,
    share: OwnedSemaphorePermit,
}

struct Allotment {
    total: usize,
    free: usize,
    next_id: u64,
    rooms: HashMap<u64, Holding>,
    /// The rooms that wait, by what their account would then hold, and by age.
    queue: BTreeSet<(usize, u64)>,
    held: HashMap<AccountKey, usize>,
}

struct Holding {
    account: AccountKey,
    bytes: usize,
    phase: Phase,
    signal: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting { rank: usize },
    Arriving { since: Instant },
    Evicted,
    Arrived,
}

/// This is the address of the account's semaphore, which each of its rooms keeps alive.
type AccountKey = usize;

impl BodyMemory {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Allotment::new(TOTAL))))
    }

    /// Waits for room. `bytes` must be within an account's share.
    pub async fn reserve(self: &Arc<Self>, account: &Account, bytes: u32) -> Option<BodyRoom> {
        let share = account.bodies.clone().acquire_many_owned(bytes).await.ok()?;
        let signal = Arc::new(Notify::new());
        let key = Arc::as_ptr(&account.bodies) as AccountKey;
        let id = self.0.lock().ask(key, bytes as usize, signal.clone(), Instant::now());
        let room = BodyRoom { memory: self.clone(), id, signal, share };
        while tokio::time::timeout(LOOK_AGAIN, room.signal.notified()).await.is_err() {
            self.0.lock().evict_for(id, Instant::now());
        }
        Some(room)
    }
}

impl BodyRoom {
    /// Ends when the body must give way to another account's.
    pub async fn evicted(&self) {
        self.signal.notified().await;
    }

    /// Says that the client has sent all that will be held. The room shrinks to that, and can no longer be taken away.
    pub fn arrived(&mut self, bytes: usize) {
        drop(self.share.split(self.share.num_permits().saturating_sub(bytes)));
        self.memory.0.lock().arrive(self.id, bytes, Instant::now());
    }
}

impl Drop for BodyRoom {
    fn drop(&mut self) {
        self.memory.0.lock().leave(self.id, Instant::now());
    }
}

impl Allotment {
    fn new(total: usize) -> Self {
        Self {
            total,
            free: total,
            next_id: 0,
            rooms: HashMap::new(),
            queue: BTreeSet::new(),
            held: HashMap::new(),
        }
    }

    fn ask(&mut self, account: AccountKey, bytes: usize, signal: Arc<Notify>, now: Instant) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        let rank = self.held_by(account) + bytes;
        self.rooms.insert(id, Holding { account, bytes, phase: Phase::Waiting { rank }, signal });
        self.queue.insert((rank, id));
        self.grant(now);
        id
    }

    fn arrive(&mut self, id: u64, bytes: usize, now: Instant) {
        let Some(room) = self.rooms.get_mut(&id) else { return };
        let spare = room.bytes.saturating_sub(bytes);
        room.bytes -= spare;
        room.phase = Phase::Arrived;
        let account = room.account;
        self.give_back(account, spare, now);
    }

    fn leave(&mut self, id: u64, now: Instant) {
        let Some(room) = self.rooms.remove(&id) else { return };
        match room.phase {
            Phase::Waiting { rank } => {
                self.queue.remove(&(rank, id));
                self.grant(now);
            }
            _ => self.give_back(room.account, room.bytes, now),
        }
    }

    /// Only the first in the queue may evict, and only one body at a time.
    fn evict_for(&mut self, id: u64, now: Instant) {
        let is_first = self.queue.first().is_some_and(|(_, first)| *first == id);
        if !is_first || self.rooms.values().any(|room| room.phase == Phase::Evicted) {
            return;
        }
        let own = self.rooms.get(&id).map_or(0, |room| self.held_by(room.account));
        let accounts: HashSet<_> = self.rooms.values().map(|room| room.account).collect();
        let allowed = own.max(self.total / accounts.len());
        let held = &self.held;
        let slow = self.rooms.values_mut().filter_map(|room| match room.phase {
            Phase::Arriving { since } if now - since >= ARRIVAL_TIME => {
                Some(((*held.get(&room.account)?, now - since), room))
            }
            _ => None,
        });
        if let Some((_, room)) = slow.filter(|((held, _), _)| *held > allowed).max_by_key(|(rank, _)| *rank) {
            room.phase = Phase::Evicted;
            room.signal.notify_one();
        }
    }

    fn give_back(&mut self, account: AccountKey, bytes: usize, now: Instant) {
        self.free += bytes;
        match self.held_by(account) - bytes {
            0 => self.held.remove(&account),
            left => self.held.insert(account, left),
        };
        self.grant(now);
    }

    fn grant(&mut self, now: Instant) {
        while let Some((_, id)) = self.queue.first()
            && let Some(room) = self.rooms.get_mut(id)
            && room.bytes <= self.free
        {
            self.queue.pop_first();
            self.free -= room.bytes;
            *self.held.entry(room.account).or_default() += room.bytes;
            room.phase = Phase::Arriving { since: now };
            room.signal.notify_one();
        }
    }

    fn held_by(&self, account: AccountKey) -> usize {
        self.held.get(&account).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn phases<const N: usize>(shares: &Allotment, ids: [u64; N]) -> [&'static str; N] {
        ids.map(|id| match shares.rooms[&id].phase {
            Phase::Waiting { .. } => "waits",
            Phase::Arriving { .. } => "arrives",
            Phase::Evicted => "evicted",
            Phase::Arrived => "arrived",
        })
    }

    #[test]
    fn the_account_that_holds_least_goes_first_and_the_one_that_holds_most_gives_way() {
        let mut shares = Allotment::new(10);
        let start = Instant::now();
        let [small, large, greedy, modest] = [(1, 4), (2, 6), (3, 6), (4, 1)]
            .map(|(account, bytes)| shares.ask(account, bytes, Arc::default(), start));
        shares.evict_for(modest, start);
        shares.evict_for(greedy, start + ARRIVAL_TIME);
        assert_eq!(phases(&shares, [small, large, greedy, modest]), ["arrives", "arrives", "waits", "waits"]);

        for _ in 0..2 {
            shares.evict_for(modest, start + ARRIVAL_TIME);
        }
        assert_eq!(phases(&shares, [small, large]), ["arrives", "evicted"]);
        shares.leave(large, start);
        assert_eq!(phases(&shares, [greedy, modest]), ["waits", "arrives"]);
        for id in [small, greedy, modest] {
            shares.leave(id, start);
        }
        assert_eq!((shares.free, shares.held.len(), shares.queue.len()), (10, 0, 0));
    }

    #[test]
    fn an_account_within_its_share_keeps_a_slow_body() {
        let mut shares = Allotment::new(12);
        let start = Instant::now();
        let [arrived, slow, waiting] = [(1, 8), (2, 2), (3, 4)]
            .map(|(account, bytes)| shares.ask(account, bytes, Arc::default(), start));
        shares.arrive(arrived, 8, start);
        shares.evict_for(waiting, start + ARRIVAL_TIME);
        assert_eq!(phases(&shares, [slow, waiting]), ["arrives", "waits"]);
    }

    #[test]
    fn a_body_that_has_arrived_stays_and_no_account_evicts_its_own() {
        let mut shares = Allotment::new(10);
        let start = Instant::now();
        let [arrived, own, waiting] = [(1, 7), (2, 3), (2, 3)]
            .map(|(account, bytes)| shares.ask(account, bytes, Arc::default(), start));
        shares.arrive(arrived, 6, start);
        shares.evict_for(waiting, start + ARRIVAL_TIME);
        assert_eq!(phases(&shares, [arrived, own, waiting]), ["arrived", "arrives", "waits"]);
        assert_eq!(shares.free, 1);
    }
}
