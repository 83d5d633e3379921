//! One account's counts, and how much more it may spend before it must hear from its store. No I/O.

use std::collections::BTreeMap;

use super::usage::{Budget, Counter, Usage};

/// A lease is 1% of its budget, or 4 KiB if that is more. A crash can give back, or cost, no more than that.
const LEASES_PER_BUDGET: u64 = 100;
const LEAST_LEASE: u64 = 4096;

#[derive(Default)]
pub(super) struct Balance {
    pub spent: Usage,
    /// For the transfers that are under way.
    pub reserved: Usage,
    /// What the store was last told of `spent`. In a log folder, the lease starts there.
    pub stored: Usage,
    /// In a fleet, what this replica holds of each budget.
    shares: BTreeMap<Counter, Share>,
    /// Whether anything was asked for since the last look.
    is_busy: bool,
}

#[derive(Default)]
struct Share {
    /// The size of the budget that it was leased from.
    budget: u64,
    /// What has been spent here included.
    held: u64,
    wanted: u64,
    spent_elsewhere: u64,
    /// The last claim got less than it wanted.
    is_scarce: bool,
    /// The store has another `held`.
    has_shrunk: bool,
}

/// How far a count may go.
pub(super) struct Room {
    /// Past this, waiting would not help.
    pub limit: u64,
    /// Past this, the store must be asked first.
    pub leased: u64,
    pub wants_renewal: bool,
}

/// What a replica tells the store of one count.
pub(super) struct Claim {
    pub counter: Counter,
    pub spent: u64,
    pub floor: u64,
    pub wanted: u64,
    pub budget: u64,
}

impl Balance {
    pub fn starting_at(spent: Usage) -> Self {
        Self { stored: spent.clone(), spent, ..Self::default() }
    }

    /// `least` is what the transfer needs at once.
    pub fn room_in_folder(&self, Budget { counter, bytes }: &Budget, least: u64) -> Room {
        let stored = self.stored.of(counter);
        let lease = lease_of(*bytes).max(least);
        let spent = self.spent.of(counter);
        let leased = stored.saturating_add(lease).min(*bytes);
        Room {
            limit: *bytes,
            leased,
            wants_renewal: spent >= stored + lease / 2 || spent + least > stored + lease,
        }
    }

    pub fn room_in_fleet(&mut self, Budget { counter, bytes }: &Budget, least: u64) -> Room {
        let taken = self.taken(counter);
        let lease = lease_of(*bytes);
        let share = self.shares.entry(counter.clone()).or_default();
        self.is_busy = true;
        // The others may hold more than a smaller budget leaves them.
        if std::mem::replace(&mut share.budget, *bytes) != *bytes {
            share.held = share.held.min(taken);
            share.wanted = 0;
            share.is_scarce = false;
        }
        let ahead = if share.is_scarce { least } else { least.max(lease / 2) };
        let wants_renewal = taken + ahead > share.held;
        if wants_renewal {
            share.wanted = taken + lease.max(least);
        }
        Room { limit: bytes.saturating_sub(share.spent_elsewhere), leased: share.held, wants_renewal }
    }

    /// Gives up what is idle, or short elsewhere. True if the store has something to learn. Call it once a second.
    pub fn give_back(&mut self) -> bool {
        let is_idle = !std::mem::take(&mut self.is_busy);
        for (counter, share) in self.shares.iter_mut().filter(|(_, share)| is_idle || share.is_scarce) {
            let taken = self.spent.of(counter) + self.reserved.of(counter);
            share.has_shrunk |= share.held > taken;
            share.held = share.held.min(taken);
            share.wanted = 0;
        }
        self.claims().next().is_some()
    }

    /// For a replica that leaves.
    pub fn give_back_all(&mut self) {
        self.is_busy = false;
        self.give_back();
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        let leased_only = self
            .shares
            .keys()
            .filter(|counter| matches!(counter, Counter::Host(key) if !self.spent.hosts.contains_key(key)));
        self.spent.counters().chain(leased_only.cloned()).filter_map(|counter| {
            let spent = self.spent.of(&counter);
            let none = Share::default();
            let &Share { budget, held, wanted, has_shrunk, .. } = self.shares.get(&counter).unwrap_or(&none);
            let is_news = spent != self.stored.of(&counter) || wanted > held || has_shrunk;
            is_news.then(|| Claim { spent, floor: held.max(spent), wanted, budget, counter })
        })
    }

    /// Takes the store's answer to a claim. False if it got less than it wanted.
    pub fn settle(&mut self, claim: &Claim, granted: u64, spent_elsewhere: u64) -> bool {
        *self.stored.of_mut(&claim.counter) = claim.spent;
        let Some(share) = self.shares.get_mut(&claim.counter) else { return true };
        share.spent_elsewhere = spent_elsewhere;
        if share.budget != claim.budget {
            return true;
        }
        if claim.wanted > claim.floor {
            share.held = granted;
            share.wanted = 0;
            share.is_scarce = granted < claim.wanted;
        }
        share.has_shrunk = share.held < granted;
        granted >= claim.wanted
    }

    /// Starts every count afresh, for a new day or under a new name.
    pub fn reset(&mut self, spent: Usage) {
        *self = Self { reserved: std::mem::take(&mut self.reserved), ..Self::starting_at(spent) };
    }

    fn taken(&self, counter: &Counter) -> u64 {
        self.spent.of(counter) + self.reserved.of(counter)
    }
}

fn lease_of(budget: u64) -> u64 {
    LEAST_LEASE.max(budget / LEASES_PER_BUDGET)
}
