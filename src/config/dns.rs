//! The settings under `dns`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::policy::Parent;
use crate::wire::{Name, Target};

#[derive(Clone, Debug, PartialEq)]
pub struct DnsSettings {
    /// If this is empty, the servers of resolv.conf are used.
    pub servers: Vec<DnsServer>,
    pub hosts: BTreeMap<Name, Vec<IpAddr>>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DnsServer {
    pub address: SocketAddr,
    pub transport: Transport,
}

/// How a DNS server is spoken to. `name` is the one that its certificate must hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Plain,
    Tls { name: String },
    Https { name: String },
}

impl Default for DnsSettings {
    fn default() -> Self {
        Self { servers: Vec::new(), hosts: BTreeMap::new(), timeout: Duration::from_secs(5) }
    }
}

impl DnsServer {
    /// DNS over HTTPS goes through the parent, unless `bypass` has the server's address or name.
    pub fn is_behind(&self, parent: &Parent) -> bool {
        let Transport::Https { name } = &self.transport else { return false };
        let by_name = Target::parse(name, Some(self.address.port()));
        parent.carries(&self.address.into()) && by_name.iter().all(|target| parent.carries(target))
    }
}

impl std::fmt::Display for DnsServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.transport {
            Transport::Plain => self.address.fmt(f),
            Transport::Tls { name } => write!(f, "tls://{}#{name}", self.address),
            Transport::Https { name } => write!(f, "https://{}#{name}", self.address),
        }
    }
}
