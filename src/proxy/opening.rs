//! Connections through an opening of a sandbox that no rule covers, such as a published port.
//!
//! They have no target to judge. But what stops the run's other traffic must stop them too, so the sweep watches
//! them with the rest.

use std::pin::pin;
use std::sync::Arc;

use super::Proxy;
use super::conn::{ConnectionHandle, Listener};
use crate::state::Identity;
use crate::wire::{Limit, Reason};

/// Takes the connection out of the sweep's sight on drop.
struct Watched<'a> {
    proxy: &'a Proxy,
    connection: Arc<ConnectionHandle>,
    key: usize,
}

impl Proxy {
    /// Drives `work` for as long as the process's own run may have traffic: it is live, its environment is not
    /// suspended, and its log can be written. A refusal or a cut is counted in the log.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> Result<T, Reason> {
        let outcome = async {
            let watched = Watched::admit(self)?;
            watched.connection.switch.unless_cut(pin!(async { Ok(work.await) })).await
        };
        outcome.await.inspect_err(|&reason| self.suppress(&self.process.account, reason))
    }
}

impl<'a> Watched<'a> {
    fn admit(proxy: &'a Proxy) -> Result<Self, Reason> {
        if proxy.is_full() {
            return Err(Limit::Descriptors.into());
        }
        // The epoch is read before the checks, so the sweep makes them again after any change that they miss.
        let epoch = proxy.epoch();
        let snapshot = proxy.snapshot();
        let listener = Listener::unbound(proxy.process.clone());
        // A handle that is being judged is never idle, and this one stays so.
        let connection =
            Arc::new(ConnectionHandle::new(listener.address, listener, epoch, snapshot.config.timeouts.head));
        let identity = Identity::Run(proxy.process.clone());
        connection.state.lock().identity = Some(identity.clone());
        let watched = Self { proxy, key: proxy.connections.insert(&connection), connection };

        proxy.check_log()?;
        let environment =
            proxy.environment_of(&snapshot, &watched.connection, &identity, crate::audit::now())?;
        proxy.check_not_suspended(&environment)?;
        Ok(watched)
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.proxy.connections.remove(&self.connection, self.key);
    }
}
