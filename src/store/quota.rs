//! Holds an account to its budgets, to the byte, without a lock across a socket call or a call to the store.
//!
//! A transfer reserves its bytes, moves them, and gives back what it did not use. It may reserve only
//! within a lease, which is renewed in the background when half of it is gone.

use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::balance::{Balance, Claim, Room};
use super::folder::UsageFile;
use super::usage::{Budgets, Counter, Usage};
use crate::net::{Direction, Moved};
use crate::wire::Reason;

pub struct Quota {
    state: Mutex<State>,
    backing: Backing,
}

/// Each claim comes with its account's name in a fleet's store.
type Claims = Vec<(String, Claim)>;

/// Where the usage is stored.
pub(super) enum Backing {
    Nowhere,
    /// Only those who write the file lock it, so that it never goes back to an older usage.
    File(Mutex<UsageFile>),
    /// A quota that is due for a round with the store sends itself.
    Fleet {
        account: String,
        due: UnboundedSender<Arc<Quota>>,
    },
}

#[derive(Default)]
struct State {
    balance: Balance,
    /// In a fleet, the replica's name under which `balance` is held.
    replica: Option<Arc<str>>,
    renewing: bool,
    renewal_failed: bool,
    /// The tasks that wait for a renewal, or for another's reservation.
    waiting: Vec<Waker>,
}

/// Bytes that no other transfer can take. On drop, the `used` ones are spent and the rest given back.
struct Reservation<'a> {
    quota: &'a Quota,
    budgets: &'a Budgets,
    total: Counter,
    bytes: u64,
    used: u64,
}

/// The length of a path that may turn out to be a miss. It is spent unless the origin is seen to have the path.
pub struct PossibleMiss {
    quota: Arc<Quota>,
    bytes: u64,
    spent: u64,
}

impl Quota {
    pub fn unstored() -> Arc<Self> {
        Self::new(Usage::default(), Backing::Nowhere)
    }

