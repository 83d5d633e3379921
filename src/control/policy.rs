//! Putting a new policy in force.

use std::sync::Arc;

use futures_util::future::join_all;

use super::controller::Controller;
use super::error::Error;
use crate::audit::{Actor, Event, PolicyChange, Receipt};
use crate::proxy::{Listener, Owner, PolicySnapshot};
use crate::state::{Run, RunPolicy};

/// Each run's record of a reload holds all its rules. They are written whenever this much has gathered.
const MAX_QUEUED_BYTES: u64 = 1 << 20;

/// A policy that is loaded, and whose listeners are bound, so that nothing more can fail.
pub struct Reload {
    pub snapshot: Arc<PolicySnapshot>,
    /// Each listener comes with the owner that the new policy gives it.
    pub listeners: Vec<(Arc<Listener>, Owner)>,
}

impl Controller {
    /// Every chain whose policy changes is told first, so that no decision names a policy that its chain has not
    /// shown. The caller makes one reload at a time.
    pub async fn reload(&self, Reload { snapshot, listeners }: Reload, by: &Actor) -> Result<(), Error> {
        self.command("reload", by, async {
            self.check_not_draining()?;
            *self.upcoming.lock() = Some((snapshot.clone(), by.clone()));
            self.announce_to_all().await;
            let change = PolicyChange::Reload { by, terms: snapshot.in_force.record() };
            // The error is ignored: only the shutdown ends this chain, and no reload comes after it.
            let _ = self.proxy.process.chain.append(Event::Policy(&change));
            self.swap(snapshot, listeners);
            self.end_grants_that_cannot_hold();
            self.sweep_all();
            self.proxy.journal.maintain();
            // If the log is failing, the record stays queued, and no traffic flows until it is written.
            let _ = self.proxy.process.chain.flush().await;
            Ok(())
        })
        .await
    }

    /// Has `change` open or move a run under the policy of `env`. If a reload is under way, the run that `change`
    /// gives back is told of that too, since the announcement may have passed it by.
    pub(super) fn under_policy<T>(
        &self,
        env: &Arc<str>,
        change: impl FnOnce(&RunPolicy<'_>) -> (T, Option<Arc<Run>>),
    ) -> T {
        let upcoming = self.upcoming.lock();
        let (outcome, changed) = change(&self.proxy.snapshot().run_policy(env.clone()));
        if let Some((run, (snapshot, by))) = changed.zip(upcoming.as_ref()) {
            self.announce(&run, snapshot, by);
        }
        outcome
    }

    async fn announce_to_all(&self) {
        let mut queued = Vec::new();
        let mut queued_bytes = 0;
        for run in self.proxy.runs.live_and_starting() {
            let receipt =
                self.upcoming.lock().as_ref().and_then(|(snapshot, by)| self.announce(&run, snapshot, by));
            if let Some(receipt) = receipt {
                queued_bytes += receipt.len;
                queued.push(async move { run.chain.commit(receipt).await });
            }
            if queued_bytes >= MAX_QUEUED_BYTES {
                join_all(std::mem::take(&mut queued)).await;
                queued_bytes = 0;
            }
        }
    }

    fn announce(&self, run: &Run, snapshot: &PolicySnapshot, by: &Actor) -> Option<Receipt> {
        let before = self.proxy.snapshot();
        let rules = run.rules();
        let [old, new] = [&*before, snapshot]
            .map(|snapshot| snapshot.run_policy(run.environment()).record(&run.spec, rules.as_ref()));
        if (old.policy, old.tokenless) == (new.policy, new.tokenless) {
            return None;
        }
        run.chain.append_if_begun(Event::Policy(&PolicyChange::Reload { by, terms: new })).ok()
    }

    fn swap(&self, snapshot: Arc<PolicySnapshot>, listeners: Vec<(Arc<Listener>, Owner)>) {
        let mut upcoming = self.upcoming.lock();
        let mut host = self.host.lock();
        host.listeners = listeners.iter().map(|(listener, _)| listener.clone()).collect();
        self.update_guard(&host);
        self.proxy.replace_snapshot(snapshot);
        for (listener, owner) in listeners {
            *listener.owner.write() = owner;
        }
        *upcoming = None;
    }
}
