//! Starting up. Whatever can fail without touching the log comes first.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::listeners::{self, BindError, Listeners};
use super::metrics::{self, Metrics};
use super::{Launch, Server, Service, Shared, control, housekeeping, reload};
use crate::audit::record::{Action, RunKind, RunStart};
use crate::audit::{self, FolderError, Journal, JournalError, LogUnavailable, Opening};
use crate::config::Config;
use crate::proxy::{DrainState, PolicySnapshot, Process, Proof, Proxy, Seal, SnapshotError};
use crate::runs::{Clients, RunError, Runs, Store, StoreError};
use crate::wire::RunId;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Control(#[from] control::SocketError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Runs(#[from] RunError),
    #[error(transparent)]
    Log(#[from] LogUnavailable),
    #[error("cannot list this host's own addresses, which the guard must know: {0}; allow netlink sockets")]
    OwnAddresses(io::Error),
    #[error("cannot use the sandbox's listener: {0}")]
    Listener(io::Error),
}

impl Server {
    pub async fn start(launch: Launch) -> Result<Self, StartError> {
        Self::start_service(launch, Service::default()).await
    }

    /// Returns once `run_start` is written and connections are being accepted.
    pub async fn start_service(
        Launch { mut config, run, labels, sealed }: Launch,
        Service { files, watch, activated }: Service,
    ) -> Result<Self, StartError> {
        if sealed.is_some() {
            (config.metrics, config.control, config.log.stdout) = (None, None, false);
        }
        let own_addresses = crate::net::try_own_addresses().map_err(StartError::OwnAddresses)?;
        let snapshot = Arc::new(PolicySnapshot::new(config, None)?);
        let config = &snapshot.config;

        let (plan, seal) = match sealed {
            Some(super::Sealed { listener, environment, expires }) => {
                let plan = listeners::Plan::adopt(listener).map_err(StartError::Listener)?;
                (plan, Some(Seal { environment, expires, proof: Proof::generate() }))
            }
            None => (Listeners::default().plan(config, &activated)?, None),
        };
        let metrics_listener =
            config.metrics.map(|address| listeners::bind(address, false, &activated)).transpose()?;
        let control = config.control.as_deref().map(control::Socket::bind).transpose()?;

        let journal = Arc::new(Journal::open(&config.log)?);
        let store = if seal.is_some() { None } else { open_store(config)? };
        let clients = if seal.is_some() { Clients::one_for_all() } else { Clients::restore(store.clone())? };
        let (id, opening) = choose_run(run, store.as_deref(), &journal).await?;
        let runs =
            Runs::restore(journal.clone(), store.clone(), |environment| snapshot.grant(environment)).await?;
        let start = RunStart {
            version: env!("CARGO_PKG_VERSION"),
            kind: if seal.is_some() { RunKind::Exec } else { RunKind::Process },
            labels: &labels,
            terms: snapshot.in_force.record(),
            env: seal.as_ref().map(|seal| seal.environment.as_str()),
            expires: seal.as_ref().and_then(|seal| seal.expires),
            client: None,
            listen: Some(&plan.addresses()),
        };
        let (chain, receipt) = journal.begin(&id, opening, &start)?;
        if let Some(store) = &store {
            store.set_process_run(Some(&id))?;
            for env in store.suspended()? {
                chain
                    .append("control", &Action::EnvStillSuspended { env: &env })
                    .map_err(|_| LogUnavailable)?;
            }
        }

        let proxy = Proxy::new(snapshot.clone(), journal, Process { id, chain, sealed: seal }, runs, clients);
        let shared = Arc::new(Shared {
            metrics: Metrics::new(&proxy),
            metrics_address: metrics_listener.as_ref().map(|(_, address)| *address),
            proxy,
            store,
            listeners: Mutex::default(),
            activated,
            files: files.map(tokio::sync::Mutex::new),
            pressure: Mutex::new(DrainState::Serving),
            turn: tokio::sync::Mutex::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(housekeeping::keep_watch(shared.clone()));
        tasks.spawn(housekeeping::keep_books(shared.clone()));
        shared.proxy.process.chain.commit(receipt).await?;

        shared.learn_local(&plan.addresses(), own_addresses);
        let capacity = housekeeping::size_capacity(&shared.proxy);
        let one_may_fill =
            config.policy.environments.iter().any(|each| each.limits.connections as usize >= capacity);
        if one_may_fill && shared.proxy.process.sealed.is_none() {
            tracing::warn!(
                "the limit on open files leaves room for {capacity} connections, which one client could fill; \
                 raise `ulimit -Hn`, or lower limits.connections"
            );
        }
        shared.listeners.lock().apply(plan, &shared.proxy);
        if let Some((listener, _)) = metrics_listener {
            tasks.spawn(metrics::serve(listener, shared.clone()));
        }
        if watch {
            tasks.spawn(reload::watch(shared.clone()));
        }
        let control = control.map(|(socket, listener)| {
            tasks.spawn(control::serve(listener, shared.clone()));
            socket
        });
        Ok(Self { shared, control, _tasks: tasks })
    }
}

/// Processes may share a log folder, but only one holds its runs, and only that one may be controlled.
fn open_store(config: &Config) -> Result<Option<Arc<Store>>, StoreError> {
    let Some(folder) = &config.log.dir else { return Ok(None) };
    match Store::open(folder, config.log.sync) {
        Err(StoreError::Locked(state)) if config.control.is_none() => {
            let state = state.display();
            tracing::warn!(
                "another outgate holds {state}, so this one has no runs or suspensions, and saves no budgets"
            );
            Ok(None)
        }
        opened => opened.map(|store| Some(Arc::new(store))),
    }
}

/// A process that crashed is continued, unless this one is given another id.
async fn choose_run(
    given: Option<RunId>,
    store: Option<&Store>,
    journal: &Journal,
) -> Result<(RunId, Opening), StartError> {
    let Some(store) = store else {
        return Ok(given.map_or_else(|| (audit::new_run_id(), Opening::Fresh), |id| (id, Opening::Resume)));
    };
    match (given, store.process_run()?) {
        (Some(given), _) if store.has_run(&given) => Err(RunError::Used(given).into()),
        (Some(given), Some(crashed)) if given != crashed => {
            journal.end_abandoned(&crashed).await?;
            Ok((given, Opening::Resume))
        }
        (Some(id), _) | (None, Some(id)) => Ok((id, Opening::Resume)),
        (None, None) => Ok((audit::new_run_id(), Opening::Fresh)),
    }
}
