//! The one place that connects to an origin. It takes a [`Route`], which only the guard can make.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::select_all;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::link::Side;
use super::{Link, Meter, Reader, Trust, Writer};
use crate::policy::{Hop, Route};
use crate::wire::{Host, Limit, Reason};

/// How long one address has before the next is tried beside it (RFC 8305 §5).
const STAGGER: Duration = Duration::from_millis(250);
/// How many addresses are tried at once. Each takes a descriptor.
const MAX_ATTEMPTS: usize = 3;
/// How long an origin's socket is silent before it is probed. Some NATs forget one after four minutes.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// A connection to an address that passed the guard.
pub struct Upstream {
    link: Link,
    address: SocketAddr,
}

/// Connects to the first of the route's addresses that answers, within `limit` for them all.
pub async fn dial(route: &Route, limit: Duration) -> Result<Upstream, Reason> {
    let attempts = async {
        match route.hops() {
            [only] => connect(only).await,
            hops => Box::pin(race(hops)).await,
        }
    };
    timeout(limit, attempts).await.unwrap_or(Err(Reason::UpstreamTimeout))
}

impl Upstream {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The only way to read or write it.
    pub fn split<'a>(&'a mut self, meter: &'a dyn Meter) -> (Reader<'a>, Writer<'a>) {
        self.link.split_metered(meter)
    }

    pub fn is_tls(&self) -> bool {
        self.link.is_tls()
    }

    /// Whether the origin has neither spoken nor left, so that it can take another request.
    pub fn is_quiet(&mut self) -> bool {
        self.link.is_quiet()
    }

    /// Opens TLS, and verifies that the origin is `host`.
    pub async fn secure(self, host: &Host, trust: &Trust, limit: Duration) -> Result<Self, Reason> {
        let name = match host {
            Host::Name(name) => {
                ServerName::try_from(name.to_string()).map_err(|_| Reason::UpstreamTlsFailed)?
            }
            Host::Address(address) => ServerName::from(*address),
        };
        let handshake = timeout(limit, self.link.connect_tls(trust.for_origins(), name));
        let link = handshake.await.map_err(|_| Reason::UpstreamTimeout)?.map_err(tls_failure)?;
        Ok(Self { link, address: self.address })
    }
}

fn tls_failure(error: std::io::Error) -> Reason {
    match error.downcast() {
        Ok(rustls::Error::InvalidCertificate(_)) => Reason::UpstreamUntrusted,
        _ => Reason::UpstreamTlsFailed,
    }
}

async fn race(hops: &[Hop]) -> Result<Upstream, Reason> {
    let mut waiting = interleave(hops).into_iter();
    let mut attempts = Vec::new();
    let mut failure = Reason::UpstreamFailed;
    loop {
        if let Some(hop) = waiting.next() {
            if attempts.len() == MAX_ATTEMPTS {
                // The oldest stays, in case the origin is only slow.
                drop(attempts.remove(1));
            }
            attempts.push(Box::pin(connect(hop)));
        }
        if attempts.is_empty() {
            return Err(failure);
        }
        match timeout(STAGGER, select_all(&mut attempts)).await {
            Ok((Ok(upstream), ..)) => return Ok(upstream),
            Ok((Err(reason), index, _)) => {
                failure = reason;
                drop(attempts.remove(index));
            }
            Err(_still_trying) => {}
        }
    }
}

/// The families take turns, IPv6 first (RFC 8305 §4).
fn interleave(hops: &[Hop]) -> Vec<&Hop> {
    let (mut v6, mut v4): (VecDeque<_>, VecDeque<_>) = hops.iter().partition(|hop| hop.address().is_ipv6());
    (0..hops.len()).flat_map(|_| [v6.pop_front(), v4.pop_front()]).flatten().collect()
}

async fn connect(hop: &Hop) -> Result<Upstream, Reason> {
    #[expect(clippy::disallowed_methods, reason = "this is the dialler")]
    let connected = TcpStream::connect(hop.address()).await.and_then(|stream| {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        Ok(stream)
    });
    match connected {
        Ok(stream) => Ok(Upstream { link: Link::new(stream, Side::Origin), address: hop.address() }),
        Err(error) if is_out_of_descriptors(&error) => Err(Limit::Descriptors.into()),
        Err(error) if error.kind() == std::io::ErrorKind::TimedOut => Err(Reason::UpstreamTimeout),
        Err(_) => Err(Reason::UpstreamFailed),
    }
}

/// Whether an error means that the process or the system has no descriptor left.
pub fn is_out_of_descriptors(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
