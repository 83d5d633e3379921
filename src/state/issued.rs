//! What origins have told one account, so that it may say the same back. No I/O.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, RandomState};

use parking_lot::Mutex;

/// A resolver may read the listings of all its packages before it fetches the first file.
const FACTS_PER_GENERATION: usize = 100_000;

/// Remembers facts as keyed hashes, so that no request's path stays in memory. It allocates only when first
/// used.
#[derive(Default)]
pub struct Issued {
    facts: Mutex<Generations>,
    key: RandomState,
}

/// When the newer one is full, it takes the place of the older.
#[derive(Default)]
struct Generations {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Issued {
    /// Says whether the fact is news.
    pub fn remember(&self, fact: impl Hash) -> bool {
        let hash = self.key.hash_one(fact);
        let facts = &mut *self.facts.lock();
        if facts.newer.len() == FACTS_PER_GENERATION {
            facts.older = std::mem::take(&mut facts.newer);
        }
        facts.newer.insert(hash) && !facts.older.contains(&hash)
    }

    pub fn knows(&self, fact: impl Hash) -> bool {
        let hash = self.key.hash_one(fact);
        let facts = self.facts.lock();
        facts.newer.contains(&hash) || facts.older.contains(&hash)
    }

    pub fn is_empty(&self) -> bool {
        self.facts.lock().newer.is_empty()
    }
}
