//! Speaking to the parent proxy.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use super::direct;
use super::fault::{Fault, Warnings};
use super::parent_address::ParentAddress;
use crate::config::DnsSettings;
use crate::net::stream::Stream;
use crate::net::{ResolverError, Trust};
use crate::policy::Parent;
use crate::wire::http::ResponseHead;
use crate::wire::{Reason, Target};

/// How long the parent has for one address before it is asked for the next as well. Each attempt is a
/// login and a line in its log, so this is longer than between direct attempts.
const STAGGER: Duration = Duration::from_secs(2);

pub(super) struct ParentProxy {
    pub settings: Arc<Parent>,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<Zeroizing<String>>,
    address: ParentAddress,
    tls: Option<Arc<ClientConfig>>,
    warnings: Warnings,
}

impl ParentProxy {
    pub fn new(
        settings: Arc<Parent>,
        authorization: Option<Zeroizing<String>>,
        dns: &DnsSettings,
        trust: &Trust,
    ) -> Result<Self, ResolverError> {
        Ok(Self {
            address: ParentAddress::new(&settings, dns, trust)?,
            tls: settings.url.tls.then(|| trust.for_http1()),
            warnings: Warnings::default(),
            authorization,
            settings,
        })
    }

    pub async fn addresses(&self) -> Result<Arc<[IpAddr]>, Fault> {
        self.address.find().await.ok_or(Fault::Unresolved)
    }

    /// A connection to the parent itself. The operator named it, so its address meets no guard.
    pub async fn open(&self) -> Result<Stream, Fault> {
        let Target { host, port } = &self.settings.url.address;
        let addresses = self.addresses().await?;
        let addresses: Vec<_> = addresses.iter().map(|&address| SocketAddr::new(address, *port)).collect();
        let stream = Stream::Plain(direct::dial(addresses.into_iter()).await.map_err(Fault::Unreachable)?.0);
        match &self.tls {
            Some(config) => Box::pin(stream.connect_tls(config.clone(), host)).await.map_err(Fault::Tls),
            None => Ok(stream),
        }
    }

    /// Asks for a tunnel. Nothing of the client's is in the request.
    pub async fn tunnel(&self, to: &Target) -> Result<Stream, Fault> {
        let mut stream = self.open().await?;
        let line = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n");
        let request = Zeroizing::new(match &self.authorization {
            Some(value) => [&line, "Proxy-Authorization: ", value, "\r\n\r\n"].concat(),
            None => line + "\r\n",
        });
        stream.write_all(request.as_bytes()).await.map_err(|_| Fault::NoAnswer)?;
        stream.flush().await.map_err(|_| Fault::NoAnswer)?;
        loop {
            let answer = read_head(&mut stream).await.ok_or(Fault::NoAnswer)?;
            match answer.status {
                ..200 => {}
                200..300 => return Ok(stream),
                _ => return Err(Fault::of_answer(&answer)),
            }
        }
    }

    /// Goes on to another address only if the parent could not reach one, so that a wrong login is sent once.
    pub async fn tunnel_to_any(&self, addresses: Vec<SocketAddr>) -> Result<(Stream, SocketAddr), Fault> {
        let attempt = |address: SocketAddr| async move {
            match self.tunnel(&address.into()).await {
                Err(fault @ Fault::GaveUp(_)) => Err(fault),
                settled => Ok(settled.map(|stream| (stream, address))),
            }
        };
        direct::race(addresses, STAGGER, attempt).await.map_err(|last| last.unwrap_or(Fault::NoAnswer))?
    }

    /// Tells the operator the likely cause, and gives the reason for the client and the log.
    pub fn report(&self, fault: &Fault, target: &Target) -> Reason {
        self.warnings.give(fault, &self.settings, target);
        fault.reason()
    }
}

/// Reads a head and not a byte more. What follows it is the origin's, and must meet the download budget.
async fn read_head(stream: &mut Stream) -> Option<ResponseHead> {
    let mut seen = Vec::new();
    let mut piece = [0; 512];
    loop {
        let before = seen.len();
        let peeked = stream.peek(&mut piece).await.ok().filter(|&len| len > 0)?;
        seen.extend_from_slice(&piece[..peeked]);
        let parsed = ResponseHead::parse(&seen).ok()?;
        let end = parsed.as_ref().map_or(seen.len(), |&(_, len)| len);
        stream.read_exact(piece.get_mut(..end.checked_sub(before)?)?).await.ok()?;
        if let Some((head, _)) = parsed {
            return Some(head);
        }
    }
}
