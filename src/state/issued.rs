//! What origins have told one account, so that it may say the same back. No I/O.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

use parking_lot::Mutex;

/// A resolver may read the listings of all its packages before it fetches the first file.
const FACTS_PER_GENERATION: usize = 100_000;

/// Remembers facts as keyed hashes, so that no request's path stays in memory. A fact may have a value. It allocates
/// only when first used.
pub struct Issued<V = ()> {
    facts: Mutex<Generations<V>>,
    key: RandomState,
}

/// The keys are keyed hashes already, so the table needs no strong hash of its own.
type Facts<V> = HashMap<u64, V, foldhash::fast::FixedState>;

/// When the newer one is full, it takes the place of the older.
struct Generations<V> {
    newer: Facts<V>,
    older: Facts<V>,
}

impl Issued {
    /// Says whether the fact is news.
    pub fn remember(&self, fact: impl Hash) -> bool {
        self.set(fact, ())
    }

    pub fn knows(&self, fact: impl Hash) -> bool {
        self.get(fact).is_some()
    }
}

impl<V: Clone> Issued<V> {
    /// Says whether the fact is news.
    pub fn set(&self, fact: impl Hash, value: V) -> bool {
        let hash = self.key.hash_one(fact);
        let facts = &mut *self.facts.lock();
        if facts.newer.len() == FACTS_PER_GENERATION {
            facts.older = std::mem::take(&mut facts.newer);
        }
        facts.newer.insert(hash, value).is_none() && !facts.older.contains_key(&hash)
    }

    pub fn get(&self, fact: impl Hash) -> Option<V> {
        let hash = self.key.hash_one(fact);
        let facts = self.facts.lock();
        facts.newer.get(&hash).or_else(|| facts.older.get(&hash)).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.facts.lock().newer.is_empty()
    }
}

impl<V> Default for Issued<V> {
    fn default() -> Self {
        let facts = Generations { newer: Facts::default(), older: Facts::default() };
        Self { facts: Mutex::new(facts), key: RandomState::new() }
    }
}
