//! Putting in force what the store says, and ending the chains of the runs that have ended.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::sleep;

use super::controller::Controller;
use super::error::Error;
use super::fleet::Fleet;
use super::messages::ReplicaList;
use super::rule::RETRY;
use super::withdrawal::Withdrawal;
use crate::audit::{Action, Event};
use crate::proxy::{DrainState, Party};
use crate::state::{Run, RunError, TakenUp};
use crate::store::fleet::Enforcer;
use crate::store::{RunRow, StoredRun, Suspension, Version};

/// Thousands of runs may end at once, and a request's decision waits behind the ends that share its commit.
const ENDS_AT_ONCE: usize = 12;
const INTRODUCE_EVERY: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(5);

impl Controller {
    /// Gives the loops that must run for as long as the proxy serves. They start no task of their own.
    pub fn duties(self: &Arc<Self>) -> Vec<BoxFuture<'static, ()>> {
        let mut duties =
            vec![self.clone().keep_storing_withdrawals().boxed(), self.clone().keep_finishing_runs().boxed()];
        if let Some(Fleet { replica, .. }) = &self.fleet {
            duties.extend(replica.duties(self.clone()));
            duties.push(self.clone().keep_introducing().boxed());
        }
        duties
    }

    /// Catches up with the store, and with what the other replicas say of themselves.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.proxy.runs.store.catch_up().await?;
        self.introduce().await
    }

    /// None without a fleet.
    pub fn replicas(&self) -> Option<ReplicaList> {
        let fleet = self.fleet.as_ref()?;
        let own = self.describe_replica(fleet);
        Some(ReplicaList { replicas: [own].into_iter().chain(fleet.peers().iter().cloned()).collect() })
    }

    /// Stores a change to a run, and puts it in force. The caller has the run's turn.
    pub(super) async fn amend<T>(
        &self,
        run: &Arc<Run>,
        change: impl Fn(&mut StoredRun) -> T,
    ) -> Result<(Version, T), RunError> {
        let (row, outcome) = self.proxy.runs.amend(run, change).await?;
        self.under_policy(&row.run.env, |policy| {
            let has_moved = run.differs_by_a_move(&row.run);
            self.proxy.runs.take_up_amendment(run, &row, policy);
            ((), has_moved.then(|| run.clone()))
        });
        self.sweep_run(run);
        Ok((row.version, outcome))
    }

    /// Puts a run's row in force, and judges the connections that it concerns again.
    pub(super) fn take_up_run(&self, row: &RunRow) -> Result<(), RunError> {
        let taken_up = self.under_policy(&row.run.env, |policy| {
            let taken_up = self.proxy.runs.take_up(row, policy);
            let changed = match &taken_up {
                Ok(TakenUp::Started(run) | TakenUp::Changed(run)) => Some(run.clone()),
                _ => None,
            };
            (taken_up, changed)
        })?;
        // No open connection can hold the token of a run that is new here, but one may come from its address.
        if let Some(address) = row.run.spec.client.filter(|_| !matches!(taken_up, TakenUp::Changed(_))) {
            self.sweep_party(Party::Address(address.to_canonical()));
        }
        match taken_up {
            TakenUp::Nothing | TakenUp::Started(_) => {}
            TakenUp::Changed(run) | TakenUp::Ended(run) => self.sweep_run(&run),
            TakenUp::Revived => self.take_away_later(Withdrawal::Revived(row.run.clone().into())),
        }
        Ok(())
    }

    pub(super) async fn finish_runs(&self) {
        let finish = async |(run, why): &(Arc<Run>, _)| {
            match self.proxy.runs.finish(run, *why).await {
                // The log says itself that it is failing.
                Ok(_) | Err(RunError::Log(_)) => {}
                Err(error) => tracing::warn!("the run {} has ended, but {error}", run.id()),
            }
            self.proxy.snapshot().inspector.forget(run.id());
        };
        for runs in self.proxy.runs.due_to_finish().chunks(ENDS_AT_ONCE) {
            join_all(runs.iter().map(finish)).await;
        }
    }

    /// In a fleet it then tells the others, since no run gets its list while a replica could still add a chain.
    async fn keep_finishing_runs(self: Arc<Self>) {
        loop {
            self.run_ended.notified().await;
            let followed = self.fleet.as_ref().map(|fleet| (fleet, fleet.replica.followed()));
            self.finish_runs().await;
            if let Some((fleet, revision)) = followed {
                while self.proxy.process.chain.flush().await.is_err() {
                    sleep(RETRY).await;
                }
                fleet.replica.has_applied(revision);
            }
        }
    }

    async fn keep_introducing(self: Arc<Self>) {
        loop {
            sleep(INTRODUCE_EVERY).await;
            // While the store is away, the replica's other duties say so.
            let _ = self.introduce().await;
        }
    }

    async fn introduce(&self) -> Result<(), Error> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        fleet.introduce(&self.proxy, &self.describe_replica(fleet)).await?;
        self.update_guard(&self.host.lock());
        Ok(())
    }
}

#[async_trait]
impl Enforcer for Controller {
    fn take_up(&self, runs: &[RunRow], suspensions: &[Suspension]) {
        for row in runs {
            if let Err(error) = self.take_up_run(row) {
                tracing::warn!("the run {} is not served here: {error}", row.run.spec.id);
            }
        }
        if suspensions.iter().filter(|each| self.proxy.runs.take_up_suspension(each)).count() > 0 {
            self.sweep_all();
        }
    }

    fn has_followed(&self) {
        self.run_ended.notify_one();
    }

    async fn cut_every_flow(&self) {
        while self.proxy.has_flows() {
            crate::proxy::sweep(&self.proxy, DrainState::LogUnavailable);
            sleep(PAUSE).await;
        }
    }

    fn record(&self, action: &Action<'_>) {
        // After a shutdown has ended the chain, standard error alone tells of it.
        let _ = self.proxy.process.chain.append(Event::Control(action));
    }
}
