//! The one way to an origin. It takes a [`Route`], which only the guard can make, and which says
//! whether the parent proxy stands in between.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use zeroize::Zeroizing;

use super::direct::{self, is_out_of_descriptors};
use super::fault::Fault;
use super::forward::Forwarding;
use super::parent::ParentProxy;
use super::upstream::{Carrier, Upstream};
use crate::config::{Config, DnsServer, DnsSettings};
use crate::net::name_server::Tunneller;
use crate::net::stream::{Stream, is_untrusted};
use crate::net::{Resolver, ResolverError, Trust};
use crate::policy::{Hop, Route, Way};
use crate::wire::{Limit, Reason, Target};

pub struct Connector {
    trust: Trust,
    parent: Option<Arc<ParentProxy>>,
    /// For all of a route's addresses together, and again for a handshake.
    limit: Duration,
}

/// What a connection is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Stream,
    /// Plain HTTP requests that a parent can forward itself. Strict ones refuse CONNECT to port 80.
    Requests,
    /// Requests inside TLS, in the version of HTTP that the origin prefers.
    Https,
    /// HTTP/2 without TLS, which the client has begun, and so knows that the origin speaks.
    PlainHttp2,
}

impl Connector {
    /// `authorization` is the value of the field that logs in to the policy's parent.
    pub fn new(
        config: &Config,
        trust: Trust,
        authorization: Option<Zeroizing<String>>,
    ) -> Result<Self, ResolverError> {
        let parent = config.policy.parent.clone();
        let parent =
            parent.map(|parent| ParentProxy::new(parent, authorization, &config.dns, &trust)).transpose()?;
        Ok(Self { trust, parent: parent.map(Arc::new), limit: config.timeouts.connect })
    }

    /// A resolver whose DNS over HTTPS goes through the parent, as other HTTPS does.
    pub fn resolver(&self, dns: &DnsSettings) -> Result<Resolver, ResolverError> {
        Resolver::with_tunnels(dns, &self.trust, |server| self.tunneller(server))
    }

    pub async fn connect(&self, route: &Route, traffic: Traffic) -> Result<Upstream, Reason> {
        let Way::Direct(_) = route.first().way() else {
            return Box::pin(self.through_parent(route, traffic)).await;
        };
        match timeout(self.limit, direct::dial(addresses(route))).await {
            Ok(Ok((socket, address))) => Ok(Upstream::to_origin(Stream::Plain(socket), Way::Direct(address))),
            Ok(Err(error)) if is_out_of_descriptors(&error) => Err(Limit::Descriptors.into()),
            Ok(Err(error)) if error.kind() != io::ErrorKind::TimedOut => Err(Reason::UpstreamFailed),
            _ => Err(Reason::UpstreamTimeout),
        }
    }

    /// Opens TLS, and verifies that the origin is the target's host.
    pub async fn secure(
        &self,
        upstream: Upstream,
        target: &Target,
        traffic: Traffic,
    ) -> Result<Carrier, Reason> {
        let config =
            if traffic == Traffic::Https { self.trust.for_either_http() } else { self.trust.for_http1() };
        let parent = self.parent.as_ref().filter(|_| !matches!(upstream.way(), Way::Direct(_)));
        let handshake = timeout(self.limit, upstream.connect_tls(config, &target.host));
        handshake.await.map_err(|_| Reason::UpstreamTimeout)?.map_err(|error| match parent {
            _ if !is_untrusted(&error) => Reason::UpstreamTlsFailed,
            Some(parent) => parent.report(&Fault::OriginUntrusted, target),
            None => Reason::UpstreamUntrusted,
        })
    }

    /// The parent's addresses, if `target` has its port, so that the guard can keep clients from it.
    pub async fn parent_addresses(&self, target: &Target) -> Result<Option<Arc<[IpAddr]>>, Reason> {
        match &self.parent {
            Some(parent) if parent.settings.url.address.port == target.port => {
                Box::pin(parent.addresses()).await.map(Some).map_err(|fault| parent.report(&fault, target))
            }
            _ => Ok(None),
        }
    }

    /// Tells the operator, since a network with a parent often has no DNS for outside names.
    pub fn note_unresolved(&self, target: &Target) {
        if let Some(parent) = self.parent.as_ref().filter(|parent| parent.settings.carries(target)) {
            parent.report(&Fault::OriginUnresolved, target);
        }
    }

    async fn through_parent(&self, route: &Route, traffic: Traffic) -> Result<Upstream, Reason> {
        let parent = self.parent.as_ref().ok_or(Reason::InternalError)?;
        let target = route.permit().target();
        // IPv4 first, since outgate cannot see whether the parent has IPv6, and many have not.
        let addresses = direct::interleave(addresses(route), SocketAddr::is_ipv4);
        let way = |address: Option<SocketAddr>| address.map_or(Way::ParentByName, Way::ParentByAddress);
        let opening = async {
            Ok(match traffic {
                Traffic::Requests => {
                    let address = addresses.first().copied();
                    let forwarding = Forwarding::new(parent.clone(), target.clone(), address);
                    Upstream::to_parent(parent.open().await?, way(address), forwarding)
                }
                _ if addresses.is_empty() => Upstream::to_origin(parent.tunnel(target).await?, way(None)),
                _ => {
                    let (stream, address) = parent.tunnel_to_any(addresses).await?;
                    Upstream::to_origin(stream, way(Some(address)))
                }
            })
        };
        let outcome = timeout(self.limit, opening).await.unwrap_or(Err(Fault::Silent));
        outcome.map_err(|fault| parent.report(&fault, target))
    }

    fn tunneller(&self, server: &DnsServer) -> Option<Tunneller> {
        let parent = self.parent.clone().filter(|parent| server.is_behind(&parent.settings))?;
        let target = Target::from(server.address);
        let limit = self.limit;
        Some(Arc::new(move || {
            let parent = parent.clone();
            let target = target.clone();
            Box::pin(async move {
                let outcome = timeout(limit, parent.tunnel(&target)).await.unwrap_or(Err(Fault::Silent));
                outcome.map_err(|fault| io::Error::other(parent.report(&fault, &target).code()))
            })
        }))
    }
}

fn addresses(route: &Route) -> impl Iterator<Item = SocketAddr> + Clone + Send + use<'_> {
    route.hops().iter().filter_map(Hop::address)
}
