//! A replica as its proxy's [`Store`].

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;

use super::replica::Replica;
use crate::audit::Totals;
use crate::store::quota::Backing;
use crate::store::{Change, Closed, Effect, Owner, Quota, Store, StoreError, Usage, Version};
use crate::wire::RunId;

#[async_trait]
impl Store for Replica {
    async fn save(&self, change: Change) -> Result<Version, StoreError> {
        self.save_change(change).await
    }

    fn quota(&self, owner: Owner<'_>, spent: Usage) -> Arc<Quota> {
        let account = match owner {
            Owner::Run(run) => format!("run {run}"),
            Owner::Client(address) => address.to_string(),
        };
        let quota = Quota::new(spent, Backing::Fleet { account, due: self.due_quotas.sender.clone() });
        self.quotas.lock().push(Arc::downgrade(&quota));
        quota
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn has_run(&self, run: &RunId) -> Result<bool, StoreError> {
        Ok(self.database.has_run(run).await?)
    }

    async fn catch_up(&self) -> Result<(), StoreError> {
        Ok(self.follow_now().await?)
    }

    async fn spread(&self, version: Version, effect: Effect) -> Vec<String> {
        self.await_peers(version, effect).await
    }

    async fn spent_elsewhere(&self, runs: &[RunId]) -> Result<HashMap<RunId, Usage>, StoreError> {
        Ok(self.database.spent_elsewhere(&self.name(), runs).await?)
    }

    async fn await_closing(&self, run: &RunId, _: Totals) -> Result<Closed, StoreError> {
        Ok(self.await_list(run).await?)
    }

    /// If this fails, the others take the replica for crashed.
    async fn end_process(&self) -> Result<(), StoreError> {
        self.has_left.store(true, Ordering::Relaxed);
        self.give_back_leases().await?;
        // No replica may be left that has seen these runs live.
        self.close_runs(&mut BTreeMap::new()).await?;
        Ok(self.database.leave(&self.seat()?).await?)
    }
}
