//! Asking one DNS server for the addresses of a name.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::{Either, TryFutureExt, select};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::iocompat::AsyncIoTokioAsStd;
use hickory_resolver::net::runtime::{DnsUdpSocket, RuntimeProvider, TokioRuntimeProvider, TokioTime};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::stream::Stream;
use super::trust::Trust;
use crate::config::{DnsServer, Transport};

/// The most names that are being looked up at once.
pub const MAX_LOOKUPS: usize = 2048;
const MAX_TTL: Duration = Duration::from_secs(3600);
/// The most addresses of each family that are kept from an answer.
const MAX_ADDRESSES: usize = 16;
/// The most records of another kind.
const MAX_RECORDS: usize = 128;
/// How long one family is waited for once the other has addresses. Some servers drop AAAA queries.
const SECOND_FAMILY_WAIT: Duration = Duration::from_millis(500);
/// How long an answer is kept if one family's query failed.
const PARTIAL_TTL: Duration = Duration::from_secs(10);

pub struct NameServer(hickory_resolver::Resolver<Sockets>);

/// Opens a tunnel to one server.
pub type Tunneller = Arc<dyn Fn() -> Opening<Stream> + Send + Sync>;

/// What a server knows of a name. With no addresses, it says that the name has none.
pub struct Answer {
    pub addresses: Arc<[IpAddr]>,
    pub until: Instant,
}

impl NameServer {
    pub fn new(
        server: &DnsServer,
        tcp_only: bool,
        timeout: Duration,
        trust: &Trust,
        tunneller: Option<Tunneller>,
    ) -> Result<Self, NetError> {
        let ip = server.address.ip();
        let mut config = match &server.transport {
            Transport::Plain if tcp_only => NameServerConfig::tcp(ip),
            Transport::Plain => NameServerConfig::udp_and_tcp(ip),
            Transport::Tls { name } => NameServerConfig::tls(ip, name.as_str().into()),
            Transport::Https { name } => NameServerConfig::https(ip, name.as_str().into(), None),
        };
        for connection in &mut config.connections {
            connection.port = server.address.port();
        }
        let sockets = Sockets { server: server.address, tunneller, tokio: TokioRuntimeProvider::default() };
        let config = ResolverConfig::from_name_servers(vec![config]);
        let mut builder = hickory_resolver::Resolver::builder_with_config(config, sockets);
        let options = builder.options_mut();
        options.use_hosts_file = ResolveHosts::Never;
        // Half, so that a query that was lost is sent again in time.
        options.timeout = timeout / 2;
        options.max_active_requests = 2 * MAX_LOOKUPS;
        options.positive_max_ttl = Some(MAX_TTL);
        options.negative_max_ttl = Some(Duration::from_secs(60));
        if server.transport != Transport::Plain {
            builder = builder.with_tls_config(trust.client_config());
        }
        builder.build().map(Self)
    }

    /// `None` if the server could not or would not say.
    pub async fn look_up(&self, name: &Name) -> Option<Answer> {
        let v6 = pin!(self.query(name, RecordType::AAAA));
        let v4 = pin!(self.query(name, RecordType::A));
        let (Either::Left((first, second)) | Either::Right((first, second))) = select(v6, v4).await;
        let second = match first.as_ref().is_some_and(Answer::has_addresses) {
            true => timeout(SECOND_FAMILY_WAIT, second).await.ok().flatten(),
            false => second.await,
        };
        match (first, second) {
            (Some(first), Some(second)) => Some(Answer {
                addresses: first.addresses.iter().chain(&*second.addresses).copied().collect(),
                until: first.until.min(second.until),
            }),
            (first, second) => {
                let partial = first.or(second).filter(Answer::has_addresses)?;
                Some(Answer { until: partial.until.min(Instant::now() + PARTIAL_TTL), ..partial })
            }
        }
    }

    /// The records of `kind`, past any aliases. `None` if the server could not or would not say.
    pub async fn records(&self, name: &Name, kind: RecordType) -> Option<Vec<RData>> {
        match self.0.lookup(name.clone(), kind).await {
            Ok(lookup) => {
                let of_kind = lookup.answers().iter().filter(|record| record.record_type() == kind);
                Some(of_kind.take(MAX_RECORDS).map(|record| record.data.clone()).collect())
            }
            Err(error) => says_there_are_none(&error).then(Vec::new),
        }
    }

    async fn query(&self, name: &Name, kind: RecordType) -> Option<Answer> {
        match self.0.lookup(name.clone(), kind).await {
            Ok(lookup) => {
                let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr());
                Some(Answer {
                    addresses: addresses.take(MAX_ADDRESSES).collect(),
                    until: lookup.valid_until(),
                })
            }
            Err(error) if says_there_are_none(&error) => {
                Some(Answer { addresses: Arc::default(), until: Instant::now() + MAX_TTL })
            }
            Err(_) => None,
        }
    }
}

/// A server that does not recurse refers the question to others instead (RFC 2308, section 2.2).
fn says_there_are_none(error: &NetError) -> bool {
    matches!(error, NetError::Dns(DnsError::NoRecordsFound(reply)) if reply.soa.is_some() || reply.ns.is_none())
}

impl Answer {
    pub fn has_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }
}

/// Sockets to one server. hickory's own drop the zone of a link-local address, and are not connected,
/// so they never learn that the server's port is closed.
#[derive(Clone)]
struct Sockets {
    server: SocketAddr,
    tunneller: Option<Tunneller>,
    tokio: TokioRuntimeProvider,
}

type Opening<T> = Pin<Box<dyn Send + Future<Output = io::Result<T>>>>;

impl RuntimeProvider for Sockets {
    type Handle = <TokioRuntimeProvider as RuntimeProvider>::Handle;
    type Timer = TokioTime;
    type Udp = ConnectedUdp;
    type Tcp = AsyncIoTokioAsStd<Stream>;

    fn create_handle(&self) -> Self::Handle {
        self.tokio.create_handle()
    }

    fn connect_tcp(
        &self,
        _: SocketAddr,
        local: Option<SocketAddr>,
        timeout: Option<Duration>,
    ) -> Opening<Self::Tcp> {
        let opening: Opening<Stream> = match &self.tunneller {
            Some(tunnel) => tunnel(),
            None => Box::pin(
                self.tokio.connect_tcp(self.server, local, timeout).map_ok(|tcp| Stream::Plain(tcp.0)),
            ),
        };
        Box::pin(opening.map_ok(AsyncIoTokioAsStd))
    }

    fn bind_udp(&self, local: SocketAddr, _: SocketAddr) -> Opening<Self::Udp> {
        let server = self.server;
        Box::pin(async move {
            let socket = UdpSocket::bind(local).await?;
            socket.connect(server).await?;
            Ok(ConnectedUdp(socket))
        })
    }
}

struct ConnectedUdp(UdpSocket);

#[async_trait::async_trait]
impl DnsUdpSocket for ConnectedUdp {
    type Time = TokioTime;

    /// Unlike the polling form, this wakes for an error too.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.recv_from(buffer).await
    }

    fn poll_recv_from(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        DnsUdpSocket::poll_recv_from(&self.0, context, buffer)
    }

    fn poll_send_to(
        &self,
        context: &mut Context<'_>,
        query: &[u8],
        _: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        self.0.poll_send(context, query)
    }
}
