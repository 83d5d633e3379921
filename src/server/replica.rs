//! What a replica does for its fleet: entering it, keeping in step, and tidying up after the others.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::audit::outbox::Duty;
use crate::audit::{self, Actor, Journal};
use crate::config::store::StoreSettings;
use crate::control::messages::ReplicaState;
use crate::control::{Command, Controller, Fleet};
use crate::database::{self, Archive, Database, DatabaseError};
use crate::net::ca::Authority;
use crate::proxy::PolicySnapshot;
use crate::state::{Leases, RunError, SharedStore};

/// The store notifies replicas of a change at once. They also ask this often, as a heartbeat and in case a
/// notice was lost.
const BEAT_EVERY: Duration = Duration::from_millis(500);
/// Changes that come in a flood are taken up together.
const PAUSE: Duration = Duration::from_millis(5);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const TIDYINGS_PER_FORGETTING: u64 = 600;
const LONGEST_PRUNING_PAUSE: Duration = Duration::from_hours(1);

/// Makes or migrates the schema, and gives the CA that the fleet shares.
pub(super) async fn connect(settings: &StoreSettings) -> Result<(Arc<Database>, Authority), Box<dyn Error>> {
    let database = Arc::new(Database::new(settings.clone())?);
    database::migrate(&database).await.map_err(|error| format!("cannot use {settings}: {error}"))?;
    let bundle =
        zeroize::Zeroizing::new(database.agree_on("inspection_ca", &Authority::new_bundle()?).await?);
    Ok((database, Authority::from_bundle(&bundle)?))
}

/// Registers this replica, and starts the tasks that write its log and renew its leases.
pub(super) async fn enter(
    database: Arc<Database>,
    journal: &Journal,
    snapshot: &PolicySnapshot,
    tasks: &mut JoinSet<()>,
) -> Result<SharedStore, Box<dyn Error>> {
    let key = journal.public_key().map(|key| key.to_string());
    let ca = snapshot.inspector.ca_pem().map(|pem| audit::sha256_hex(pem.as_bytes()));
    for peer in database
        .answering()
        .await?
        .iter()
        .filter_map(|about| serde_json::from_str::<ReplicaState>(about).ok())
    {
        let differs = [
            ("log.key", peer.key != key),
            ("tls.ca", peer.ca_sha256.zip(ca.as_ref()).is_some_and(|(a, b)| a != *b)),
        ];
        if let Some((setting, _)) = differs.into_iter().find(|(_, differs)| *differs) {
            let peer = peer.replica;
            return Err(format!("`{setting}` differs from that of the replica {peer}; give all the same, or stop the others first").into());
        }
    }
    let outbox = journal.outbox().ok_or("a replica's journal has an outbox")?;
    database.register(&outbox.replica()).await?;
    let leases = Leases::new(database.clone(), outbox.clone());
    tasks.spawn(database::write_log(database.clone(), outbox.clone()));
    tasks.spawn(leases.clone().renew());
    Ok(SharedStore { database, leases })
}

/// Follows the store's changes. While that fails, traffic stops: a replica that cannot hear of a stop must
/// let nothing through.
pub(super) async fn keep_in_step(controller: Arc<Controller>) {
    let Some(Fleet { store: SharedStore { database, .. }, outbox, .. }) = &controller.fleet else { return };
    loop {
        let _ = timeout(BEAT_EVERY, database.changed.notified()).await;
        let error = controller.synchronize().await.err();
        database.report(outbox, Duty::Following, error.as_ref().map(|error| error as _));
        if let Some(RunError::Database(DatabaseError::Fenced)) = error {
            // After a failure, the next beat finds the replica fenced again.
            let _ = controller.rejoin().await;
        }
        sleep(PAUSE).await;
    }
}

/// Fences dead replicas, and closes crashed chains and ended runs. Every replica does this, and each step is
/// safe to do twice.
pub(super) async fn tidy(controller: Arc<Controller>) {
    let Some(Fleet { store: SharedStore { database, leases }, .. }) = &controller.fleet else { return };
    let proxy = &controller.proxy;
    let key = proxy.journal.key().map(Arc::as_ref);
    for round in 0_u64.. {
        sleep(TIDY_EVERY).await;
        if proxy.journal.is_failing() {
            continue;
        }
        // The store may have been away when a run's time ran out.
        if proxy.runs.live().iter().any(|run| !run.is_live(audit::now())) {
            let _ = controller.apply(Command::ExpireRuns, &Actor::outgate()).await;
        }
        let tidied = async {
            database.fence_the_dead().await?;
            database::close_crashed_chains(database, key).await?;
            database::close_runs(database, key).await?;
            if round % TIDYINGS_PER_FORGETTING == 0 { leases.forget_old().await } else { Ok(()) }
        };
        if let Err(error) = tidied.await {
            tracing::warn!("ended runs and dead replicas were not closed: {error}");
        }
    }
}

/// Removes what is older than `log.retain` from the store, on a connection of its own.
pub(super) async fn prune(controller: Arc<Controller>, settings: StoreSettings, retain: Duration) {
    loop {
        let settings = settings.clone();
        let key = controller.proxy.journal.key().cloned();
        let prune = move || database::prune(&Archive::open(settings)?, retain, key.as_deref(), false);
        if let Ok(Err(error)) = spawn_blocking(prune).await {
            tracing::warn!("old logs were not pruned: {error}");
        }
        sleep((retain / 10).clamp(TIDY_EVERY, LONGEST_PRUNING_PAUSE)).await;
    }
}
