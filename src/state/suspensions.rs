//! Which environments are suspended. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::store::{Suspension, Version};

#[derive(Clone, Default)]
pub(super) struct Suspensions {
    /// Each environment's version in the store, and whether it is suspended there.
    stored: BTreeMap<Arc<str>, (Version, bool)>,
    holds: BTreeSet<Hold>,
}

/// A suspension that is in force here, whatever the store says, until the store has taken it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub env: Arc<str>,
    number: u64,
}

impl Hold {
    pub fn new(env: Arc<str>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { env, number: NEXT.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Suspensions {
    pub fn contains(&self, env: &str) -> bool {
        self.stored.get(env).is_some_and(|&(_, is_suspended)| is_suspended)
            || self.holds.iter().any(|hold| *hold.env == *env)
    }

    pub fn stored(&self) -> impl Iterator<Item = &Arc<str>> {
        self.stored.iter().filter(|(_, (_, is_suspended))| *is_suspended).map(|(env, _)| env)
    }

    /// Whether `suspension` would change what is known of its environment.
    pub fn is_news(&self, suspension: &Suspension) -> bool {
        self.stored.get(&suspension.env).is_none_or(|&(version, _)| version < suspension.version)
    }

    pub fn take_up(&mut self, suspension: &Suspension) {
        if self.is_news(suspension) {
            self.stored.insert(suspension.env.clone(), (suspension.version, suspension.is_suspended));
        }
    }

    pub fn hold(&mut self, hold: Hold) {
        self.holds.insert(hold);
    }

    pub fn is_held(&self, hold: &Hold) -> bool {
        self.holds.contains(hold)
    }

    pub fn release(&mut self, hold: &Hold) {
        self.holds.remove(hold);
    }
}
