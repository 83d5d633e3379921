//! From a permitted name to addresses. It takes a [`Permit`], so a refused name cannot be looked up.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::{self, RData, RecordType};
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::name_server::{Answer, MAX_LOOKUPS, NameServer, Tunneller};
use super::resolv_conf::{self, LOCAL_SERVER, ResolvConf};
use super::trust::Trust;
use crate::config::{DnsServer, DnsSettings, Transport};
use crate::policy::{LookupPermit, Permit, RecordKind};
use crate::wire::{Host, Name, Reason};

const MAX_CACHED_NAMES: usize = 16_384;
/// How long a server may be silent before the next one is asked as well.
const SILENCE: Duration = Duration::from_secs(1);

pub struct Resolver {
    hosts: BTreeMap<Name, Arc<[IpAddr]>>,
    /// In front of hickory's own cache, a hit in which costs more than all of a tunnel's checks.
    cache: RwLock<HashMap<Name, Answer>>,
    lookups: Semaphore,
    timeout: Duration,
    /// They are asked in this order, and there is at least one.
    servers: Vec<NameServer>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set up DNS: {0}; check dns.servers")]
pub struct ResolverError(#[from] NetError);

impl Resolver {
    pub(super) fn new(settings: &DnsSettings, trust: &Trust) -> Result<Self, ResolverError> {
        Self::with_tunnels(settings, trust, |_| None)
    }

    /// `tunneller` says how to reach each server that is not dialled directly.
    pub(super) fn with_tunnels(
        settings: &DnsSettings,
        trust: &Trust,
        tunneller: impl Fn(&DnsServer) -> Option<Tunneller>,
    ) -> Result<Self, ResolverError> {
        let (servers, tcp_only) = match settings.servers.as_slice() {
            [] => system_servers(),
            servers => (servers.to_vec(), false),
        };
        let servers = servers
            .iter()
            .map(|server| NameServer::new(server, tcp_only, settings.timeout, trust, tunneller(server)));
        Ok(Self {
            hosts: settings
                .hosts
                .iter()
                .map(|(name, addresses)| (name.clone(), addresses[..].into()))
                .collect(),
            cache: RwLock::default(),
            lookups: Semaphore::new(MAX_LOOKUPS),
            timeout: settings.timeout,
            servers: servers.collect::<Result<_, _>>()?,
        })
    }

    /// The addresses, if finding them sends nothing: a literal, a host port, `dns.hosts`, or the cache.
    pub fn known(&self, permit: &Permit) -> Option<Arc<[IpAddr]>> {
        let name = match &permit.target().host {
            Host::Address(address) => return Some([*address].into()),
            _ if permit.reason() == Reason::AllowedByOpening => {
                return Some([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into());
            }
            Host::Name(name) => name,
        };
        self.hosts.get(name).cloned().or_else(|| {
            let cache = self.cache.read();
            cache
                .get(name)
                .filter(|answer| answer.until > Instant::now())
                .map(|answer| answer.addresses.clone())
        })
    }

    pub async fn resolve(&self, permit: &Permit) -> Result<Arc<[IpAddr]>, Reason> {
        if let Some(addresses) = self.known(permit) {
            return Ok(addresses);
        }
        let name = permit.target().host.name().ok_or(Reason::DnsFailed)?;
        let answer =
            timeout(self.timeout, self.look_up(name)).await.ok().flatten().ok_or(Reason::DnsFailed)?;
        let addresses = answer.addresses.clone();
        self.remember(name, answer);
        Ok(addresses)
    }

    /// Empty if the name has none of that kind.
    pub async fn records(&self, permit: &LookupPermit) -> Result<Vec<RData>, Reason> {
        let name = &absolute(permit.name()).ok_or(Reason::DnsFailed)?;
        let kind = match permit.kind() {
            RecordKind::Mx => RecordType::MX,
            RecordKind::Srv => RecordType::SRV,
            RecordKind::Txt => RecordType::TXT,
        };
        let asking = self.ask_in_order(|server| server.records(name, kind), |records| !records.is_empty());
        timeout(self.timeout, asking).await.ok().flatten().ok_or(Reason::DnsFailed)
    }

    pub(super) async fn look_up(&self, name: &Name) -> Option<Answer> {
        let name = &absolute(name)?;
        let answer = self.ask_in_order(|server| server.look_up(name), Answer::has_addresses).await;
        answer.filter(Answer::has_addresses)
    }

    /// Asks the servers in their order, so that a name reaches a later one only if the earlier ones fail or
    /// are silent. A server that is late is still listened to.
    async fn ask_in_order<'a, T, Asking: Future<Output = Option<T>>>(
        &'a self,
        ask: impl Fn(&'a NameServer) -> Asking,
        is_found: fn(&T) -> bool,
    ) -> Option<T> {
        let _permit = self.lookups.acquire().await.ok()?;
        let silence = SILENCE.min(self.timeout.div_f64(self.servers.len() as f64));
        let mut pending = FuturesUnordered::new();
        // The earliest server to say that the name has nothing. Only those before it can overrule that.
        let mut denied_by = None;
        let mut denial = None;
        let mut awaited = Vec::new();
        let mut unasked = self.servers.iter().enumerate();
        loop {
            if let Some((index, server)) = unasked.next().filter(|_| denied_by.is_none()) {
                awaited.push(index);
                let asking = ask(server);
                pending.push(async move { (index, asking.await) });
            }
            if awaited.iter().all(|&index| denied_by.is_some_and(|denier| index > denier)) {
                return denial;
            }
            tokio::select! {
                Some((index, answer)) = pending.next() => {
                    awaited.retain(|&other| other != index);
                    match answer {
                        _ if denied_by.is_some_and(|denier| index > denier) => {}
                        Some(answer) if is_found(&answer) => return Some(answer),
                        Some(answer) => {
                            denied_by = Some(index);
                            denial = Some(answer);
                        }
                        None => {}
                    }
                }
                () = sleep(silence) => {}
            }
        }
    }

    fn remember(&self, name: &Name, answer: Answer) {
        let mut cache = self.cache.write();
        if cache.len() >= MAX_CACHED_NAMES {
            // Half goes at once, so that a stream of new names pays for a sweep only now and then.
            let now = Instant::now();
            let mut room = MAX_CACHED_NAMES / 2;
            cache.retain(|_, answer| {
                room = room.saturating_sub(1);
                room > 0 && answer.until > now
            });
        }
        cache.insert(name.clone(), answer);
    }
}

/// From ASCII, since hickory's usual way in refuses underscores.
fn absolute(name: &Name) -> Option<rr::Name> {
    let mut absolute = rr::Name::from_ascii(name.as_str()).ok()?;
    absolute.set_fqdn(true);
    Some(absolute)
}

/// The servers of resolv.conf, and whether they are asked over TCP alone. Its search list is not used: the
/// name that the rules allowed is the name that is looked up.
fn system_servers() -> (Vec<DnsServer>, bool) {
    let ResolvConf { mut servers, falls_back, tcp_only } = ResolvConf::read().unwrap_or_else(|error| {
        tracing::warn!("cannot read {}: {error}", resolv_conf::PATH);
        ResolvConf::parse("")
    });
    if servers.is_empty() {
        tracing::warn!(
            "{} names no DNS server, so the one on this machine is asked; to use another, set dns.servers",
            resolv_conf::PATH
        );
    }
    if falls_back && !servers.contains(&LOCAL_SERVER) {
        servers.push(LOCAL_SERVER);
    }
    (
        servers.into_iter().map(|address| DnsServer { address, transport: Transport::Plain }).collect(),
        tcp_only,
    )
}
