//! One account's counts, and how much more it may spend before it must hear from its store. No I/O.

use std::collections::BTreeMap;

use super::usage::{Budget, Counter, Usage};

/// A lease is 1% of its budget, or 4 KiB if that is more. A crash can give back, or cost, no more than that.
const LEASES_PER_BUDGET: u64 = 100;
const LEAST_LEASE: u64 = 4096;

#[derive(Default)]
pub(super) struct Balance {
    pub spent: Usage,
    /// These amounts are set aside for transfers that are under way.
    pub reserved: Usage,
    /// What the store was last told of `spent`. In a log folder, the lease starts there.
    pub stored: Usage,
    /// In a fleet, this replica leases a share of each budget.
    shares: BTreeMap<Counter, Share>,
    /// This is set when a transfer asks for room, so that `give_back` can tell an idle account from a busy
    /// one.
    is_busy: bool,
}

#[derive(Default)]
struct Share {
    /// The share was leased from a budget of this size. A reload that changes the size voids the share.
    budget: u64,
    /// This replica may spend this much in all, which includes what it has spent already.
    held: u64,
    wanted: u64,
    spent_elsewhere: u64,
    /// This is set if the last claim got less than it wanted, which shows that the budget is nearly used up.
    is_scarce: bool,
    /// This is set while the store may believe that this replica holds more than `held`, and so must be told.
    has_shrunk: bool,
}

/// How far a count may go.
pub(super) struct Room {
    /// The budget ends here, so a transfer that needs more would wait in vain.
    pub limit: u64,
    /// The lease ends here, so a transfer that needs more must wait for the store.
    pub leased: u64,
    pub wants_renewal: bool,
}

/// What a replica tells the store of one count.
#[derive(Clone)]
pub struct Claim {
    pub counter: Counter,
    pub spent: u64,
    /// The replica holds this much already, whatever the store answers.
    pub floor: u64,
    pub wanted: u64,
    pub budget: u64,
}

impl Balance {
    pub fn starting_at(spent: Usage) -> Self {
        Self { stored: spent.clone(), spent, ..Self::default() }
    }

    /// Gives the room in a budget that is kept in a log folder. `least` is what the transfer needs at once.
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
        // After a reload has changed the budget, the share is leased anew, since the other replicas may
        // already hold all of a smaller one.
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

    /// Gives up the unspent part of each share if the account is idle or the budget is scarce, so that other
    /// replicas can use it. Returns true if the store must be told something. Call it once a second.
    pub fn give_back(&mut self) -> bool {
        let is_idle = !std::mem::take(&mut self.is_busy);
        for (counter, share) in self.shares.iter_mut().filter(|(_, share)| is_idle || share.is_scarce) {
            let taken = self.spent.of(counter) + self.reserved.of(counter);
            // The store may have granted what was wanted, in an answer that was lost.
            share.has_shrunk |= share.held.max(share.wanted) > taken;
            share.held = share.held.min(taken);
            share.wanted = 0;
        }
        self.claims().next().is_some()
    }

    /// Gives up the unspent part of every share, as a replica does when it leaves the fleet.
    pub fn give_back_all(&mut self) {
        self.is_busy = false;
        self.give_back();
    }

    /// Gives a claim for each count of which the store must hear.
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        self.counts().filter(|claim| {
            let is_lease_changing = self
                .shares
                .get(&claim.counter)
                .is_some_and(|share| share.wanted > share.held || share.has_shrunk);
            is_lease_changing || claim.spent != self.stored.of(&claim.counter)
        })
    }

    /// Gives a claim for each count of which anything is spent or held.
    pub fn holdings(&self) -> impl Iterator<Item = Claim> {
        self.counts().filter(|claim| claim.floor > 0)
    }

    /// Takes the store's answer to a claim. Returns false if the claim got less than it wanted.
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

    /// Starts every count afresh, when a new day begins or the replica has taken a new name.
    pub fn reset(&mut self, spent: Usage) {
        *self = Self { reserved: std::mem::take(&mut self.reserved), ..Self::starting_at(spent) };
    }

    fn counts(&self) -> impl Iterator<Item = Claim> {
        let leased_only = self
            .shares
            .keys()
            .filter(|counter| matches!(counter, Counter::Host(key) if !self.spent.hosts.contains_key(key)));
        self.spent.counters().chain(leased_only.cloned()).map(|counter| {
            let spent = self.spent.of(&counter);
            let none = Share::default();
            let &Share { budget, held, wanted, .. } = self.shares.get(&counter).unwrap_or(&none);
            Claim { spent, floor: held.max(spent), wanted, budget, counter }
        })
    }

    fn taken(&self, counter: &Counter) -> u64 {
        self.spent.of(counter) + self.reserved.of(counter)
    }
}

