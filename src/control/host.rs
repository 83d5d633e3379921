//! Where this process can be reached, which the guard must know so that the proxy never dials itself.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::messages::ReplicaState;
use crate::policy::Local;
use crate::proxy::Listener;

pub struct Host {
    /// These are the listeners in this host's network, so a sandbox's own is not among them.
    pub listeners: Vec<Arc<Listener>>,
    pub services: Services,
    pub addresses: Vec<IpAddr>,
}

/// Where the process listens, beside the proxy.
#[derive(Clone, Copy, Default)]
pub struct Services {
    pub metrics: Option<SocketAddr>,
    pub console: Option<SocketAddr>,
    pub join: Option<SocketAddr>,
}

impl Host {
    /// Gives the addresses and listeners that the proxy must not dial. Those of `peers` count as its own.
    pub(super) fn local(&self, peers: &[ReplicaState]) -> Local {
        let Services { metrics, console, join } = self.services;
        let own = self
            .listeners
            .iter()
            .map(|each| each.address)
            .chain([metrics, console, join].into_iter().flatten());
        Local {
            listeners: own.chain(peers.iter().flat_map(|peer| peer.listeners.iter().copied())).collect(),
            addresses: self
                .addresses
                .iter()
                .chain(peers.iter().flat_map(|peer| &peer.addresses))
                .copied()
                .collect(),
        }
    }
}
