//! Starting up. Whatever can fail without touching the log comes first.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::task::JoinSet;

use super::activation::ActivatedSockets;
use super::confined::Guarded;
use super::console::{self, Console};
use super::handle::Server;
use super::listeners::{self, Listeners, Plan};
use super::pods::{self, Cluster};
use super::policy_files::PolicyFiles;
use super::reload::Reloader;
use super::{api, housekeeping, metrics, notify, replica};
use crate::audit::record::RunKind;
use crate::audit::{self, Journal, Receipt, StartMode};
use crate::config::Config;
use crate::control::{Controller, Host, Services, descriptors};
use crate::net::ca::Authority;
use crate::net::trust_folder;
use crate::proxy::{Listener, Owner, PolicySnapshot, Proof, Proxy};
use crate::state::{Account, Clients, NewRun, RunError, Runs};
use crate::store::{Folder, Kept, Nowhere, RunSpec, Store, StoreError};
use crate::wire::RunId;

/// A proxy for many runs, as `serve` starts it.
pub struct Service {
    pub config: Config,
    /// This is the id of the process's own run. Without one, the run of a crashed process is continued, or an
    /// id is made up.
    pub run: Option<RunId>,
    pub files: PolicyFiles,
    /// Whether a change to the files starts a reload.
    pub watch: bool,
    /// The folder in which sandboxes find the roots to trust.
    pub trust_dir: Option<PathBuf>,
    pub activated: ActivatedSockets,
}

/// A proxy for one run on one listener, as `exec` starts it. It has no store or metrics.
pub struct SingleRun {
    /// The caller must have passed this through [`confine`](super::confine).
    pub config: Config,
    pub files: PolicyFiles,
    pub control: Vec<api::Socket>,
    pub run: RunId,
    pub labels: BTreeMap<String, String>,
    pub environment: String,
    pub expires: Option<Timestamp>,
    /// The listener was made inside the sandbox's network namespace.
    pub listener: std::net::TcpListener,
}

/// Why a proxy did not start, and the fix. Callers only print it.
type StartError = Box<dyn std::error::Error>;

