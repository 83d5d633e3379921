//! Finding the parent proxy itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::config::DnsSettings;
use crate::net::{Resolver, ResolverError, Trust};
use crate::policy::Parent;
use crate::wire::{Host, Name};

/// How long the parent's addresses are used before its name is looked up again.
const LIFETIME: Duration = Duration::from_secs(30);

pub(super) enum ParentAddress {
    Fixed(Arc<[IpAddr]>),
    Named(Box<Lookup>),
}

pub(super) struct Lookup {
    name: Name,
    /// Those of `dns.servers` that can be reached without the parent. With none the system is asked, since
    /// such a name is often in /etc/hosts or needs the search list.
    servers: Option<Resolver>,
    timeout: Duration,
    last: Mutex<Option<(Arc<[IpAddr]>, Instant)>>,
    /// Held during a look-up, so that many requests make one.
    turn: tokio::sync::Mutex<()>,
}

impl ParentAddress {
    pub fn new(parent: &Parent, dns: &DnsSettings, trust: &Trust) -> Result<Self, ResolverError> {
        let name = match &parent.url.address.host {
            Host::Address(address) => return Ok(Self::Fixed([*address].into())),
            Host::Name(name) => name,
        };
        if let Some(addresses) = dns.hosts.get(name) {
            return Ok(Self::Fixed(addresses[..].into()));
        }
        // RFC 6761 §6.3. Helpers that do a login for other programs listen there.
        if name.as_str() == "localhost" {
            return Ok(Self::Fixed([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into()));
        }
        let mut dns = dns.clone();
        dns.servers.retain(|server| !server.is_behind(parent));
        let servers = (!dns.servers.is_empty()).then(|| Resolver::new(&dns, trust)).transpose()?;
        Ok(Self::Named(Box::new(Lookup {
            name: name.clone(),
            servers,
            timeout: dns.timeout,
            last: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        })))
    }

    /// While its name is looked up again, or does not resolve, the parent is taken to be where it last was.
    pub async fn find(&self) -> Option<Arc<[IpAddr]>> {
        let lookup = match self {
            Self::Fixed(addresses) => return Some(addresses.clone()),
            Self::Named(lookup) => lookup,
        };
        if lookup.is_due() {
            // If time runs out, the last addresses serve.
            let _ = timeout(lookup.timeout, Box::pin(lookup.refresh())).await;
        }
        lookup.last.lock().as_ref().map(|(addresses, _)| addresses.clone())
    }
}

impl Lookup {
    /// Once there are addresses, this is true for one caller in each lifetime.
    fn is_due(&self) -> bool {
        match &mut *self.last.lock() {
            Some((_, time)) if time.elapsed() < LIFETIME => return false,
            Some((_, time)) => *time = Instant::now(),
            None => {}
        }
        true
    }

    async fn refresh(&self) {
        let started = Instant::now();
        let _turn = self.turn.lock().await;
        let is_done = self.last.lock().as_ref().is_some_and(|(_, time)| *time > started);
        if !is_done && let Some(addresses) = self.ask().await {
            *self.last.lock() = Some((addresses, Instant::now()));
        }
    }

    async fn ask(&self) -> Option<Arc<[IpAddr]>> {
        if let Some(servers) = &self.servers {
            return servers.look_up(&self.name).await.map(|answer| answer.addresses);
        }
        #[expect(clippy::disallowed_methods, reason = "the name is the operator's, and no client's")]
        let found = tokio::net::lookup_host((self.name.as_str(), 0)).await.ok()?;
        Some(found.map(|address| address.ip()).collect())
    }
}
