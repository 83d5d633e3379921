//! One replica, put together as `serve` does it but without sockets, in a process that can be paused or killed.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use outgate::audit::keys::{PublicKey, SigningKey};
use outgate::audit::record::RunKind;
use outgate::audit::{Journal, StartMode};
use outgate::config::{self, Sources};
use outgate::control::{Controller, Host, Services};
use outgate::proxy::{PolicySnapshot, Proxy};
use outgate::state::{Account, Clients, NewRun, Runs};
use outgate::store::fleet::Replica;
use outgate::store::{Kept, RunSpec};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::sleep;

use crate::model::{Cable, Model};

pub const BUDGET: u64 = 32 << 10;
pub const ENVIRONMENT: &str = "default";

/// The policy and the key, which every simulation shares.
pub struct Setup {
    _folder: TempDir,
    pub snapshot: Arc<PolicySnapshot>,
    pub key: PublicKey,
}

pub struct Node {
    pub number: usize,
    pub controller: Arc<Controller>,
    pub replica: Arc<Replica>,
    pub cable: Arc<Cable>,
    process: Arc<Mutex<Process>>,
}

#[derive(Default)]
struct Process {
    is_paused: bool,
    is_dead: bool,
    waiting: Vec<Waker>,
    tasks: Vec<AbortHandle>,
}

impl Setup {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (key, pem) = SigningKey::generate().unwrap();
        std::fs::write(folder.path().join("key"), pem.as_bytes()).unwrap();
        let policy = format!(
            "log: {{key: key, dir: unused}}\ndns: {{servers: ['127.0.0.1:9']}}\n\
             environments: {{{ENVIRONMENT}: {{clients: [], limits: {{upload: {BUDGET}}}}}}}\n"
        );
        let path = folder.path().join("policy.yaml");
        std::fs::write(&path, policy).unwrap();
        let config = config::load(&Sources { config: Some(path), ..Sources::default() }).unwrap();
        Self {
            snapshot: PolicySnapshot::new(config, None).unwrap().into(),
            key: key.public(),
            _folder: folder,
        }
    }
}

impl Node {
    pub async fn start(snapshot: &Arc<PolicySnapshot>, model: &Arc<Model>, number: usize) -> Arc<Self> {
        let cable = Arc::<Cable>::default();
        let journal = Arc::new(Journal::open_shared(&snapshot.config.log).unwrap());
        let link = Arc::new(model.link(number, cable.clone()));
        let replica = Replica::new(link, journal.outbox().unwrap().clone(), journal.key().cloned());
        let runs =
            Runs::restore(journal.clone(), replica.clone(), Kept::default(), |env| snapshot.run_policy(env))
                .await
                .unwrap();
        let spec = RunSpec::new(format!("replica{number}").parse().unwrap());
        let own = NewRun {
            spec,
            kind: RunKind::Process,
            environment: None,
            policy: snapshot.in_force.record(),
            listen: None,
        };
        let (own, _) = own.begin(&journal, StartMode::Fresh, Account::unstored()).unwrap();
        let proxy =
            Proxy::new(snapshot.clone(), journal, own, runs, Clients::restore(replica.clone(), Vec::new()));
        let host = Host { listeners: Vec::new(), services: Services::default(), addresses: Vec::new() };
        let controller = Controller::new(proxy.clone(), host, Some(replica.clone()));

        let node = Arc::new(Self { number, controller, replica, cable, process: Arc::default() });
        node.controller.duties().into_iter().for_each(|duty| drop(node.spawn(duty)));
        node.spawn(async move {
            loop {
                sleep(Duration::from_secs(1)).await;
                proxy.journal.maintain();
                if !proxy.journal.is_failing() {
                    proxy.runs.flush();
                }
            }
        });
        node
    }

    /// Runs `work` in this process: it stands still while that is paused, and ends when that is killed.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        let process = self.process.clone();
        let task = tokio::spawn(async move {
            let mut work = pin!(work);
            poll_fn(|cx| {
                let mut state = process.lock();
                if state.is_paused {
                    state.waiting.push(cx.waker().clone());
                    return Poll::Pending;
                }
                drop(state);
                work.as_mut().poll(cx)
            })
            .await
        });
        let mut process = self.process.lock();
        if process.is_dead {
            task.abort();
        }
        process.tasks.push(task.abort_handle());
        task
    }

    pub fn set_paused(&self, is_paused: bool) {
        let mut process = self.process.lock();
        process.is_paused = is_paused;
        process.waiting.drain(..).for_each(Waker::wake);
    }

    pub fn kill(&self) {
        let mut process = self.process.lock();
        process.is_dead = true;
        process.tasks.drain(..).for_each(|task| task.abort());
    }

    pub fn is_serving(&self) -> bool {
        !self.controller.proxy.journal.is_failing()
    }
}
