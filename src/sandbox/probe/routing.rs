//! The kernel's routes and addresses. Reading them needs no privilege.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

/// The kernel's routing tables, all of them, since a policy rule may choose any.
#[derive(Default)]
pub struct Routing {
    pub routes: Vec<Route>,
    /// The subnets of the sandbox's own addresses.
    pub subnets: Vec<IpNet>,
    /// Addresses that were asked for by ARP or neighbour discovery, and for which no link has an answer.
    pub unresolved: Vec<IpAddr>,
    /// Whether a route delivers every address to the sandbox itself, as under `exec`'s capture.
    pub captures: bool,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub to: IpNet,
    pub table: u32,
    pub metric: u32,
    pub kind: Kind,
    /// The gateway, if there is just one.
    pub via: Option<IpAddr>,
    pub interface: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Gateway,
    OnLink,
    /// The route's type is unreachable, blackhole or prohibit.
    Reject,
}

#[cfg(not(target_os = "linux"))]
pub fn read() -> io::Result<Routing> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
pub fn read() -> io::Result<Routing> {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use netlink_packet_route::AddressFamily::{Inet, Inet6};
    use netlink_packet_route::RouteNetlinkMessage::{
        GetAddress, GetNeighbour, GetRoute, NewAddress, NewNeighbour, NewRoute,
    };
    use netlink_packet_route::address::AddressAttribute::{Address, Local};
    use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourState};
    use netlink_packet_route::route::{
        RouteAddress, RouteAttribute::*, RouteMessage, RouteType, RouteType::*,
    };

    let route = |RouteMessage { header, attributes, .. }| {
        let mut to: IpAddr = match header.address_family {
            Inet => Ipv4Addr::UNSPECIFIED.into(),
            Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return None,
        };
        let mut kind = match header.kind {
            Unicast => Kind::OnLink,
            // A rejecting route that holds only for some senders closes nothing.
            BlackHole | Unreachable | Prohibit if header.source_prefix_length == 0 && header.tos == 0 => {
                Kind::Reject
            }
            _ => return None,
        };
        let mut table = header.table.into();
        let mut metric = 0;
        let mut via = None;
        let mut interface = 0;
        for attribute in attributes {
            if kind == Kind::OnLink && matches!(attribute, Gateway(_) | MultiPath(_) | Via(_) | NhId(_)) {
                kind = Kind::Gateway;
            }
            match attribute {
                Destination(RouteAddress::Inet(address)) => to = address.into(),
                Destination(RouteAddress::Inet6(address)) => to = address.into(),
                Table(id) => table = id,
                Priority(priority) => metric = priority,
                Gateway(RouteAddress::Inet(address)) => via = Some(address.into()),
                Gateway(RouteAddress::Inet6(address)) => via = Some(address.into()),
                Oif(index) => interface = index,
                _ => {}
            }
        }
        let to = IpNet::new(to, header.destination_prefix_length).ok()?;
        (!to.addr().is_loopback() || to.prefix_len() < 8).then_some(Route {
            to,
            table,
            metric,
            kind,
            via,
            interface,
        })
    };
    let dump = |request| crate::sandbox::netlink::request(request, netlink_packet_core::NLM_F_DUMP);
    let mut routing = Routing::default();
    let mut resolved = Vec::new();
    let requests =
        [GetRoute(Default::default()), GetAddress(Default::default()), GetNeighbour(Default::default())];
    for reply in requests.into_iter().map(dump).collect::<io::Result<Vec<_>>>()?.into_iter().flatten() {
        match reply {
            NewRoute(RouteMessage { header, .. }) if header.kind == RouteType::Local => {
                routing.captures |= header.destination_prefix_length == 0;
            }
            NewRoute(message) => routing.routes.extend(route(message)),
            NewAddress(message) => {
                // On a point-to-point link, `Address` is the peer's, and `Local` follows it.
                let own = message.attributes.iter().rev().find_map(|attribute| match attribute {
                    Local(own) | Address(own) => IpNet::new(*own, message.header.prefix_len).ok(),
                    _ => None,
                });
                routing.subnets.extend(own);
            }
            NewNeighbour(message) => {
                let address = message.attributes.iter().find_map(|attribute| match attribute {
                    NeighbourAttribute::Destination(NeighbourAddress::Inet(address)) => {
                        Some(IpAddr::V4(*address))
                    }
                    NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => {
                        Some(IpAddr::V6(*address))
                    }
                    _ => None,
                });
                match message.header.state {
                    NeighbourState::Incomplete | NeighbourState::Failed => routing.unresolved.extend(address),
                    _ => resolved.extend(address),
                }
            }
            _ => {}
        }
    }
    routing.unresolved.retain(|address| !resolved.contains(address));
    Ok(routing)
}