impl Service {
    /// Returns once `run_start` is written and connections are being accepted.
    pub async fn start(self) -> Result<(Server, Arc<Reloader>), StartError> {
        let addresses = own_addresses()?;
        let (database, ca) = match &self.config.store {
            Some(settings) => Some(replica::connect(settings).await?).unzip(),
            None => (None, None),
        };
        let snapshot = Arc::new(PolicySnapshot::with_shared_ca(self.config, ca)?);
        let listeners = Listeners::new(self.activated);
        let config = &snapshot.config;
        let plan = listeners.plan(config)?;
        let metrics = config.metrics.map(|address| listeners::bind(address, false, &listeners.activated));
        let (metrics_listener, metrics_address) = metrics.transpose()?.unzip();
        let dns = config.transparent.as_ref().map(|each| (each.address, each.dns_port).into());
        let dns = dns.map(|address| listeners::bind_dns(address, &listeners.activated)).transpose()?;
        let socket = config.control.as_deref().map(api::Socket::bind).transpose()?;
        let console = config
            .console
            .as_ref()
            .map(|settings| console::Listener::bind(settings, &listeners.activated))
            .transpose()?;

        let cluster = config.kubernetes.as_ref().map(Cluster::new).transpose()?.map(Arc::new);
        let join =
            config.kubernetes.as_ref().map(|each| listeners::bind(each.listen, false, &listeners.activated));
        let (join_listener, join_address) = join.transpose()?.unzip();

        // This comes after the CA and the control socket, so that a folder which holds either is refused.
        if let Some(folder) = &self.trust_dir {
            trust_folder::publish(folder, snapshot.inspector.ca_pem(), &config.tls.trust)?;
        }

        let journal = Arc::new(if database.is_some() {
            Journal::open_shared(&config.log)
        } else {
            Journal::open(&config.log)
        }?);
        let console = console.map(|console| console.read_from(config, &journal)).transpose()?;
        let (store, mut kept, replica): (Arc<dyn Store>, _, _) = match database {
            Some(database) => {
                let replica = replica::enter(database, &journal, &snapshot).await?;
                (replica.clone(), Kept::default(), Some(replica))
            }
            None => open_folder(config).map(|(store, kept)| (store, kept, None))?,
        };
        let clients = Clients::restore(store.clone(), std::mem::take(&mut kept.clients));
        let (id, start_mode) = choose_run(self.run, kept.crashed_process.take(), &*store, &journal).await?;
        let runs = Runs::restore(journal.clone(), store, kept, |env| snapshot.run_policy(env)).await?;

        let bound: Vec<_> = plan.owners().into_iter().map(|(listener, _)| listener).collect();
        let listen: Vec<_> = bound.iter().map(|listener| listener.address).collect();
        let spec = RunSpec::new(id);
        let policy = snapshot.in_force.record();
        let process =
            NewRun { spec, kind: RunKind::Process, environment: None, policy, listen: Some(&listen) };
        let (process, receipt) = process.begin(&journal, start_mode, Account::unstored())?;
        runs.remember_process(&process)?;

        let proxy = Proxy::new(snapshot.clone(), journal, process, runs, clients);
        warn_of_few_descriptors(&proxy);
        let services = Services {
            metrics: metrics_address,
            console: console.as_ref().map(Console::address),
            join: join_address,
        };
        let controller = Controller::new(proxy, Host { listeners: bound, services, addresses }, replica);
        let mut server = launch(controller, receipt, listeners.clone(), plan).await?;
        if let Some((settings, retain)) = config.store.clone().zip(config.log.retain) {
            server.tasks.spawn(replica::prune(server.controller.clone(), settings, retain));
        }

        let controller = server.controller.clone();
        let files = self.files.into();
        let reloader = Arc::new(Reloader {
            controller,
            listeners,
            files,
            counter: metrics::reload_counter(),
            guarded: None,
            trust_dir: self.trust_dir,
        });
        open_controls(&mut server, reloader.clone(), socket.into_iter().collect(), console)?;
        if let Some(listener) = metrics_listener {
            let controller = server.controller.clone();
            let listeners = server.listeners.clone();
            server.tasks.spawn(metrics::serve(listener, controller, listeners, reloader.counter.clone()));
        }
        if let Some((udp, tcp, address)) = dns {
            tracing::info!("answering DNS on {address}");
            server.tasks.spawn(crate::net::answer_dns(udp, tcp, address.ip()));
        }
        if let Some((listener, cluster)) = join_listener.zip(cluster) {
            server.tasks.spawn(pods::serve(listener, cluster.clone(), server.controller.clone()));
            server.tasks.spawn(pods::end_runs_with_their_pods(cluster, server.controller.clone()));
        }
        if self.watch {
            server.tasks.spawn(reloader.clone().watch());
        }
        Ok((server, reloader))
    }
}

impl SingleRun {
    pub async fn start(self) -> Result<Server, StartError> {
        let Self { config, files, control, run, labels, environment, expires, listener } = self;
        let guarded = Guarded::of(&config, &environment);
        let listeners = Listeners::new(ActivatedSockets::default());
        let console = config
            .console
            .as_ref()
            .map(|settings| console::Listener::bind(settings, &listeners.activated))
            .transpose()?;
        let addresses = own_addresses()?;
        let snapshot = Arc::new(PolicySnapshot::new(config, None)?);
        let (socket, address) = listeners::prepare(listener)
            .map_err(|error| format!("cannot use the sandbox's listener: {error}"))?;

        let journal = Arc::new(Journal::open(&snapshot.config.log)?);
        let console = console.map(|console| console.read_from(&snapshot.config, &journal)).transpose()?;
        let store = Arc::new(Nowhere::default());
        let runs =
            Runs::restore(journal.clone(), store.clone(), Kept::default(), |env| snapshot.run_policy(env))
                .await?;
        let spec = RunSpec { labels, expires, ..RunSpec::new(run) };
        let policy = snapshot.in_force.record();
        let environment = Some(environment.into());
        let run = NewRun { spec, kind: RunKind::Exec, environment, policy, listen: Some(&[address]) };
        let (run, receipt) = run.begin(&journal, StartMode::Resume, Account::unstored())?;

        let refusal_ca = Authority::for_refusals()?;
        let listener = Listener {
            proof: Some(Proof::generate()),
            refusal_ca: Some(refusal_ca),
            ..Listener::new(address, Owner::Run(run.clone()))
        };
        let proxy = Proxy::new(snapshot, journal, run, runs, Clients::restore(store, Vec::new()));
        // The listener is in another network, where nothing that outgate dials can arrive.
        let services = Services { console: console.as_ref().map(Console::address), ..Services::default() };
        let controller = Controller::new(proxy, Host { listeners: Vec::new(), services, addresses }, None);
        let mut server =
            launch(controller.clone(), receipt, listeners.clone(), Plan::only(socket, listener)).await?;
        let files = files.into();
        let counter = metrics::reload_counter();
        let guarded = Some(guarded);
        open_controls(
            &mut server,
            Arc::new(Reloader { controller, listeners, files, counter, guarded, trust_dir: None }),
            control,
            console,
        )?;
        Ok(server)
    }
}

