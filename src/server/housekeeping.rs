//! Whatever is due by the clock, and not by a client.

use std::net::{IpAddr, SocketAddr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use super::Shared;
use crate::policy::Local;
use crate::proxy::{DrainState, Proxy};
use crate::wire::Reason;

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 3;
const SETTLE_EVERY: Duration = Duration::from_secs(1);
/// How long open connections go on once the log has failed.
const LOG_GRACE: Duration = Duration::from_secs(5);
/// Descriptors kept from clients: for pipes, look-ups, reloads and the control socket. Never over a
/// quarter of the limit.
const RESERVED_DESCRIPTORS: usize = 256;

/// Writes and seals the log, and sweeps the connections.
pub(super) async fn keep_watch(shared: Arc<Shared>) {
    let proxy = &shared.proxy;
    let mut failing_since = None;
    for tick in 1_u64.. {
        tokio::time::sleep(TICK).await;
        // If this task died, nothing would ever be cut again.
        let _reported_by_the_panic_hook = catch_unwind(AssertUnwindSafe(|| {
            proxy.journal.maintain();
            failing_since = proxy.journal.is_failing().then(|| failing_since.unwrap_or_else(Instant::now));
            if tick % TICKS_PER_SWEEP == 0 {
                shared.end_expired_runs();
                match failing_since {
                    Some(since) if since.elapsed() >= LOG_GRACE => {
                        crate::proxy::sweep(proxy, DrainState::CutAll(Reason::LogUnavailable))
                    }
                    _ => shared.sweep(),
                }
            }
        }));
    }
}

/// Settles the accounts, and looks at the host again. It touches many files, so it has a thread.
pub(super) async fn keep_books(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SETTLE_EVERY).await;
        let shared = shared.clone();
        let settling = tokio::task::spawn_blocking(move || {
            let proxy = &shared.proxy;
            // While the log fails, counts take no more memory as they grow, and records would.
            if !proxy.journal.is_failing() {
                proxy.runs.settle();
                proxy.clients.settle(&proxy.process.chain, crate::audit::now());
            }
            crate::net::release_idle_pipes();
            size_capacity(proxy);
            shared.refresh_local();
        });
        let _reported_by_the_panic_hook = settling.await;
    }
}

/// A connection takes two descriptors, and a run's log one. The limit can be changed from outside.
pub(super) fn size_capacity(proxy: &Proxy) -> usize {
    let capacity = spare_descriptors().saturating_sub(proxy.runs.count()) / 2;
    proxy.set_capacity(capacity);
    capacity
}

/// As many runs as can each have their log and one connection.
pub(super) fn most_runs() -> usize {
    spare_descriptors() / 3
}

fn spare_descriptors() -> usize {
    let limit =
        getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    limit - RESERVED_DESCRIPTORS.min(limit / 4)
}

impl Shared {
    /// Tells the guard where this host listens and which addresses it has.
    pub(super) fn learn_local(&self, proxy_listeners: &[SocketAddr], addresses: Vec<IpAddr>) {
        // A sandbox's listener is in another network, where nothing that outgate dials can arrive.
        let reachable = proxy_listeners.iter().filter(|_| self.proxy.process.sealed.is_none());
        let listeners: Vec<_> = reachable.copied().chain(self.metrics_address).collect();
        let known = self.proxy.local();
        if (&known.listeners, &known.addresses) != (&listeners, &addresses) {
            self.proxy.replace_local(Local { listeners, addresses });
        }
    }

    /// Interfaces come and go. If they cannot be listed just now, the last list stands.
    fn refresh_local(&self) {
        let listeners = self.listeners.lock();
        if let Some(addresses) = crate::net::try_own_addresses().ok().filter(|_| !self.is_stopping()) {
            let bound: Vec<_> = listeners.listening().iter().map(|each| each.address).collect();
            self.learn_local(&bound, addresses);
        }
    }
}