    pub(super) fn new(spent: Usage, backing: Backing) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State { balance: Balance::starting_at(spent), ..State::default() }),
            backing,
        })
    }

    /// In a fleet, what was spent through this replica.
    pub fn usage(&self) -> Usage {
        self.state.lock().balance.spent.clone()
    }

    /// Refuses a new request once any of its budgets is used up.
    pub fn admit(&self, budgets: &Budgets) -> Result<(), Reason> {
        let used_up = budgets
            .0
            .iter()
            .find(|budget| self.state.lock().balance.spent.of(&budget.counter) >= budget.bytes);
        used_up.map_or(Ok(()), |budget| Err(budget.counter.limit().into()))
    }

    /// The same for what other replicas have used up, which only a lease can tell.
    pub async fn admit_by_lease(self: &Arc<Self>, budgets: &Budgets) -> Result<(), Reason> {
        for total in
            [Counter::Up, Counter::Down].iter().filter(|_| matches!(self.backing, Backing::Fleet { .. }))
        {
            poll_fn(|cx| self.reserve(cx.waker(), budgets, total.clone(), 1..=1).map_ok(drop)).await?;
        }
        Ok(())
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
        let mut reservation = match ready!(self.reserve(
            waker,
            budgets,
            direction.into(),
            wanted.min(1) as u64..=wanted as u64
        )) {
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

    /// Counts bytes that have moved under no budget.
    pub fn count(&self, direction: Direction, bytes: u64) {
        *self.state.lock().balance.spent.of_mut(&direction.into()) += bytes;
    }

    /// Spends bytes that leave all at once or not at all, such as a name on its way to DNS.
    pub async fn upload_whole(self: &Arc<Self>, budgets: &Budgets, bytes: u64) -> Result<(), Reason> {
        let reserving = poll_fn(|cx| self.reserve(cx.waker(), budgets, Counter::Up, bytes..=bytes));
        reserving.await.map(|mut reservation| reservation.used = bytes)
    }

    /// Counts an answer that has come whole, and that the client gets only if all of it fits.
    pub async fn download_whole(self: &Arc<Self>, budgets: &Budgets, bytes: u64) -> Result<(), Reason> {
        let reserving = poll_fn(|cx| self.reserve(cx.waker(), budgets, Counter::Down, bytes..=bytes));
        reserving.await.map(|mut reservation| reservation.used = bytes)
    }

    /// Waits while other requests hold the rest of the budget, so that parallel ones cannot overrun it.
    pub async fn risk_miss(self: &Arc<Self>, budgets: &Budgets, bytes: u64) -> Result<PossibleMiss, Reason> {
        let mut reservation =
            poll_fn(|cx| self.reserve(cx.waker(), budgets, Counter::Misses, bytes..=bytes)).await?;
        Ok(PossibleMiss { quota: self.clone(), bytes: std::mem::take(&mut reservation.bytes), spent: bytes })
    }

    pub fn has_log_room(&self, limit: u64) -> bool {
        self.state.lock().balance.spent.log < limit
    }

    pub fn add_log(&self, bytes: u64) {
        self.state.lock().balance.spent.log += bytes;
    }

    /// Starts afresh if `day` is a new one, and says whether it was.
    pub fn begin_day(&self, day: i64) -> bool {
        let _file = self.file().map(Mutex::lock);
        let balance = &mut self.state.lock().balance;
        let is_new = balance.spent.day < Some(day);
        if is_new {
            balance.reset(Usage { day: Some(day), ..Usage::default() });
        }
        is_new
    }

    /// Stores the usage, which renews the lease. It waits for the disk, and traffic goes on meanwhile.
    pub fn persist(self: &Arc<Self>) {
        let Some(file) = self.file().map(Mutex::lock) else {
            let state = &mut *self.state.lock();
            if matches!(self.backing, Backing::Fleet { .. }) && state.balance.give_back() {
                self.renew(state);
            }
            return;
        };
        let (usage, stored) = {
            let balance = &self.state.lock().balance;
            (balance.spent.clone(), balance.spent == balance.stored)
        };
        let stored = stored || file.save(&usage).inspect_err(|error| tracing::warn!("{error}")).is_ok();
        let mut state = self.state.lock();
        if stored {
            state.balance.stored = usage;
        }
        state.renewing = false;
        state.renewal_failed = !stored;
        state.wake();
    }

    /// What `replica` has to tell a fleet's store of this account.
    pub(super) fn claims(&self, replica: &Arc<str>, is_leaving: bool) -> Claims {
        let state = &mut *self.state.lock();
        // What was held under an earlier name stays counted there, in whole.
        if state.replica.replace(replica.clone()).is_some_and(|earlier| earlier != *replica) {
            let Usage { day, log, .. } = state.balance.spent;
            state.balance.reset(Usage { day, log, ..Usage::default() });
        }
        if is_leaving {
            state.balance.give_back_all();
        }
        state.balance.claims().map(|claim| (self.account(state), claim)).collect()
    }

    /// All that a replica holds of this account, for a store that may have forgotten it, and that replica's name.
    pub(super) fn holdings(&self) -> Option<(Arc<str>, Claims)> {
        let state = &*self.state.lock();
        let holdings = state.balance.holdings().map(|claim| (self.account(state), claim));
        Some((state.replica.clone()?, holdings.collect()))
    }

    /// Takes the store's answer to a claim. False if it got less than it wanted.
    pub(super) fn settle(&self, account: &str, claim: &Claim, granted: u64, spent_elsewhere: u64) -> bool {
        let state = &mut *self.state.lock();
        state.wake();
        self.account(state) != account || state.balance.settle(claim, granted, spent_elsewhere)
    }

    /// Lets the next renewal begin.
    pub(super) fn end_renewal(&self) {
        let mut state = self.state.lock();
        state.renewing = false;
        state.wake();
    }

    /// Reserves as many bytes of `wanted` as are free. It fails only if waiting would not help.
    fn reserve<'a>(
        self: &'a Arc<Self>,
        waker: &Waker,
        budgets: &'a Budgets,
        total: Counter,
        wanted: RangeInclusive<u64>,
    ) -> Poll<Result<Reservation<'a>, Reason>> {
        let (least, mut bytes) = wanted.into_inner();
        let state = &mut *self.state.lock();
        let mut renew = false;
        for budget in budgets.towards(&total) {
            let spent = state.balance.spent.of(&budget.counter);
            let room = match self.backing {
                Backing::Nowhere => Room { limit: budget.bytes, leased: budget.bytes, wants_renewal: false },
                Backing::File(_) => state.balance.room_in_folder(budget, least),
                Backing::Fleet { .. } => state.balance.room_in_fleet(budget, least),
            };
            if spent + least > room.limit {
                return Poll::Ready(Err(budget.counter.limit().into()));
            }
            if spent + least > room.leased && state.renewal_failed {
                // Spending that cannot be stored would come back at the next start.
                return Poll::Ready(Err(Reason::LogUnavailable));
            }
            renew |= room.wants_renewal;
            bytes = bytes.min(
                room.leased
                    .min(room.limit)
                    .saturating_sub(spent + state.balance.reserved.of(&budget.counter)),
            );
        }
        // After a failure, it is the flush of each second that tries again.
        if renew && !state.renewal_failed {
            self.renew(state);
        }
        if bytes < least {
            if !state.waiting.iter().any(|waiting| waiting.will_wake(waker)) {
                state.waiting.push(waker.clone());
            }
            return Poll::Pending;
        }
        state.balance.reserved.update(budgets, &total, |reserved| reserved + bytes);
        Poll::Ready(Ok(Reservation { quota: self, budgets, total, bytes, used: 0 }))
    }

    fn renew(self: &Arc<Self>, state: &mut State) {
        if std::mem::replace(&mut state.renewing, true) {
            return;
        }
        let quota = self.clone();
        match &self.backing {
            // It fails only once the process is ending.
            Backing::Fleet { due, .. } => drop(due.send(quota)),
            _ => drop(tokio::task::spawn_blocking(move || quota.persist())),
        }
    }

    fn release(&self, budgets: &Budgets, total: &Counter, reserved: u64, used: u64) {
        let mut state = self.state.lock();
        state.balance.reserved.update(budgets, total, |count| count - reserved);
        state.balance.spent.update(budgets, total, |count| count + used);
        state.wake();
    }

    fn file(&self) -> Option<&Mutex<UsageFile>> {
        if let Backing::File(file) = &self.backing { Some(file) } else { None }
    }

    fn account(&self, state: &State) -> String {
        match (&self.backing, state.balance.spent.day) {
            (Backing::Fleet { account, .. }, Some(day)) => format!("day {day} {account}"),
            (Backing::Fleet { account, .. }, None) => account.clone(),
            _ => String::new(),
        }
    }
}

impl State {
    fn wake(&mut self) {
        self.waiting.drain(..).for_each(Waker::wake);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.quota.release(self.budgets, &self.total, self.bytes, self.used);
    }
}

impl PossibleMiss {
    /// Spends so many of its bytes, and gives the rest back.
    pub fn settle(mut self, spent: u64) {
        self.spent = spent;
    }
}

impl Drop for PossibleMiss {
    fn drop(&mut self) {
        self.quota.release(&Budgets::default(), &Counter::Misses, self.bytes, self.spent);
    }
}
