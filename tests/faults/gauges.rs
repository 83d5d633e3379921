//! What the proxy's process uses, and limits on it.

#[allow(dead_code, reason = "the benchmarks use the rest")]
#[path = "../../benches/common/process.rs"]
mod process;

use std::io::{ErrorKind, Write};
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

/// Far less than a flood offers, with room for code that is paged in.
const MAX_GROWTH_KIB: usize = 48 << 10;
/// Keeps a proxy without bounds from taking the machine with it.
const DATA_CAP: u64 = 2 << 30;

/// Caps the proxy's memory, and remembers how much it had.
pub struct MemoryWatch {
    process: process::Family,
    before_kib: f64,
}

impl MemoryWatch {
    pub fn start(proxy: &Proxy) -> Self {
        set_limit(proxy, Resource::Data, Some(DATA_CAP));
        let process = readings(proxy);
        Self { before_kib: process.peak_kib().unwrap(), process }
    }

    #[track_caller]
    pub fn assert_bounded(&self) {
        self.assert_within_kib(MAX_GROWTH_KIB);
    }

    #[track_caller]
    pub fn assert_within_kib(&self, most: usize) {
        let growth = self.process.peak_kib().unwrap() - self.before_kib;
        assert!(growth < most as f64, "the proxy grew by {growth} KiB");
    }
}

pub fn readings(proxy: &Proxy) -> process::Family {
    process::Family::alone(proxy.pid())
}

pub fn descriptors(proxy: &Proxy) -> usize {
    readings(proxy).descriptors().unwrap() as usize
}

/// Sets a soft limit of the running proxy. `None` lifts it.
pub fn set_limit(proxy: &Proxy, resource: Resource, limit: Option<u64>) {
    let maximum = rustix::process::getrlimit(resource).maximum;
    let current = [limit, maximum].into_iter().flatten().min();
    prlimit(Pid::from_raw(proxy.pid().cast_signed()), resource, Rlimit { current, maximum }).unwrap();
}

/// Sends `start`, then `piece` over and over. False if the peer never closes the connection.
pub fn is_cut_off(mut to: impl Write, start: &[u8], piece: &[u8]) -> bool {
    let (block, started) = (piece.repeat((64 << 10) / piece.len() + 1), Instant::now());
    let mut outcome = to.write_all(start);
    while outcome.is_ok() && started.elapsed() < PATIENCE {
        outcome = to.write_all(&block);
    }
    outcome.is_err_and(|error| error.kind() != ErrorKind::WouldBlock)
}
