//! Holds one account to `limits.misses`.
//!
//! The stored count only ever grows. What a later hit explains comes back as credit, which is spent first, and which
//! lasts as long as the process.

mod pricing;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

pub use self::pricing::{Pricing, Quote};
use crate::store::{Budget, Budgets, PossibleMiss, Quota};
use crate::wire::Reason;

/// With the budget used up, a request waits this long after the last miss for a hit that explains it.
const GRACE: Duration = Duration::from_secs(3);
/// Parallel misses could use up the budget before any of the hits that would explain them had left. Such a hit is
/// much like its miss, and so has a small stake. Larger stakes leave this much for it, for as long as one may come.
const HEADROOM: u64 = 256;
const SMALL_STAKE: u64 = 32;

#[derive(Default)]
pub struct Misses {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    pricing: Pricing,
    credit: u64,
    open_stakes: usize,
    last_spent: Option<Instant>,
}

/// What a request would cost at most. It is held back from other requests, and all of it is spent unless it is settled.
pub struct Stake {
    misses: Arc<Misses>,
    bytes: u64,
    spent: u64,
    /// `None` if the bytes are credit.
    reserved: Option<PossibleMiss>,
}

impl Misses {
    pub fn quote(&self, path: &str) -> Quote {
        self.state.lock().pricing.quote(path)
    }

    pub fn price_alone(&self, path: &str) -> u64 {
        self.state.lock().pricing.price_alone(path)
    }

    /// Tells the pricing of a reply. `learn` gives the bytes that come back for it.
    pub fn learn(&self, learn: impl FnOnce(&mut Pricing) -> u64) {
        let state = &mut *self.state.lock();
        state.credit += learn(&mut state.pricing);
        self.changed.notify_waiters();
    }

    /// Waits while other requests hold the rest of the budget, or may yet give some of it back.
    pub async fn stake(
        self: &Arc<Self>,
        quota: &Arc<Quota>,
        limit: &Budgets,
        bytes: u64,
    ) -> Result<Stake, Reason> {
        if bytes > SMALL_STAKE
            && let Ok(stake) = self.stake_leaving(HEADROOM, quota, limit, bytes).await
        {
            return Ok(stake);
        }
        self.stake_leaving(0, quota, limit, bytes).await
    }

    async fn stake_leaving(
        self: &Arc<Self>,
        spare: u64,
        quota: &Arc<Quota>,
        limit: &Budgets,
        bytes: u64,
    ) -> Result<Stake, Reason> {
        let lower = |budget: &Budget| Budget {
            counter: budget.counter.clone(),
            bytes: budget.bytes.saturating_sub(spare),
        };
        let limit = Budgets(limit.0.iter().map(lower).collect());
        loop {
            let mut changed = std::pin::pin!(self.changed.notified());
            if self.take_credit(bytes, spare) {
                return Ok(self.open_stake(bytes, None));
            }
            let refusal = tokio::select! {
                biased;
                reserved = quota.risk_miss(&limit, bytes) => match reserved {
                    Ok(reserved) => return Ok(self.open_stake(bytes, Some(reserved))),
                    Err(refusal) => refusal,
                },
                () = &mut changed => continue,
            };
            let (has_open_stakes, last_spent) = {
                let state = self.state.lock();
                (state.open_stakes > 0, state.last_spent)
            };
            let deadline = last_spent.map_or_else(Instant::now, |spent| spent + GRACE);
            tokio::select! {
                biased;
                () = changed => {}
                () = sleep_until(deadline), if !has_open_stakes => return Err(refusal),
            }
        }
    }

    fn take_credit(&self, bytes: u64, spare: u64) -> bool {
        let credit = &mut self.state.lock().credit;
        let is_enough = *credit >= bytes + spare;
        if is_enough {
            *credit -= bytes;
        }
        is_enough
    }

    fn open_stake(self: &Arc<Self>, bytes: u64, reserved: Option<PossibleMiss>) -> Stake {
        self.state.lock().open_stakes += usize::from(bytes > 0);
        Stake { misses: self.clone(), bytes, spent: bytes, reserved }
    }
}

impl Stake {
    pub fn give_back(&mut self, bytes: u64) {
        self.spent = self.spent.saturating_sub(bytes);
    }
}

impl Drop for Stake {
    fn drop(&mut self) {
        let unspent = self.bytes - self.spent;
        let credit = match self.reserved.take() {
            Some(reserved) => {
                reserved.settle(self.spent);
                0
            }
            None => unspent,
        };
        let mut state = self.misses.state.lock();
        state.credit += credit;
        state.open_stakes -= usize::from(self.bytes > 0);
        if self.spent > 0 {
            state.last_spent = Some(Instant::now());
        }
        self.misses.changed.notify_waiters();
    }
}