impl Claim {
    /// What a store grants, given what the other replicas hold. PostgreSQL's function `lease` does the same.
    pub fn grant(&self, held_elsewhere: u64) -> u64 {
        self.floor.max(self.wanted.min(self.budget.saturating_sub(held_elsewhere)))
    }
}

fn lease_of(budget: u64) -> u64 {
    LEAST_LEASE.max(budget / LEASES_PER_BUDGET)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// A replica's balance, what the store has for it, and an answer that is on its way.
    #[derive(Default)]
    struct Replica {
        balance: Balance,
        held_in_store: u64,
        answer: Option<(Claim, u64)>,
    }

    struct Fleet {
        budget: Budget,
        replicas: [Replica; 3],
    }

    impl Fleet {
        fn spend(&mut self, index: usize, wanted: u64) {
            let balance = &mut self.replicas[index].balance;
            let room = balance.room_in_fleet(&self.budget, 1);
            balance.spent.up += wanted.min(room.leased.min(room.limit).saturating_sub(balance.spent.up));
        }

        /// An answer that had not arrived by now is lost.
        fn claim(&mut self, index: usize) {
            let held_elsewhere = self.held() - self.replicas[index].held_in_store;
            let replica = &mut self.replicas[index];
            replica.answer = replica.balance.claims().next().map(|claim| {
                replica.held_in_store = claim.grant(held_elsewhere);
                (claim, replica.held_in_store)
            });
        }

        fn settle(&mut self, index: usize) {
            let others = self.replicas.iter().enumerate().filter(|(other, _)| *other != index);
            let spent_elsewhere = others.map(|(_, other)| other.balance.stored.up).sum();
            let replica = &mut self.replicas[index];
            if let Some((claim, granted)) = replica.answer.take() {
                replica.balance.settle(&claim, granted, spent_elsewhere);
            }
        }

        fn held(&self) -> u64 {
            self.replicas.iter().map(|replica| replica.held_in_store).sum()
        }

        fn spent(&self) -> u64 {
            self.replicas.iter().map(|replica| replica.balance.spent.up).sum()
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(24), failure_persistence: None, ..Config::default() })]

        #[test]
        fn leases_never_exceed_the_budget_and_all_of_it_can_be_spent(
            bytes in prop_oneof![1..20_000_u64, 400_000..900_000_u64],
            steps in prop::collection::vec((0..3_usize, 0..4_u8, 1..9000_u64), 0..300),
        ) {
            let mut fleet = Fleet { budget: Budget { counter: Counter::Up, bytes }, replicas: Default::default() };
            for (index, step, wanted) in steps {
                match step {
                    0 => fleet.spend(index, wanted),
                    1 => fleet.claim(index),
                    2 => fleet.settle(index),
                    _ => _ = fleet.replicas[index].balance.give_back(),
                }
                prop_assert!(fleet.held() <= bytes);
                prop_assert!(fleet.replicas.iter().all(|replica| replica.balance.spent.up <= replica.held_in_store));
            }
            // Two replicas fall idle, and the third takes all that is left.
            for _ in 0..2 * LEASES_PER_BUDGET + 10 {
                fleet.spend(0, bytes);
                for index in 0..3 {
                    if index > 0 {
                        fleet.replicas[index].balance.give_back();
                    }
                    fleet.claim(index);
                    fleet.settle(index);
                }
            }
            prop_assert_eq!(fleet.spent(), bytes);
        }
    }
}
