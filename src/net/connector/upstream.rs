//! A connection that the connector has made.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;

use super::forward::Forwarding;
use crate::net::http::Multiplexed;
use crate::net::link::Side;
use crate::net::stream::Stream;
use crate::net::{Link, Meter, Reader, Writer};
use crate::policy::Way;
use crate::wire::{Host, hello};

const HTTP_REPLY: &[u8] = b"HTTP/";

/// A connection along one hop of a route.
pub struct Upstream {
    link: Link,
    way: Way,
    peer: Peer,
}

/// A connection, in the protocol that was agreed on.
pub enum Carrier {
    Bytes(Upstream),
    Http2(Multiplexed, Way),
}

/// Who reads what is written.
enum Peer {
    Origin,
    OriginOverTls,
    Parent(Arc<Forwarding>),
}

impl Upstream {
    pub fn way(&self) -> Way {
        self.way
    }

    /// The only way to read or write it.
    pub fn split<'a>(&'a mut self, meter: &'a dyn Meter) -> (Reader<'a>, Writer<'a>) {
        self.link.split_metered(meter)
    }

    /// Whether TLS reaches to the origin. TLS to the parent does not count.
    pub fn is_tls(&self) -> bool {
        matches!(self.peer, Peer::OriginOverTls)
    }

    /// Set if it ends at the parent. It may then carry only requests that have been addressed with this.
    pub fn forwarding(&self) -> Option<&Arc<Forwarding>> {
        if let Peer::Parent(forwarding) = &self.peer { Some(forwarding) } else { None }
    }

    pub(super) fn to_origin(stream: Stream, way: Way) -> Self {
        Self { link: Link::new(stream, Side::Origin), way, peer: Peer::Origin }
    }

    pub(super) fn to_parent(stream: Stream, way: Way, forwarding: Forwarding) -> Self {
        Self { peer: Peer::Parent(Arc::new(forwarding)), ..Self::to_origin(stream, way) }
    }

    pub(super) async fn connect_tls(self, config: Arc<ClientConfig>, host: &Host) -> io::Result<Carrier> {
        let link = self.link.connect_tls(config, host).await?;
        Ok(match link.is_http2() {
            true => Self { link, ..self }.start_http2().await?,
            false => Carrier::Bytes(Self { link, way: self.way, peer: Peer::OriginOverTls }),
        })
    }

    pub async fn start_http2(self) -> io::Result<Carrier> {
        Ok(Carrier::Http2(Multiplexed::handshake(self.link.into_stream()).await?, self.way))
    }
}

impl Carrier {
    pub fn way(&self) -> Way {
        match self {
            Self::Bytes(upstream) => upstream.way,
            Self::Http2(_, way) => *way,
        }
    }

    /// Whether it can take another request.
    pub fn is_ready(&mut self) -> bool {
        match self {
            Self::Bytes(upstream) => upstream.link.is_quiet(),
            Self::Http2(connection, _) => connection.takes_requests(),
        }
    }

    /// Returns if the origin speaks first, as a mail or database server does. What it said stays unread.
    pub async fn greeting(&mut self) {
        if let Self::Bytes(upstream) = self {
            let mut buffer = [0; HTTP_REPLY.len()];
            let first = upstream.link.peek(&mut buffer).await;
            // A web server that tires of waiting closes, or sends a 408 or an alert.
            if !HTTP_REPLY.starts_with(first) && !first.starts_with(&[hello::ALERT]) {
                return;
            }
        }
        std::future::pending().await
    }

    pub fn forwarding(&self) -> Option<&Arc<Forwarding>> {
        if let Self::Bytes(upstream) = self { upstream.forwarding() } else { None }
    }
}
