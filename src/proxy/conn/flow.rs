//! An allowed request, from its decision to its close record.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Passage;
use super::cut::CutSwitch;
use crate::audit::record::{PackageNote, Transfer};
use crate::audit::{Chain, Event, Receipt};
use crate::net::{Direction, Moved};
use crate::policy::Limits;
use crate::proxy::counters::Counters;
use crate::state::Account;
use crate::store::Budgets;
use crate::wire::{Host, Reason};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub struct Flow {
    pub passage: Passage,
    pub switch: CutSwitch,
    id: u64,
    chain: Arc<Chain>,
    pub account: Arc<Account>,
    started: Instant,
    bytes_up: AtomicU64,
    bytes_down: AtomicU64,
    /// Most flows have no budget, and take no lock to learn that.
    has_budgets: AtomicBool,
    budgets: Mutex<Option<Arc<Budgets>>>,
    tally: Mutex<Tally>,
}

struct Tally {
    /// What the metrics have been told.
    counted: Counts,
    /// What the last `progress` record said, and when.
    reported: (Counts, Instant),
    /// When the sweep first saw its bytes as they are.
    still_since: Instant,
    /// Its bytes are relayed unread, so nobody knows whether an answer is due.
    relayed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    up: u64,
    down: u64,
}

impl Flow {
    pub fn new(id: u64, passage: Passage, chain: Arc<Chain>, account: Arc<Account>, limits: &Limits) -> Self {
        let started = Instant::now();
        let tally = Tally {
            counted: Counts::default(),
            reported: (Counts::default(), started),
            still_since: started,
            relayed: false,
        };
        let budgets = Budgets::of(limits, &passage.target);
        Self {
            passage,
            switch: CutSwitch::default(),
            id,
            chain,
            account,
            started,
            bytes_up: AtomicU64::new(0),
            bytes_down: AtomicU64::new(0),
            has_budgets: AtomicBool::new(!budgets.is_empty()),
            budgets: Mutex::new((!budgets.is_empty()).then(|| budgets.into())),
            tally: Mutex::new(tally),
        }
    }

    /// Takes up the budgets of a new policy or environment.
    pub fn set_limits(&self, limits: &Limits) {
        let budgets = Budgets::of(limits, &self.passage.target);
        let mut own = self.budgets.lock();
        self.has_budgets.store(!budgets.is_empty(), Ordering::Relaxed);
        *own = Some(budgets.into());
    }

    pub fn set_relayed(&self) {
        self.tally.lock().relayed = true;
    }

    pub fn is_relayed(&self) -> bool {
        self.tally.lock().relayed
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// The bytes that went up, and then those that came down.
    pub fn bytes(&self) -> [u64; 2] {
        let Counts { up, down } = self.moved();
        [up, down]
    }

    pub fn has_heard_from_origin(&self) -> bool {
        self.moved().down > 0
    }

    /// Lets `transfer` move as many of the `wanted` bytes as the budgets leave, and counts them.
    pub fn pass(
        &self,
        waker: &Waker,
        direction: Direction,
        wanted: usize,
        transfer: &mut dyn FnMut(usize) -> Moved,
    ) -> Moved {
        if !self.chain.may_carry() {
            return Poll::Ready(Err(Reason::LogUnavailable));
        }
        let quota = &self.account.quota;
        let budgets = self.has_budgets.load(Ordering::Relaxed).then(|| self.budgets.lock().clone()).flatten();
        let moved = match budgets {
            Some(budgets) => ready!(quota.spend(waker, &budgets, direction, wanted, transfer))?,
            None => {
                let moved = ready!(transfer(wanted))?;
                quota.count(direction, moved as u64);
                moved
            }
        };
        let count = if direction == Direction::Up { &self.bytes_up } else { &self.bytes_down };
        count.fetch_add(moved as u64, Ordering::Relaxed);
        Poll::Ready(Ok(moved))
    }

    /// Adds to the metrics what has moved since the last call, and says whether anything has.
    pub fn count(&self, counters: &Counters) -> bool {
        let mut tally = self.tally.lock();
        let bytes = self.moved();
        let before = std::mem::replace(&mut tally.counted, bytes);
        let moved = before != bytes;
        if moved {
            counters.bytes_up.inc_by(bytes.up - before.up);
            counters.bytes_down.inc_by(bytes.down - before.down);
        }
        moved
    }

    /// Counts its bytes, and gives for how long none has moved.
    pub fn silence(&self, counters: &Counters, now: Instant) -> Duration {
        let has_moved = self.count(counters);
        let mut tally = self.tally.lock();
        if has_moved {
            tally.still_since = now;
        }
        now - tally.still_since
    }

    /// Writes a `progress` record if one is due.
    pub fn report_progress(&self, now: Instant) {
        let mut tally = self.tally.lock();
        let bytes = self.moved();
        let (reported, at) = tally.reported;
        if reported != bytes && now - at >= PROGRESS_EVERY {
            tally.reported = (bytes, now);
            self.charge(self.chain.append(Event::Progress(&self.transfer(bytes))).ok());
        }
    }

    pub fn report_close(
        &self,
        reason: Reason,
        offered: Option<&Host>,
        scrubbed: bool,
        packages: Option<&PackageNote>,
    ) {
        let close = Transfer {
            duration_ms: Some(self.started.elapsed().as_millis() as u64),
            reason: Some(reason),
            limit: reason.limit(),
            offered,
            scrubbed,
            packages,
            ..self.transfer(self.moved())
        };
        self.charge(self.chain.append(Event::Close(&close)).ok());
    }

    fn moved(&self) -> Counts {
        Counts { up: self.bytes_up.load(Ordering::Relaxed), down: self.bytes_down.load(Ordering::Relaxed) }
    }

    fn transfer(&self, bytes: Counts) -> Transfer<'_> {
        Transfer {
            id: self.id,
            host: &self.passage.target.host,
            port: self.passage.target.port,
            bytes_up: bytes.up,
            bytes_down: bytes.down,
            duration_ms: None,
            reason: None,
            limit: None,
            offered: None,
            scrubbed: false,
            packages: None,
        }
    }

    fn charge(&self, receipt: Option<Receipt>) {
        self.account.quota.add_log(receipt.map_or(0, |receipt| receipt.len));
    }
}