/// Serves the control API on its sockets, and the console.
fn open_controls(
    server: &mut Server,
    reloader: Arc<Reloader>,
    sockets: Vec<api::Socket>,
    console: Option<Console>,
) -> std::io::Result<()> {
    let api = Arc::new(api::Api::new(reloader, console.as_ref().and_then(Console::link_maker))?);
    for socket in &sockets {
        server.tasks.spawn(api::serve(socket.listener()?, api.clone()));
    }
    server.control_sockets = sockets;
    if let Some(console) = console {
        server.console_link = Some(console.link());
        server.tasks.spawn(console.serve(Some(api)));
    }
    Ok(())
}

/// Starts the timers, waits for `run_start` to be written, and then accepts connections.
async fn launch(
    controller: Arc<Controller>,
    run_start: Receipt,
    listeners: Arc<Listeners>,
    plan: Plan,
) -> Result<Server, StartError> {
    let proxy = &controller.proxy;
    let mut tasks = JoinSet::from_iter(controller.duties());
    if let Some(fleet) = &controller.fleet {
        replica::await_service(&fleet.replica).await?;
        controller.catch_up().await.map_err(|error| error.to_string())?;
    }
    tasks.spawn(housekeeping::sweep(controller.clone()));
    tasks.spawn(housekeeping::persist(controller.clone()));
    tasks.spawn(notify::tend_questions(controller.clone()));
    tasks.spawn(notify::tend_tripwires(controller.clone()));
    proxy.process.chain.commit(run_start).await?;
    proxy.set_capacity(descriptors::most_connections(proxy));
    listeners.accept_on(plan, proxy);
    Ok(Server { controller, listeners, control_sockets: Vec::new(), console_link: None, tasks })
}

fn own_addresses() -> Result<Vec<IpAddr>, String> {
    crate::net::try_own_addresses().map_err(|error| {
        format!(
            "cannot list this host's own addresses, which the guard must know: {error}; allow netlink sockets"
        )
    })
}

fn warn_of_few_descriptors(proxy: &Proxy) {
    let capacity = descriptors::most_connections(proxy);
    let snapshot = proxy.snapshot();
    if snapshot.config.policy.environments.iter().any(|each| each.limits.connections as usize >= capacity) {
        tracing::warn!(
            "the limit on open files leaves room for {capacity} connections, which one client could fill; \
             raise `ulimit -Hn`, or lower limits.connections"
        );
    }
}

/// Processes may share a log folder, but only one holds its runs, and only that one may be controlled.
fn open_folder(config: &Config) -> Result<(Arc<dyn Store>, Kept), StoreError> {
    match config.log.dir.as_ref().map(|folder| Folder::open(folder, config.log.sync)) {
        Some(Ok((folder, kept))) => return Ok((Arc::new(folder), kept)),
        Some(Err(StoreError::Locked(state))) if config.control.is_none() => {
            let state = state.display();
            tracing::warn!(
                "another outgate holds {state}, so this one has no runs or suspensions, and saves no budgets"
            );
        }
        Some(Err(error)) => return Err(error),
        None => {}
    }
    Ok((Arc::new(Nowhere::default()), Kept::default()))
}

/// Chooses the id of the process's own run. The run of a process that crashed is continued, unless this one
/// is given another id.
async fn choose_run(
    given: Option<RunId>,
    crashed: Option<RunId>,
    store: &dyn Store,
    journal: &Journal,
) -> Result<(RunId, StartMode), StartError> {
    match (given, crashed) {
        (Some(given), _) if store.has_run(&given).await? => Err(RunError::Used(given).into()),
        (Some(given), Some(crashed)) if given != crashed => {
            journal.end_abandoned(&crashed).await?;
            Ok((given, StartMode::Resume))
        }
        (Some(id), _) | (None, Some(id)) => Ok((id, StartMode::Resume)),
        (None, None) => Ok((audit::new_run_id(), StartMode::Fresh)),
    }
}
