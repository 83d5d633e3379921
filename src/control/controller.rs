//! What the commands share.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::error::{Error, ErrorKind};
use super::fleet::Fleet;
use super::host::{Host, Services};
use super::withdrawal::Unsaved;
use crate::audit::{Action, Actor, Event, LogUnavailable};
use crate::proxy::{DrainState, Listener, Party, PolicySnapshot, Proxy};
use crate::report::Hinter;
use crate::state::Run;
use crate::store::fleet::Replica;

/// Commands run side by side, but for those that change one run, or the suspensions. Do not drop a command's future
/// half way, since a change would then stand without its record.
pub struct Controller {
    pub proxy: Arc<Proxy>,
    pub fleet: Option<Fleet>,
    /// Each command holds this for reading, and the shutdown for writing, since nothing can be recorded after it.
    pub(super) commands: tokio::sync::RwLock<()>,
    /// This is to the suspensions what [`Run::turn`] is to a run.
    pub(super) suspensions_turn: Arc<tokio::sync::Mutex<()>>,
    /// During a reload, this is the policy that is being announced to the runs.
    pub(super) upcoming: Mutex<Option<(Arc<PolicySnapshot>, Actor)>>,
    pub(super) unsaved: Unsaved,
    /// This is notified when the chain of some run is due to be ended.
    pub(super) run_ended: Notify,
    pub(super) hinter: Hinter,
    pub(super) drain: Mutex<DrainState>,
    pub(super) host: Mutex<Host>,
}

impl Controller {
    /// `replica` is the proxy's store, if that is a fleet's. Start the [duties](Self::duties) next.
    pub fn new(proxy: Arc<Proxy>, host: Host, replica: Option<Arc<Replica>>) -> Arc<Self> {
        let controller = Self {
            proxy,
            fleet: replica.map(Fleet::new),
            commands: tokio::sync::RwLock::default(),
            suspensions_turn: Arc::default(),
            upcoming: Mutex::default(),
            unsaved: Unsaved::default(),
            run_ended: Notify::new(),
            hinter: Hinter::default(),
            drain: Mutex::new(DrainState::Serving),
            host: Mutex::new(host),
        };
        controller.update_guard(&controller.host.lock());
        Arc::new(controller)
    }

    /// Records that a request was refused. It is public for one that is too malformed to become a command.
    pub async fn refuse(&self, request: &str, error: Error, by: &Actor) -> Error {
        if !self.proxy.journal.is_failing() {
            self.write(&Action::Refused { request, error: &error.message, by }).await;
        }
        error
    }

    pub fn listeners(&self) -> Vec<Arc<Listener>> {
        self.host.lock().listeners.clone()
    }

    pub fn services(&self) -> Services {
        self.host.lock().services
    }

    pub fn is_stopping(&self) -> bool {
        *self.drain.lock() != DrainState::Serving
    }

    /// Tells the guard which addresses this host has now.
    pub fn set_host_addresses(&self, addresses: Vec<IpAddr>) {
        let mut host = self.host.lock();
        host.addresses = addresses;
        self.update_guard(&host);
    }

    /// Carries out a command, and records its refusal under `name`.
    pub(super) async fn command<T>(
        &self,
        name: &str,
        by: &Actor,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let _before_shutdown = self.commands.read().await;
        let has_shut_down = matches!(*self.drain.lock(), DrainState::CutAll(_));
        match if has_shut_down { Err(shutting_down()) } else { work.await } {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.refuse(name, error, by).await),
        }
    }

    /// A proxy that is draining takes no new run or policy.
    pub(super) fn check_not_draining(&self) -> Result<(), Error> {
        if self.is_stopping() { Err(shutting_down()) } else { Ok(()) }
    }

    pub(super) fn check_log(&self) -> Result<(), Error> {
        match (self.proxy.journal.is_failing(), self.proxy.runs.store.is_shared()) {
            (false, _) => Ok(()),
            (true, false) => Err(LogUnavailable.into()),
            (true, true) => Err(ErrorKind::Unavailable
                .because("this replica cannot write to the store; its standard error says why")),
        }
    }

    /// Writes an action to the process's own chain.
    pub(super) async fn write(&self, action: &Action<'_>) {
        // If the log is failing, the record stays queued, and no traffic flows until it is written.
        let _ = self.proxy.record(Event::Control(action)).await;
    }

    pub(super) fn update_guard(&self, host: &Host) {
        let local = host.local(&self.fleet.as_ref().map(Fleet::peers).unwrap_or_default());
        if *self.proxy.local() != local {
            self.proxy.replace_local(local);
        }
    }

    pub(super) fn sweep(&self) {
        let drain = *self.drain.lock();
        crate::proxy::sweep(&self.proxy, drain);
    }

    /// Judges every open connection again, and cuts those that are now refused.
    pub(super) fn sweep_all(&self) {
        self.proxy.revalidate();
        self.sweep();
    }

    pub(super) fn sweep_run(&self, run: &Arc<Run>) {
        let drain = *self.drain.lock();
        crate::proxy::sweep_run(&self.proxy, drain, run);
    }

    pub(super) fn sweep_party(&self, party: Party) {
        let drain = *self.drain.lock();
        crate::proxy::sweep_party(&self.proxy, drain, party);
    }
}

fn shutting_down() -> Error {
    ErrorKind::Unavailable.because("the proxy is shutting down")
}
