//! The work that is due by the clock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::control::{Controller, descriptors};
use crate::proxy::DrainState;

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 3;
const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// How long open connections go on once the log has failed.
const LOG_GRACE: Duration = Duration::from_secs(5);

/// Writes and signs the log, and sweeps the connections.
pub(super) async fn sweep(controller: Arc<Controller>) {
    let proxy = &controller.proxy;
    let mut failing_since = None;
    for tick in 1_u64.. {
        tokio::time::sleep(TICK).await;
        // If this task died, nothing would ever be cut again. The panic hook reports a panic.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            proxy.journal.maintain();
            failing_since = proxy.journal.is_failing().then(|| failing_since.unwrap_or_else(Instant::now));
            if tick % TICKS_PER_SWEEP == 0 {
                if proxy.journal.has_lapsed()
                    || failing_since.is_some_and(|since| since.elapsed() >= LOG_GRACE)
                {
                    crate::proxy::sweep(proxy, DrainState::LogUnavailable);
                }
                controller.tick();
            }
        }));
    }
}

/// Stores the accounts, and looks at the host again. That touches many files, so it has a thread.
pub(super) async fn persist(controller: Arc<Controller>) {
    loop {
        tokio::time::sleep(FLUSH_EVERY).await;
        let controller = controller.clone();
        // The panic hook reports a panic, and the next second tries again.
        let _ = tokio::task::spawn_blocking(move || {
            let proxy = &controller.proxy;
            // Nothing is flushed while the log fails: a count takes no more memory as it grows, whereas
            // queued records would.
            if !proxy.journal.is_failing() {
                proxy.runs.flush();
                proxy.process.account.flush(&proxy.process.chain, None);
                proxy.clients.flush(&proxy.process.chain, crate::audit::now());
            }
            proxy.runs.store.maintain();
            crate::net::release_idle_pipes();
            proxy.set_capacity(descriptors::most_connections(proxy));
            // Interfaces come and go. If they cannot be listed just now, the last list stands.
            if let Ok(addresses) = crate::net::try_own_addresses() {
                controller.set_host_addresses(addresses);
            }
        })
        .await;
    }
}
