//! What limits are counted against: a started run, or outside one a client address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Issued, ListingMemory, Misses, PackageFacts, Repeats};
use crate::audit::record::Suppressed;
use crate::audit::{Chain, Event};
use crate::net::ca::Leaves;
use crate::store::Quota;
use crate::wire::http::Method;
use crate::wire::{Reason, Target};

/// How many connections over the limit are kept long enough to be told so.
const MAX_WAITING: u32 = 64;
/// How many seconds' worth of requests may come at once.
const BURST: Duration = Duration::from_secs(5);
/// How many refusals over a limit get a record of their own each second. The rest are counted.
const RECORDED_PER_SECOND: u32 = 10;
/// One account's share of the resolver, so that its slow names cannot hold up a neighbour's.
const MAX_LOOKUPS: usize = 256;
/// Its share of the credential commands that run at once.
const MAX_MINTS: usize = 4;
/// Its share of the memory for request bodies that are held to be checked.
const MAX_BODY_BYTES: usize = 64 << 20;
/// It may keep this much of the bodies that are on their way, in case an origin turns them away.
const MAX_KEPT_BYTES: usize = 32 << 20;

pub struct Account {
    pub quota: Arc<Quota>,
    open: AtomicU32,
    waiting: AtomicU32,
    /// When the requests so far would have ended, had they come at exactly the allowed rate (GCRA).
    paid_until: Mutex<Instant>,
    excess: Mutex<Excess>,
    pub repeats: Mutex<Repeats>,
    lookups: Semaphore,
    pub mints: Semaphore,
    pub(super) bodies: Arc<Semaphore>,
    pub kept_bodies: Arc<Semaphore>,
    /// It parses one large body at a time, so that it takes no more than one core from the others.
    pub parser: Arc<Semaphore>,
    pub issued: Issued,
    /// Listings have so many links that these would crowd the other facts out.
    pub links: Issued,
    pub misses: Arc<Misses>,
    pub packages: PackageFacts,
    pub listings: ListingMemory,
    pub leaves: Leaves,
}

/// One connection's place in an account, given back on drop.
pub struct ConnectionSlot {
    account: Arc<Account>,
    waiting: bool,
}

/// What the log keeps of a request that only repeats one that it has.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Repeated {
    pub env: Option<Arc<str>>,
    pub method: Option<Method>,
    pub target: Option<Target>,
}

#[derive(Default)]
struct Excess {
    recorded: u32,
    counted: BTreeMap<(Reason, Option<Repeated>), u64>,
}

impl Account {
    pub fn unstored() -> Arc<Self> {
        Self::new(Quota::unstored())
    }

    pub(super) fn new(quota: Arc<Quota>) -> Arc<Self> {
        Arc::new(Self {
            quota,
            open: AtomicU32::new(0),
            waiting: AtomicU32::new(0),
            paid_until: Mutex::new(Instant::now()),
            excess: Mutex::default(),
            repeats: Mutex::default(),
            lookups: Semaphore::new(MAX_LOOKUPS),
            mints: Semaphore::new(MAX_MINTS),
            bodies: Arc::new(Semaphore::new(MAX_BODY_BYTES)),
            kept_bodies: Arc::new(Semaphore::new(MAX_KEPT_BYTES)),
            parser: Arc::new(Semaphore::new(1)),
            issued: Issued::default(),
            links: Issued::default(),
            misses: Arc::default(),
            packages: PackageFacts::default(),
            listings: ListingMemory::default(),
            leaves: Leaves::default(),
        })
    }

    pub fn connections(&self) -> u32 {
        self.open.load(Ordering::Relaxed)
    }

    pub fn slot(self: &Arc<Self>, limit: u32) -> Option<ConnectionSlot> {
        take_one(&self.open, limit).then(|| ConnectionSlot { account: self.clone(), waiting: false })
    }

    /// A place for a connection that is over the limit, unless it turns out to be another account's.
    pub fn waiting_slot(self: &Arc<Self>) -> Option<ConnectionSlot> {
        take_one(&self.waiting, MAX_WAITING).then(|| ConnectionSlot { account: self.clone(), waiting: true })
    }

    pub fn take_request(&self, per_second: u32, now: Instant) -> bool {
        let Some(cost) = Duration::from_secs(1).checked_div(per_second) else { return false };
        let mut paid_until = self.paid_until.lock();
        let next = now.max(*paid_until) + cost;
        let allowed = next <= now + BURST;
        if allowed {
            *paid_until = next;
        }
        allowed
    }

    pub async fn lookup_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.lookups.acquire().await.ok()
    }

    /// Whether one more refusal over a limit may have a record of its own.
    pub fn may_record_excess(&self) -> bool {
        let recorded = &mut self.excess.lock().recorded;
        *recorded = recorded.saturating_add(1);
        *recorded <= RECORDED_PER_SECOND
    }

    /// Counts a refusal that gets no record.
    pub fn suppress(&self, reason: Reason, repeated: Option<Repeated>) {
        *self.excess.lock().counted.entry((reason, repeated)).or_default() += 1;
    }

    /// Writes the counts as `suppressed` records and stores the usage. Call it once a second.
    pub fn flush(&self, chain: &Chain, client: Option<IpAddr>) {
        // Held until the records are queued, so that a run's end cannot come between.
        let mut excess = self.excess.lock();
        for ((reason, repeated), count) in std::mem::take(&mut *excess).counted {
            let request = repeated.as_ref();
            let target = request.and_then(|request| request.target.as_ref());
            let record = Suppressed {
                count,
                reason,
                limit: reason.limit(),
                client,
                env: request.and_then(|request| request.env.as_deref()),
                method: request.and_then(|request| request.method),
                host: target.map(|target| &target.host),
                port: target.map(|target| target.port),
                repeated: repeated.is_some(),
            };
            // An account is flushed before its chain ends, and counts nothing after that.
            let Ok(receipt) = chain.append(Event::Suppressed(&record)) else { continue };
            // The client chooses how many kinds of these there are, so they count against its `log` limit.
            if record.repeated {
                self.quota.add_log(receipt.len);
            }
        }
        drop(excess);
        self.quota.persist();
    }
}

impl ConnectionSlot {
    pub fn is_waiting(&self) -> bool {
        self.waiting
    }

    pub fn is_in(&self, account: &Arc<Account>) -> bool {
        !self.waiting && Arc::ptr_eq(&self.account, account)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let count = if self.waiting { &self.account.waiting } else { &self.account.open };
        count.fetch_sub(1, Ordering::Relaxed);
    }
}

fn take_one(count: &AtomicU32, limit: u32) -> bool {
    count
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |taken| (taken < limit).then_some(taken + 1))
        .is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_five_seconds_of_requests_and_then_the_rate_holds() {
        let account = Account::unstored();
        let start = Instant::now();
        let served = |at| (0..1000).filter(|_| account.take_request(20, start + at)).count();
        assert_eq!(served(Duration::ZERO), 100);
        assert_eq!(served(Duration::from_millis(500)), 10);
        assert_eq!(served(Duration::from_secs(3600)), 100);
    }
}
