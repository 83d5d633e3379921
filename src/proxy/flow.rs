//! An allowed request, from its decision to its close record.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Proxy;
use super::first_bytes::Checked;
use super::line::{Line, Phase};
use crate::audit::record::Transfer;
use crate::audit::{Chain, Receipt, Recorded};
use crate::net::{Direction, Meter, Moved};
use crate::runs::{Account, Allowance};
use crate::wire::{Reason, Target};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Flow {
    id: u64,
    target: Target,
    chain: Arc<Chain>,
    account: Arc<Account>,
    started: Instant,
    tally: Mutex<Tally>,
}

/// Writes the close record when it is dropped, so that a panic cannot lose one.
pub(super) struct Closer {
    proxy: Arc<Proxy>,
    line: Arc<Line>,
    flow: Arc<Flow>,
    reason: Reason,
}

/// A flow whose first bytes were checked and whose decision is written. It is the only [`Meter`]
/// that the request path has, so nothing reaches an origin without one.
pub(super) struct Cleared(Closer);

struct Tally {
    allowance: Allowance,
    bytes: Bytes,
    /// What the metrics have been told.
    counted: Bytes,
    /// What the last `progress` record said, and when.
    reported: (Bytes, Instant),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Bytes {
    up: u64,
    down: u64,
}

impl Flow {
    pub fn new(
        id: u64,
        target: Target,
        chain: Arc<Chain>,
        account: Arc<Account>,
        allowance: Allowance,
    ) -> Self {
        let (started, none) = (Instant::now(), Bytes::default());
        let tally = Tally { allowance, bytes: none, counted: none, reported: (none, started) };
        Self { id, target, chain, account, started, tally: Mutex::new(tally) }
    }

    /// Takes up the budgets of a new policy or environment.
    pub fn allow(&self, allowance: Allowance) {
        self.tally.lock().allowance = allowance;
    }

    /// Writes a `progress` record if one is due. True if bytes have moved since the last look.
    pub fn observe(&self, proxy: &Proxy, now: Instant) -> bool {
        let mut tally = self.tally.lock();
        let (bytes, at) = tally.reported;
        if bytes != tally.bytes && now - at >= PROGRESS_EVERY && !proxy.journal.is_failing() {
            tally.reported = (tally.bytes, now);
            self.charge(self.chain.append("progress", &self.transfer(tally.bytes)).ok());
        }
        tally.count(proxy)
    }

    fn transfer(&self, bytes: Bytes) -> Transfer<'_> {
        Transfer {
            id: self.id,
            host: &self.target.host,
            port: self.target.port,
            bytes_up: bytes.up,
            bytes_down: bytes.down,
            duration_ms: None,
            reason: None,
            limit: None,
        }
    }

    fn charge(&self, receipt: Option<Receipt>) {
        self.account.ledger.add_log(receipt.map_or(0, |receipt| receipt.len));
    }
}

impl Tally {
    fn count(&mut self, proxy: &Proxy) -> bool {
        let before = std::mem::replace(&mut self.counted, self.bytes);
        let moved = before != self.bytes;
        if moved {
            proxy.counters.bytes_up.inc_by(self.bytes.up - before.up);
            proxy.counters.bytes_down.inc_by(self.bytes.down - before.down);
        }
        moved
    }
}

impl Closer {
    /// Call it as soon as the decision is queued.
    pub fn new(proxy: &Arc<Proxy>, line: &Arc<Line>, flow: Flow) -> Self {
        let flow = Arc::new(flow);
        line.enter(Phase::Flowing(flow.clone()));
        Self { proxy: proxy.clone(), line: line.clone(), flow, reason: Reason::InternalError }
    }

    pub fn clear(self, _: Checked, _: Recorded) -> Cleared {
        Cleared(self)
    }

    pub fn close(mut self, reason: Reason) {
        self.reason = reason;
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        // First out of the sweep's sight, so that no `progress` can follow the close.
        self.line.enter(Phase::Judging);
        let flow = &self.flow;
        let mut tally = flow.tally.lock();
        tally.count(&self.proxy);
        self.proxy.counters.closed(self.reason);
        let close = Transfer {
            duration_ms: Some(flow.started.elapsed().as_millis() as u64),
            reason: Some(self.reason),
            limit: self.reason.limit(),
            ..flow.transfer(tally.bytes)
        };
        flow.charge(flow.chain.close(&close).ok());
    }
}

impl Cleared {
    pub fn close<T>(self, outcome: &Result<T, Reason>) {
        self.0.close(*outcome.as_ref().err().unwrap_or(&Reason::Closed));
    }

    pub fn has_heard_from_origin(&self) -> bool {
        self.0.flow.tally.lock().bytes.down > 0
    }
}

impl Meter for Cleared {
    fn pass(&self, direction: Direction, wanted: usize, transfer: &mut dyn FnMut(usize) -> Moved) -> Moved {
        let flow = &self.0.flow;
        let mut tally = flow.tally.lock();
        let moved = ready!(flow.account.ledger.pass(&tally.allowance, direction, wanted, transfer))?;
        match direction {
            Direction::Up => tally.bytes.up += moved as u64,
            Direction::Down => tally.bytes.down += moved as u64,
        }
        Poll::Ready(Ok(moved))
    }
}
