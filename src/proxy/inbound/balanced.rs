//! A connection from a listed balancer, which must first say whose it is.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::net::{Link, Reader};
use crate::proxy::{Listener, Proxy};
use crate::wire::proxy_protocol::{Header, NoHeader};

/// A balancer sends the header as soon as it has connected.
const HEADER_TIME: Duration = Duration::from_secs(5);

/// These connections belong to no account yet, so they have a bound of their own.
pub(super) static WAITING: Semaphore = Semaphore::const_new(4096);

pub(super) enum Sender {
    Client(SocketAddr),
    /// It left without a request, as a health check does.
    Nobody,
    /// A request, with no client named. Serving it as the balancer's would give it the balancer's rights.
    Unnamed,
}

pub(super) fn is_balancer(proxy: &Proxy, listener: &Listener, peer: SocketAddr) -> bool {
    let is_listed =
        proxy.snapshot.load().config.balancers.iter().any(|range| range.contains(&peer.ip().to_canonical()));
    is_listed && listener.run().is_none()
}

/// Takes the header off the link.
pub(super) async fn read_sender(link: &mut Link) -> Sender {
    let mut from = link.split().0;
    let client = timeout(HEADER_TIME, read_client(&mut from)).await.ok().flatten();
    client.map_or(if from.unread().is_empty() { Sender::Nobody } else { Sender::Unnamed }, Sender::Client)
}

async fn read_client(from: &mut Reader<'_>) -> Option<SocketAddr> {
    loop {
        match Header::parse(from.unread()) {
            Err(NoHeader) => return None,
            Ok(None) => from.fill().await.ok().filter(|&more| more).map(drop)?,
            Ok(Some(Header { len, client })) => {
                from.consume(len);
                if client.is_none() && from.unread().is_empty() {
                    from.fill().await.ok()?;
                }
                return client;
            }
        }
    }
}
