//! The running proxy: listeners, reload, drain, metrics and the control API.

mod activation;
pub mod control;
mod housekeeping;
mod http;
mod listeners;
mod metrics;
mod policy_files;
mod reload;
mod start;
mod writers;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::JoinSet;

pub use activation::ActivatedSockets;
pub use listeners::Listening;
pub use policy_files::PolicyFiles;
pub use reload::warnings;
pub use start::StartError;

use crate::audit::{LogUnavailable, Totals, Why};
use crate::config::Config;
use crate::proxy::{DrainState, Proxy};
use crate::runs::Store;
use crate::wire::{Reason, RunId};

/// How long the connections of a sandbox that has exited get to close by themselves.
const SEALED_DRAIN: Duration = Duration::from_millis(250);
/// How long connections get to write their records once they are cut.
const CUT_TIME: Duration = Duration::from_millis(500);

/// What to start.
pub struct Launch {
    pub config: Config,
    /// The process's own run. Without one, a crashed process's is continued, or an id is made up.
    pub run: Option<RunId>,
    pub labels: BTreeMap<String, String>,
    pub sealed: Option<Sealed>,
}

/// What `serve` has and `exec` does not.
#[derive(Default)]
pub struct Service {
    /// Where a reload finds the policy.
    pub files: Option<PolicyFiles>,
    /// Whether a change to them starts a reload.
    pub watch: bool,
    pub activated: ActivatedSockets,
}

/// For `exec`: one listener, one environment and one run, with no metrics and no control socket.
pub struct Sealed {
    /// Made inside the sandbox's network namespace.
    pub listener: std::net::TcpListener,
    pub environment: String,
    pub expires: Option<Timestamp>,
}

/// It installs no signal handler: that is for whoever starts it.
pub struct Server {
    shared: Arc<Shared>,
    control: Option<control::Socket>,
    /// Aborted on drop.
    _tasks: JoinSet<()>,
}

struct Shared {
    proxy: Arc<Proxy>,
    store: Option<Arc<Store>>,
    listeners: Mutex<listeners::Listeners>,
    activated: ActivatedSockets,
    /// Locked for a whole reload, so that an older version never replaces a newer one.
    files: Option<tokio::sync::Mutex<PolicyFiles>>,
    metrics_address: Option<SocketAddr>,
    metrics: metrics::Metrics,
    pressure: Mutex<DrainState>,
    /// Held for each reload and each change to the runs, so that the log tells them in their order.
    turn: tokio::sync::Mutex<()>,
}

impl Server {
    pub fn proxy(&self) -> &Arc<Proxy> {
        &self.shared.proxy
    }

    pub fn run_id(&self) -> &RunId {
        &self.shared.proxy.process.id
    }

    pub fn log_path(&self) -> Option<PathBuf> {
        self.shared.proxy.journal.path_of(self.run_id())
    }

    /// Whether another program has removed or changed the file of the process's run.
    pub fn log_was_disturbed(&self) -> bool {
        self.shared.proxy.process.chain.was_disturbed()
    }

    pub fn listening(&self) -> Vec<Listening> {
        self.shared.listeners.lock().listening()
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.shared.metrics_address
    }

    /// The certificate that clients must trust, if any host is inspected.
    pub fn ca_pem(&self) -> Option<String> {
        self.shared.ca_pem()
    }

    /// `user:password` for a sealed server's proofs, and empty for any other.
    pub fn proof_credentials(&self) -> String {
        self.shared.proxy.process.sealed.as_ref().map(|seal| seal.proof.credentials()).unwrap_or_default()
    }

    /// Writes a record to the process's run.
    pub async fn record(&self, event: &'static str, fields: &impl Serialize) -> Result<(), LogUnavailable> {
        self.shared.record(event, fields).await
    }

    /// Drains, cuts what remains, and ends every chain. Gives the totals of the process's run.
    pub async fn stop(self, why: Why) -> Result<Totals, LogUnavailable> {
        self.stop_unless_hurried(why, std::future::pending()).await
    }

    /// Like [`stop`](Self::stop), but the drain ends as soon as `hurry` does.
    pub async fn stop_unless_hurried(
        mut self,
        why: Why,
        hurry: impl Future<Output = ()>,
    ) -> Result<Totals, LogUnavailable> {
        let (shared, proxy) = (&self.shared, &self.shared.proxy);
        shared.listeners.lock().close();
        let (drain, reason) = match proxy.process.sealed {
            Some(_) => (SEALED_DRAIN, Reason::RunEnded),
            None => (proxy.snapshot().config.timeouts.drain, Reason::Shutdown),
        };
        tokio::select! {
            () = shared.press(DrainState::Draining, drain) => {}
            () = hurry => {}
        }
        // Until here, an operator could still stop a run.
        self.control = None;
        let _turn = shared.turn.lock().await;
        shared.press(DrainState::CutAll(reason), CUT_TIME).await;

        proxy.runs.settle();
        let runs = proxy.runs.live();
        let _the_flush_below_tells = join_all(runs.iter().map(|run| run.end_chain(Why::Shutdown))).await;
        proxy.clients.settle(&proxy.process.chain, crate::audit::now());
        let totals = proxy.process.chain.end(why).await?;
        if let Some(Err(error)) = shared.store.as_ref().map(|store| store.set_process_run(None)) {
            tracing::warn!("{error}");
        }
        proxy.journal.flush().await.map(|()| totals)
    }
}

impl Shared {
    async fn record(&self, event: &'static str, fields: &impl Serialize) -> Result<(), LogUnavailable> {
        let chain = &self.proxy.process.chain;
        chain.commit(chain.append(event, fields).map_err(|_| LogUnavailable)?).await
    }

    fn ca_pem(&self) -> Option<String> {
        self.proxy.snapshot().inspector.ca_pem().map(str::to_owned)
    }

    fn is_stopping(&self) -> bool {
        *self.pressure.lock() != DrainState::Serving
    }

    /// Judges every open connection again, now.
    fn enforce(&self) {
        self.proxy.revalidate();
        self.sweep();
    }

    fn sweep(&self) {
        let pressure = *self.pressure.lock();
        crate::proxy::sweep(&self.proxy, pressure);
    }

    /// Applies `pressure`, and waits for at most `time` until no connection is left.
    async fn press(&self, pressure: DrainState, time: Duration) {
        *self.pressure.lock() = pressure;
        self.sweep();
        let start = Instant::now();
        while self.proxy.connections() > 0 && start.elapsed() < time {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
