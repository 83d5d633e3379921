//! Starting up. Whatever can fail without touching the log comes first.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::task::JoinSet;

use super::activation::ActivatedSockets;
use super::handle::Server;
use super::listeners::{self, BindError, Listeners, Plan};
use super::policy_files::PolicyFiles;
use super::reload::Reloader;
use super::{api, housekeeping, metrics};
use crate::audit::record::{Action, RunKind, RunStart};
use crate::audit::{self, FolderError, Journal, JournalError, LogUnavailable, Opening, Receipt};
use crate::config::Config;
use crate::control::{Controller, descriptors};
use crate::policy::Local;
use crate::proxy::{PolicySnapshot, Process, Proof, Proxy, Seal, SnapshotError};
use crate::state::{Clients, RunError, Runs, Store, StoreError};
use crate::wire::RunId;

/// A proxy for many runs, as `serve` starts it.
pub struct Service {
    pub config: Config,
    /// The process's own run. Without one, a crashed process's is continued, or an id is made up.
    pub run: Option<RunId>,
    pub files: PolicyFiles,
    /// Whether a change to the files starts a reload.
    pub watch: bool,
    pub activated: ActivatedSockets,
}

/// A proxy for one run on one listener, as `exec` starts it. It has no store, metrics or control socket.
pub struct SingleRun {
    pub config: Config,
    pub run: RunId,
    pub labels: BTreeMap<String, String>,
    pub environment: String,
    pub expires: Option<Timestamp>,
    /// Made inside the sandbox's network namespace.
    pub listener: std::net::TcpListener,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Control(#[from] api::SocketError),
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

impl Service {
    /// Returns once `run_start` is written and connections are being accepted. The address is that of the metrics.
    pub async fn start(self) -> Result<(Server, Arc<Reloader>, Option<SocketAddr>), StartError> {
        let addresses = crate::net::try_own_addresses().map_err(StartError::OwnAddresses)?;
        let (snapshot, listeners) =
            (Arc::new(PolicySnapshot::new(self.config, None)?), Listeners::new(self.activated));
        let config = &snapshot.config;
        let plan = listeners.plan(config)?;
        let metrics = config.metrics.map(|address| listeners::bind(address, false, &listeners.activated));
        let (metrics_listener, metrics_address) = metrics.transpose()?.unzip();
        let (socket, api_listener) = config.control.as_deref().map(api::Socket::bind).transpose()?.unzip();

        let journal = Arc::new(Journal::open(&config.log)?);
        let store = open_store(config)?;
        let clients = Clients::restore(store.clone())?;
        let (id, opening) = choose_run(self.run, store.as_deref(), &journal).await?;
        let runs = Runs::restore(journal.clone(), store.clone(), |env| snapshot.run_policy(env)).await?;
        let (labels, listen) = (BTreeMap::new(), plan.addresses());
        let (chain, receipt) = journal.begin(&id, opening, &run_start(&snapshot, &labels, &listen))?;
        if let Some(store) = &store {
            store.set_process_run(Some(&id))?;
            for env in store.suspended()? {
                chain
                    .append("control", &Action::EnvStillSuspended { env: &env })
                    .map_err(|_| LogUnavailable)?;
            }
        }

        let proxy = Proxy::new(snapshot.clone(), journal, Process { id, chain, sealed: None }, runs, clients);
        proxy.replace_local(Local {
            listeners: listen.into_iter().chain(metrics_address).collect(),
            addresses,
        });
        warn_of_few_descriptors(config, proxy.runs.count());
        let mut server = launch(proxy, receipt, listeners.clone(), plan).await?;
        let (controller, files) = (server.controller.clone(), self.files.into());
        let reloader =
            Arc::new(Reloader { controller, listeners, files, counter: metrics::reload_counter() });
        server.control_socket = socket;
        if let Some(listener) = api_listener {
            server.tasks.spawn(api::serve(listener, server.controller.clone(), reloader.clone()));
        }
        if let Some(listener) = metrics_listener {
            server.tasks.spawn(metrics::serve(
                listener,
                server.controller.clone(),
                server.listeners.clone(),
                reloader.counter.clone(),
            ));
        }
        if self.watch {
            server.tasks.spawn(reloader.clone().watch());
        }
        Ok((server, reloader, metrics_address))
    }
}

impl SingleRun {
    pub async fn start(self) -> Result<Server, StartError> {
        let Self { mut config, run: id, labels, environment, expires, listener } = self;
        (config.metrics, config.control, config.log.stdout) = (None, None, false);
        let addresses = crate::net::try_own_addresses().map_err(StartError::OwnAddresses)?;
        let snapshot = Arc::new(PolicySnapshot::new(config, None)?);
        let plan = Plan::adopt(listener).map_err(StartError::Listener)?;

        let journal = Arc::new(Journal::open(&snapshot.config.log)?);
        let runs = Runs::restore(journal.clone(), None, |env| snapshot.run_policy(env)).await?;
        let listen = plan.addresses();
        let start = RunStart {
            kind: RunKind::Exec,
            env: Some(&environment),
            expires,
            ..run_start(&snapshot, &labels, &listen)
        };
        let (chain, receipt) = journal.begin(&id, Opening::Resume, &start)?;

        let sealed = Some(Seal { environment, expires, proof: Proof::generate() });
        let proxy =
            Proxy::new(snapshot, journal, Process { id, chain, sealed }, runs, Clients::one_for_all());
        // The listener is in another network, where nothing that outgate dials can arrive.
        proxy.replace_local(Local { listeners: Vec::new(), addresses });
        launch(proxy, receipt, Listeners::new(ActivatedSockets::default()), plan).await
    }
}

/// Starts the timers, waits for `run_start` to be written, and then accepts connections.
async fn launch(
    proxy: Arc<Proxy>,
    run_start: Receipt,
    listeners: Arc<Listeners>,
    plan: Plan,
) -> Result<Server, StartError> {
    let controller =
        Controller::new(proxy.clone(), plan.owners().into_iter().map(|(each, _)| each).collect());
    let mut tasks = JoinSet::new();
    tasks.spawn(housekeeping::sweep(controller.clone()));
    tasks.spawn(housekeeping::persist(controller.clone()));
    proxy.process.chain.commit(run_start).await?;
    proxy.set_capacity(descriptors::most_connections(proxy.runs.count()));
    listeners.accept_on(plan, &proxy);
    Ok(Server { controller, listeners, control_socket: None, tasks })
}

fn run_start<'a>(
    snapshot: &'a PolicySnapshot,
    labels: &'a BTreeMap<String, String>,
    listen: &'a [SocketAddr],
) -> RunStart<'a> {
    RunStart {
        version: env!("CARGO_PKG_VERSION"),
        kind: RunKind::Process,
        labels,
        terms: snapshot.in_force.record(),
        env: None,
        expires: None,
        client: None,
        listen: Some(listen),
    }
}

fn warn_of_few_descriptors(config: &Config, runs: usize) {
    let capacity = descriptors::most_connections(runs);
    if config.policy.environments.iter().any(|each| each.limits.connections as usize >= capacity) {
        tracing::warn!(
            "the limit on open files leaves room for {capacity} connections, which one client could fill; \
             raise `ulimit -Hn`, or lower limits.connections"
        );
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
