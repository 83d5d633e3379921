//! Putting a new policy in force.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::audit::{Actor, Event, PolicyChange};
use crate::proxy::{Listener, Owner, PolicySnapshot, Proxy};

/// Each run's record of a reload holds all its rules. They are written whenever this much has gathered.
const MAX_QUEUED_BYTES: u64 = 1 << 20;

/// A policy that is loaded, and whose listeners are bound, so that nothing more can fail.
pub struct Reload {
    pub snapshot: Arc<PolicySnapshot>,
    /// Each listener comes with the owner that the new policy gives it.
    pub listeners: Vec<(Arc<Listener>, Owner)>,
}

/// Tells every chain whose policy changes. This comes before the change itself, so that no decision
/// names a policy that its chain has not shown.
pub(super) async fn announce(proxy: &Proxy, snapshot: &Arc<PolicySnapshot>, by: &Actor) {
    let before = proxy.snapshot();
    let mut queued = Vec::new();
    let mut queued_bytes = 0;
    for run in proxy.runs.live() {
        let [old, new] =
            [&before, snapshot].map(|snapshot| snapshot.run_policy(run.environment()).record(&run.spec));
        if (old.policy, old.tokenless) != (new.policy, new.tokenless)
            && let Ok(receipt) =
                run.chain.append_if_begun(Event::Policy(&PolicyChange::Reload { by, terms: new }))
        {
            queued_bytes += receipt.len;
            queued.push(async move { run.chain.commit(receipt).await });
        }
        if queued_bytes >= MAX_QUEUED_BYTES {
            join_all(std::mem::take(&mut queued)).await;
            queued_bytes = 0;
        }
    }
    let change = PolicyChange::Reload { by, terms: snapshot.in_force.record() };
    // The error is ignored: only the shutdown ends this chain, and no reload comes after it.
    let _ = proxy.process.chain.append(Event::Policy(&change));
}
