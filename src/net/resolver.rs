//! From a permitted name to addresses. It takes a [`Permit`], so a refused name cannot be looked up.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{self, RecordType};
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Trust;
use crate::config::{DnsServer, DnsSettings, Transport};
use crate::policy::Permit;
use crate::wire::{Host, Name, Reason};

const MAX_CACHED_NAMES: usize = 16_384;
const MAX_TTL: Duration = Duration::from_secs(3600);
/// The most names that are being looked up at once. The rest wait their turn.
const MAX_LOOKUPS: usize = 2048;
/// The most addresses of each family that are kept from an answer.
const MAX_ADDRESSES: usize = 16;
/// How long one family is waited for once the other has addresses. Some servers drop AAAA queries.
const SECOND_FAMILY_WAIT: Duration = Duration::from_millis(500);
/// How long an answer is kept if one family's query failed.
const PARTIAL_TTL: Duration = Duration::from_secs(10);

pub struct Resolver {
    hosts: BTreeMap<Name, Arc<[IpAddr]>>,
    /// In front of hickory's own cache, a hit in which costs more than all of a tunnel's checks.
    cache: RwLock<HashMap<Name, Answer>>,
    lookups: Semaphore,
    timeout: Duration,
    hickory: TokioResolver,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set up DNS: {0}; check dns.servers")]
pub struct ResolverError(#[from] NetError);

struct Answer {
    addresses: Arc<[IpAddr]>,
    until: Instant,
}

impl Resolver {
    pub fn new(settings: &DnsSettings, trust: &Trust) -> Result<Self, ResolverError> {
        let servers = match settings.servers.as_slice() {
            [] => system_servers(),
            servers => servers.iter().map(name_server).collect(),
        };
        // Only the servers are taken from resolv.conf: no search list, and no /etc/hosts.
        let config = ResolverConfig::from_name_servers(servers);
        let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let options = builder.options_mut();
        options.use_hosts_file = ResolveHosts::Never;
        options.timeout = settings.timeout / 2;
        options.max_active_requests = 2 * MAX_LOOKUPS;
        options.positive_max_ttl = Some(MAX_TTL);
        options.negative_max_ttl = Some(Duration::from_secs(60));
        if settings.servers.iter().any(|server| !matches!(server.transport, Transport::Plain)) {
            builder = builder.with_tls_config(trust.client_config());
        }
        Ok(Self {
            hosts: settings
                .hosts
                .iter()
                .map(|(name, addresses)| (name.clone(), addresses[..].into()))
                .collect(),
            cache: RwLock::default(),
            lookups: Semaphore::new(MAX_LOOKUPS),
            timeout: settings.timeout,
            hickory: builder.build()?,
        })
    }

    /// The addresses, if finding them sends nothing: a literal, `dns.hosts`, or the cache.
    pub fn known(&self, permit: &Permit) -> Option<Arc<[IpAddr]>> {
        let name = match &permit.target().host {
            Host::Address(address) => return Some([*address].into()),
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

    async fn look_up(&self, name: &Name) -> Option<Answer> {
        let _turn = self.lookups.acquire().await.ok()?;
        // From ASCII, since hickory's usual way in refuses underscores.
        let mut absolute = rr::Name::from_ascii(name.as_str()).ok()?;
        absolute.set_fqdn(true);
        let (v6, v4) =
            (pin!(self.query(&absolute, RecordType::AAAA)), pin!(self.query(&absolute, RecordType::A)));
        let (Either::Left((first, second)) | Either::Right((first, second))) = select(v6, v4).await;
        let second = match first.addresses.is_empty() {
            true => second.await,
            false => timeout(SECOND_FAMILY_WAIT, second).await.unwrap_or_else(|_| Answer::empty(PARTIAL_TTL)),
        };
        let addresses: Arc<[_]> = first.addresses.iter().chain(&*second.addresses).copied().collect();
        (!addresses.is_empty()).then(|| Answer { addresses, until: first.until.min(second.until) })
    }

    async fn query(&self, name: &rr::Name, kind: RecordType) -> Answer {
        match self.hickory.lookup(name.clone(), kind).await {
            Ok(lookup) => {
                let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr());
                Answer { addresses: addresses.take(MAX_ADDRESSES).collect(), until: lookup.valid_until() }
            }
            Err(error) if error.is_no_records_found() => Answer::empty(MAX_TTL),
            Err(_) => Answer::empty(PARTIAL_TTL),
        }
    }

    fn remember(&self, name: &Name, answer: Answer) {
        let mut cache = self.cache.write();
        if cache.len() >= MAX_CACHED_NAMES {
            // Half goes at once, so that a stream of new names pays for a sweep only now and then.
            let (now, mut room) = (Instant::now(), MAX_CACHED_NAMES / 2);
            cache.retain(|_, answer| {
                room = room.saturating_sub(1);
                room > 0 && answer.until > now
            });
        }
        cache.insert(name.clone(), answer);
    }
}

impl Answer {
    fn empty(ttl: Duration) -> Self {
        Self { addresses: Arc::default(), until: Instant::now() + ttl }
    }
}

fn system_servers() -> Vec<NameServerConfig> {
    match hickory_resolver::system_conf::read_system_conf() {
        Ok((config, _)) => config.into_parts().2,
        Err(error) => {
            tracing::warn!(
                "found no DNS server in /etc/resolv.conf ({error}), so only dns.hosts resolve; set dns.servers"
            );
            Vec::new()
        }
    }
}

fn name_server(server: &DnsServer) -> NameServerConfig {
    let ip = server.address.ip();
    let mut config = match &server.transport {
        Transport::Plain => NameServerConfig::udp_and_tcp(ip),
        Transport::Tls { name } => NameServerConfig::tls(ip, name.as_str().into()),
        Transport::Https { name } => NameServerConfig::https(ip, name.as_str().into(), None),
    };
    for connection in &mut config.connections {
        connection.port = server.address.port();
    }
    config
}
