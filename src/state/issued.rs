//! What origins have told one account, so that it may say the same back. No I/O.

use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

const MAX_FACTS: NonZeroUsize = NonZeroUsize::new(16_384).expect("not zero");

/// Remembers facts as keyed hashes, so that no request's path stays in memory. It allocates only when first
/// used.
#[derive(Default)]
pub struct Issued {
    facts: Mutex<Option<Box<LruCache<u64, ()>>>>,
    key: RandomState,
}

impl Issued {
    pub fn remember(&self, fact: impl Hash) {
        let hash = self.key.hash_one(fact);
        self.facts.lock().get_or_insert_with(|| Box::new(LruCache::sparse(MAX_FACTS))).put(hash, ());
    }

    pub fn knows(&self, fact: impl Hash) -> bool {
        let hash = self.key.hash_one(fact);
        self.facts.lock().as_mut().is_some_and(|facts| facts.promote(&hash))
    }
}
