//! Entering a fleet, and pruning its store.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::audit::{self, Journal};
use crate::config::store::StoreSettings;
use crate::control::Controller;
use crate::control::messages::ReplicaState;
use crate::net::ca::Authority;
use crate::proxy::PolicySnapshot;
use crate::store::DatabaseError;
use crate::store::fleet::Replica;
use crate::store::postgres::{self, Archive, Postgres};

const SHORTEST_PRUNING_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PRUNING_PAUSE: Duration = Duration::from_hours(1);
const SETTLING_PAUSE: Duration = Duration::from_millis(100);
/// A start gives up after this many turns have failed, which outlasts another program's short lock.
const TRIES: usize = 3;

/// Makes or migrates the schema, and gives the CA that the fleet shares.
pub(super) async fn connect(settings: &StoreSettings) -> Result<(Postgres, Authority), Box<dyn Error>> {
    let database =
        Postgres::open(settings.clone()).await.map_err(|error| format!("cannot use {settings}: {error}"))?;
    let bundle =
        zeroize::Zeroizing::new(database.agree_on("inspection_ca", &Authority::new_bundle()?).await?);
    Ok((database, Authority::from_bundle(&bundle)?))
}

/// Makes this process's replica, unless its key or its CA differs from those of the others.
pub(super) async fn enter(
    database: Postgres,
    journal: &Journal,
    snapshot: &PolicySnapshot,
) -> Result<Arc<Replica>, Box<dyn Error>> {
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
    Ok(Replica::new(Arc::new(database), outbox.clone(), journal.key().cloned()))
}

/// Waits until the replica has followed the store. After a failover, that includes the wait for the others.
pub(super) async fn await_service(replica: &Replica) -> Result<(), DatabaseError> {
    let mut failures = 0;
    loop {
        match replica.next_turn().await {
            Err(DatabaseError::Unsettled(_)) => {}
            Err(_) if failures + 1 < TRIES => failures += 1,
            outcome => return outcome,
        }
        sleep(SETTLING_PAUSE).await;
    }
}

/// Removes what is older than `log.retain` from the store, on a connection of its own.
pub(super) async fn prune(controller: Arc<Controller>, settings: StoreSettings, retain: Duration) {
    loop {
        let settings = settings.clone();
        let key = controller.proxy.journal.key().cloned();
        let prune = move || postgres::prune(&Archive::open(settings)?, retain, key.as_deref(), false);
        if let Ok(Err(error)) = spawn_blocking(prune).await {
            tracing::warn!("old logs were not pruned: {error}");
        }
        sleep((retain / 10).clamp(SHORTEST_PRUNING_PAUSE, LONGEST_PRUNING_PAUSE)).await;
    }
}
