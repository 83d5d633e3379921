//! The place in the proxy of one client connection, or of one stream on it.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::audit::record::Via;
use crate::proxy::Proxy;
use crate::proxy::conn::{ConnectionHandle, CutSwitch, Listener};
use crate::state::{Account, ConnectionSlot};
use crate::wire::Limit;

/// Dropping it frees its slot and takes it out of the sweep's sight.
pub struct Client {
    pub proxy: Arc<Proxy>,
    pub connection: Arc<ConnectionHandle>,
    /// How the client came in, unless it was as a client of an HTTP proxy.
    pub via: Option<Via>,
    /// The account of the client's address, or of the run that owns its listener.
    pub(in crate::proxy) home: Arc<Account>,
    pub(super) slot: Mutex<ConnectionSlot>,
    place: Place,
}

enum Place {
    /// It has the connection's key in the table.
    Connection(usize),
    Stream(Arc<CutSwitch>),
}

impl Client {
    /// `None` if the connection is so far over a limit that it is closed at once, and only counted.
    pub fn accept(proxy: &Arc<Proxy>, peer: SocketAddr, listener: Arc<Listener>) -> Option<Self> {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let epoch = proxy.epoch();
        let head_time = proxy.snapshot.load().config.timeouts.head;
        let connection = Arc::new(ConnectionHandle::new(peer, listener, epoch, head_time));
        let home = connection
            .listener
            .run()
            .map_or_else(|| proxy.clients.account(peer.ip()), |run| run.account.clone());
        let slot = take_slot(proxy, &connection, &home)?;
        let place = Place::Connection(proxy.connections.insert(&connection));
        Some(Self { proxy: proxy.clone(), connection, via: None, home, slot, place })
    }

    /// The same for a stream that the client has opened on this connection.
    pub fn accept_stream(&self) -> Option<Self> {
        let slot = take_slot(&self.proxy, &self.connection, &self.home)?;
        Some(Self {
            proxy: self.proxy.clone(),
            connection: self.connection.clone(),
            via: self.via,
            home: self.home.clone(),
            slot,
            place: Place::Stream(self.proxy.connections.add_stream(&self.connection)),
        })
    }

    /// It stops whatever the client waits for outside a flow.
    pub fn switch(&self) -> &CutSwitch {
        match &self.place {
            Place::Connection(_) => &self.connection.switch,
            Place::Stream(switch) => switch,
        }
    }

    /// How many requests the connection has under way, while this one is.
    pub fn requests_at_once(&self) -> usize {
        match self.place {
            Place::Connection(_) => 1,
            Place::Stream(_) => self.connection.state.lock().streams.len(),
        }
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
        match &self.place {
            Place::Connection(key) => self.proxy.connections.remove(&self.connection, *key),
            Place::Stream(switch) => self.proxy.connections.remove_stream(&self.connection, switch),
        }
    }
}

fn take_slot(
    proxy: &Proxy,
    connection: &ConnectionHandle,
    home: &Arc<Account>,
) -> Option<Mutex<ConnectionSlot>> {
    let snapshot = proxy.snapshot.load();
    let limits = snapshot.limits_of(proxy.environment_of_address(&snapshot, connection).ok());
    let slot = match connection.listener.proof.as_ref().and_then(|proof| proof.slot_for(connection.peer.ip()))
    {
        Some(slot) => Ok(slot),
        None if proxy.is_full() => Err(Limit::Descriptors),
        None => home.slot(limits.connections).or_else(|| home.waiting_slot()).ok_or(Limit::Connections),
    };
    slot.inspect_err(|&limit| proxy.suppress(home, limit.into())).ok().map(Mutex::new)
}
