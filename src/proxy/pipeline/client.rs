//! One client connection's place in the proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::audit::record::Via;
use crate::proxy::Proxy;
use crate::proxy::conn::{ConnectionHandle, Listener};
use crate::state::{Account, ConnectionSlot};
use crate::wire::Limit;

/// Dropping it frees the connection's slot and takes it out of the registry.
pub struct Client {
    pub proxy: Arc<Proxy>,
    pub connection: Arc<ConnectionHandle>,
    /// How the client came in, unless it was as a client of an HTTP proxy.
    pub via: Option<Via>,
    /// The account of the client's address, or of the run that owns its listener.
    pub(super) home: Arc<Account>,
    pub(super) slot: Mutex<ConnectionSlot>,
    key: usize,
}

impl Client {
    /// `None` if the connection is so far over a limit that it is closed at once, and only counted.
    pub fn accept(proxy: &Arc<Proxy>, peer: SocketAddr, listener: Arc<Listener>) -> Option<Self> {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let (epoch, snapshot) = (proxy.epoch(), proxy.snapshot.load());
        let connection =
            Arc::new(ConnectionHandle::new(peer, listener, epoch, snapshot.config.timeouts.head));
        let home = connection
            .listener
            .run()
            .map_or_else(|| proxy.clients.account(peer.ip()), |run| run.account.clone());
        let limits = snapshot.limits_of(proxy.environment_of_address(&snapshot, &connection).ok());
        let slot = match connection.listener.proof.as_ref().and_then(|proof| proof.slot_for(peer.ip())) {
            Some(slot) => Ok(slot),
            None if proxy.is_full() => Err(Limit::Descriptors),
            None => home.slot(limits.connections).or_else(|| home.waiting_slot()).ok_or(Limit::Connections),
        };
        let slot = Mutex::new(slot.inspect_err(|&limit| proxy.suppress(&home, limit.into())).ok()?);
        Some(Self {
            proxy: proxy.clone(),
            key: proxy.connections.insert(&connection),
            connection,
            via: None,
            home,
            slot,
        })
    }

    /// Whether the connection is over its limit, and is kept only to be told so.
    pub fn is_waiting(&self) -> bool {
        self.slot.lock().is_waiting()
    }

    /// How long the client has for a request's head, or for a tunnel's first bytes.
    pub fn head_time(&self) -> std::time::Duration {
        self.proxy.snapshot.load().config.timeouts.head
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.proxy.connections.remove(&self.connection, self.key);
    }
}
