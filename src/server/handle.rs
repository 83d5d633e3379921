//! A proxy that has started, as its owner sees it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::api;
use super::listeners::{self, Listeners};
use crate::audit::{Event, LogUnavailable, Totals, Why};
use crate::control::Controller;
use crate::policy::Tripwire;
use crate::proxy::{FindTarget, Listener, Owner, Proof};
use crate::state::Withheld;
use crate::wire::RunId;

/// How long the connections of a sandbox that has exited get to close by themselves.
const SHORT_DRAIN: Duration = Duration::from_millis(250);

/// A running proxy. It installs no signal handler, which is left to whoever starts it.
pub struct Server {
    pub controller: Arc<Controller>,
    pub(super) listeners: Arc<Listeners>,
    pub(super) control_sockets: Vec<api::Socket>,
    /// This is the console's URL. On loopback, it holds a one-time login.
    pub console_link: Option<String>,
    /// The tasks are aborted when the server is dropped.
    pub(super) tasks: JoinSet<()>,
}

impl Server {
    pub fn run_id(&self) -> &RunId {
        self.controller.proxy.process.id()
    }

    pub fn log_path(&self) -> Option<PathBuf> {
        self.controller.proxy.journal.path_of(self.run_id())
    }

    /// Lists the versions that package rules have kept from the process's own run.
    pub fn withheld_packages(&self) -> Vec<Withheld> {
        self.controller.proxy.process.account.packages.withheld()
    }

    /// Whether an operator has stopped the process's own run.
    pub fn is_stopped(&self) -> bool {
        !self.controller.proxy.process.is_live(crate::audit::now())
    }

    /// The tripwire that has ended the process's own run, if one has.
    pub fn tripwire(&self) -> Option<Tripwire> {
        self.controller.proxy.process.tripwire().cloned()
    }

    /// Runs `stop_on.notify` to its end, if a tripwire has ended the process's own run.
    pub async fn tell_of_tripwire(&self) {
        let proxy = &self.controller.proxy;
        super::notify::tell_of_tripwire(proxy, &proxy.process).await;
    }

    /// Whether another program has removed or changed the file of the process's run.
    pub fn log_was_disturbed(&self) -> bool {
        self.controller.proxy.process.chain.was_disturbed()
    }

    /// The certificate that clients must trust, if any host is inspected.
    pub fn ca_pem(&self) -> Option<String> {
        self.controller.proxy.snapshot().inspector.ca_pem().map(str::to_owned)
    }

    /// The certificate that Node must trust to read a refusal inside TLS.
    pub fn refusal_ca_pem(&self) -> Option<String> {
        let ports = self.listeners.ports();
        ports.iter().find_map(|port| port.listener.refusal_ca.as_ref()).map(|ca| ca.pem().to_owned())
    }

    /// Gives the `user:password` with which a boundary proof checks that a listener answers. It is empty if
    /// no listener takes such a check.
    pub fn proof_credentials(&self) -> String {
        let ports = self.listeners.ports();
        ports.iter().find_map(|port| port.listener.proof.as_ref()).map(Proof::credentials).unwrap_or_default()
    }

    /// Takes the connections that are captured on `socket` as the process's own run's. Call it on the runtime.
    pub fn accept_captured(
        &self,
        socket: std::net::TcpListener,
        find_target: FindTarget,
    ) -> std::io::Result<()> {
        let (socket, address) = listeners::prepare(socket)?;
        let proxy = &self.controller.proxy;
        let listener = Listener::new(address, Owner::Run(proxy.process.clone()));
        self.listeners.add(socket, Listener { find_target: Some(find_target), ..listener }, proxy);
        Ok(())
    }

    /// Writes a record to the process's run.
    pub async fn record(&self, event: Event<'_>) -> Result<(), LogUnavailable> {
        self.controller.proxy.record(event).await
    }

    /// Stops a proxy whose clients have all exited.
    pub async fn stop(self, why: Why) -> Result<Totals, LogUnavailable> {
        self.drain_and_stop(why, tokio::time::sleep(SHORT_DRAIN)).await
    }

    /// Drains until `deadline`, cuts what remains, and ends every chain. Gives the totals of the process's run.
    pub async fn drain_and_stop(mut self, why: Why, deadline: impl Future) -> Result<Totals, LogUnavailable> {
        self.listeners.close();
        self.controller.drain();
        tokio::select! {
            () = self.controller.drained() => {}
            _ = deadline => {}
        }
        // The control sockets stay open through the drain, so that an operator can still stop a run.
        self.control_sockets.clear();
        self.controller.shut_down(why).await
    }
}
