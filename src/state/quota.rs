//! Holds an account to its budgets, to the byte, without a lock across a socket call or a file write.
//!
//! A transfer reserves its bytes, moves them, and gives back what it did not use. It may reserve only
//! within a lease, which reaches a little past the usage that the store has. The lease is renewed in
//! the background when half of it is gone. [`Quota::persist`] is the only call to the store.

use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use parking_lot::Mutex;

use super::store::UsageFile;
use super::usage::{Budgets, Usage};
use crate::net::{Direction, Moved};
use crate::wire::Reason;

/// A lease is 1% of its budget, or 4 KiB if that is more. A crash can give back no more than that.
const LEASES_PER_BUDGET: u64 = 100;
const LEAST_LEASE: u64 = 4096;

pub struct Quota {
    balance: Mutex<Balance>,
    /// Only those who write the file lock it, so that it never goes back to an older usage.
    file: Option<Mutex<UsageFile>>,
}

#[derive(Default)]
struct Balance {
    spent: Usage,
    /// For the transfers that are under way.
    reserved: Usage,
    /// Where the lease starts.
    stored: Usage,
    renewing: bool,
    renewal_failed: bool,
    /// The tasks that wait for a renewal, or for another's reservation.
    waiting: Vec<Waker>,
}

/// Bytes that no other transfer can take. On drop, the `used` ones are spent and the rest given back.
struct Reservation<'a> {
    quota: &'a Quota,
    budgets: &'a Budgets,
    direction: Direction,
    bytes: u64,
    used: u64,
}

impl Quota {
    pub(super) fn new(spent: Usage, file: Option<UsageFile>) -> Arc<Self> {
        let balance = Balance { stored: spent.clone(), spent, ..Balance::default() };
        Arc::new(Self { balance: Mutex::new(balance), file: file.map(Mutex::new) })
    }

    pub fn usage(&self) -> Usage {
        self.balance.lock().spent.clone()
    }

    /// Refuses a new request once any of its budgets is used up.
    pub fn admit(&self, budgets: &Budgets) -> Result<(), Reason> {
        let used_up = budgets.0.iter().find(|budget| self.balance.lock().spent.of(budget) >= budget.bytes);
        used_up.map_or(Ok(()), |budget| Err(budget.limit.into()))
    }

    /// Calls `transfer` with how many of the `wanted` bytes it may move, and spends those that it did.
    pub fn spend(
        self: &Arc<Self>,
        waker: &Waker,
        budgets: &Budgets,
        direction: Direction,
        wanted: usize,
        transfer: &mut dyn FnMut(usize) -> Moved,
    ) -> Moved {
        let mut reservation =
            match ready!(self.reserve(waker, budgets, direction, wanted.min(1) as u64..=wanted as u64)) {
                // A download that ends exactly on its budget is not over it, and only a read can tell.
                Err(Reason::OverLimit(_)) if direction == Direction::Down && ready!(transfer(1))? == 0 => {
                    return Poll::Ready(Ok(0));
                }
                reserved => reserved?,
            };
        let moved = ready!(transfer(reservation.bytes as usize))?;
        reservation.used = moved as u64;
        Poll::Ready(Ok(moved))
    }

    /// Spends bytes that leave all at once or not at all, such as a name on its way to DNS.
    pub async fn upload_whole(self: &Arc<Self>, budgets: &Budgets, bytes: u64) -> Result<(), Reason> {
        let reserving = poll_fn(|cx| self.reserve(cx.waker(), budgets, Direction::Up, bytes..=bytes));
        reserving.await.map(|mut reservation| reservation.used = bytes)
    }

    pub fn has_log_room(&self, limit: u64) -> bool {
        self.balance.lock().spent.log < limit
    }

    pub fn add_log(&self, bytes: u64) {
        self.balance.lock().spent.log += bytes;
    }

    /// Starts afresh if `day` is a new one, and says whether it was.
    pub(super) fn begin_day(&self, day: i64) -> bool {
        let _file = self.file.as_ref().map(Mutex::lock);
        let balance = &mut *self.balance.lock();
        let is_new = balance.spent.day < Some(day);
        if is_new {
            balance.spent = Usage { day: Some(day), ..Usage::default() };
            balance.stored = balance.spent.clone();
        }
        is_new
    }

    /// Stores the usage, which renews the lease. It waits for the disk, and traffic goes on meanwhile.
    pub(super) fn persist(&self) {
        let Some(file) = self.file.as_ref().map(Mutex::lock) else { return };
        let (usage, stored) = {
            let balance = self.balance.lock();
            (balance.spent.clone(), balance.spent == balance.stored)
        };
        let stored = stored || file.save(&usage).inspect_err(|error| tracing::warn!("{error}")).is_ok();
        let mut balance = self.balance.lock();
        if stored {
            balance.stored = usage;
        }
        (balance.renewing, balance.renewal_failed) = (false, !stored);
        balance.waiting.drain(..).for_each(Waker::wake);
    }

    /// Reserves as many bytes of `wanted` as are free. It fails only if waiting would not help.
    fn reserve<'a>(
        self: &'a Arc<Self>,
        waker: &Waker,
        budgets: &'a Budgets,
        direction: Direction,
        wanted: RangeInclusive<u64>,
    ) -> Poll<Result<Reservation<'a>, Reason>> {
        let (least, mut bytes) = wanted.into_inner();
        let mut balance = self.balance.lock();
        let mut renew = false;
        for budget in budgets.towards(direction) {
            let (spent, mut ceiling) = (balance.spent.of(budget), budget.bytes);
            if spent + least > ceiling {
                return Poll::Ready(Err(budget.limit.into()));
            }
            if self.file.is_some() {
                let (stored, lease) =
                    (balance.stored.of(budget), LEAST_LEASE.max(ceiling / LEASES_PER_BUDGET));
                ceiling = ceiling.min(stored + lease);
                renew |= spent >= stored + lease / 2;
            }
            if spent + least > ceiling && balance.renewal_failed {
                // Spending that cannot be stored would come back at the next start.
                return Poll::Ready(Err(Reason::LogUnavailable));
            }
            bytes = bytes.min(ceiling.saturating_sub(spent + balance.reserved.of(budget)));
        }
        // After a failure, it is the flush of each second that tries again.
        if renew && !balance.renewal_failed && !std::mem::replace(&mut balance.renewing, true) {
            let quota = self.clone();
            tokio::task::spawn_blocking(move || quota.persist());
        }
        if bytes < least {
            if !balance.waiting.iter().any(|waiting| waiting.will_wake(waker)) {
                balance.waiting.push(waker.clone());
            }
            return Poll::Pending;
        }
        balance.reserved.update(budgets, direction, |reserved| reserved + bytes);
        Poll::Ready(Ok(Reservation { quota: self, budgets, direction, bytes, used: 0 }))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut balance = self.quota.balance.lock();
        balance.reserved.update(self.budgets, self.direction, |reserved| reserved - self.bytes);
        balance.spent.update(self.budgets, self.direction, |spent| spent + self.used);
        balance.waiting.drain(..).for_each(Waker::wake);
    }
}
