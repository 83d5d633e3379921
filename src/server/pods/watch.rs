//! Ending a pod's run once the pod has finished, or is gone.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::cluster::Cluster;
use crate::control::{Controller, Pod};
use crate::net::ServiceError;
use crate::wire::RunId;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

/// Watches each service account that the policy lists, or that a live run came from.
pub(in crate::server) async fn end_runs_with_their_pods(cluster: Arc<Cluster>, controller: Arc<Controller>) {
    let mut watches = HashMap::<String, JoinSet<()>>::new();
    loop {
        let mut accounts: BTreeSet<_> =
            controller.proxy.snapshot().config.policy.service_accounts().cloned().collect();
        accounts.extend(controller.proxy.runs.live().iter().filter_map(|run| Pod::account_of(run)));
        watches.retain(|account, _| accounts.contains(account));
        for account in accounts {
            let start = |account: &String| {
                JoinSet::from_iter([watch(cluster.clone(), controller.clone(), account.clone())])
            };
            watches.entry(account).or_insert_with_key(start);
        }
        sleep(LOOK_EVERY).await;
    }
}

async fn watch(cluster: Arc<Cluster>, controller: Arc<Controller>, account: String) {
    loop {
        let failure = list_and_watch(&cluster, &controller, &account).await.err();
        if let Some(error) = &failure {
            tracing::warn!(
                "cannot watch the pods of {account}, so their runs end only with their ttl: {error}"
            );
        }
        sleep(if failure.is_some() { RETRY } else { LOOK_EVERY }).await;
    }
}

async fn list_and_watch(
    cluster: &Cluster,
    controller: &Arc<Controller>,
    account: &str,
) -> Result<(), ServiceError> {
    // The runs come first, since a pod that joins after the listing is not in it.
    let mut runs = controller.proxy.runs.live();
    runs.retain(|run| Pod::account_of(run).as_deref() == Some(account));
    let running = cluster.running(account).await?;
    end(
        controller,
        runs.iter().map(|run| run.id().clone()).filter(|id| !running.runs.contains(id)).collect(),
    )
    .await?;

    let mut watch = cluster.watch(account, &running).await?;
    while let Some(ended) = watch.next_ended().await? {
        end(controller, ended).await?;
    }
    Ok(())
}

async fn end(controller: &Controller, runs: Vec<RunId>) -> Result<(), ServiceError> {
    Ok(controller.end_pods(&runs).await.map_err(|error| error.to_string())?)
}
