//! The machine that outgate runs on.

use std::net::{IpAddr, SocketAddr};

/// What the guard must know about the machine that outgate runs on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Local {
    /// Where outgate listens, for the proxy, the metrics and the console. An address may be a wildcard.
    pub listeners: Vec<SocketAddr>,
    /// The addresses of the host's interfaces.
    pub addresses: Vec<IpAddr>,
}

impl Local {
    pub(super) fn owns(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.to_canonical() == address)
    }

    pub fn listens_on(&self, address: IpAddr, port: u16) -> bool {
        self.listeners.iter().filter(|listener| listener.port() == port).any(|listener| {
            let bound = listener.ip().to_canonical();
            // The kernel sends a connection for 0.0.0.0 or `::` to the local host.
            bound == address
                || address.is_unspecified()
                || (bound.is_unspecified() && (address.is_loopback() || self.owns(address)))
        })
    }
}
