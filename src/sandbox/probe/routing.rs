//! The kernel's routes and addresses. Reading them needs no privilege.

use std::io;

use ipnet::IpNet;

/// The kernel's routing tables, all of them, since a policy rule may choose any.
pub struct Routing {
    pub routes: Vec<Route>,
    /// The subnets of the sandbox's own addresses.
    pub subnets: Vec<IpNet>,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub to: IpNet,
    pub table: u32,
    pub metric: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Gateway,
    OnLink,
    /// Unreachable, blackhole or prohibit.
    Reject,
}

#[cfg(not(target_os = "linux"))]
pub fn read() -> io::Result<Routing> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
pub fn read() -> io::Result<Routing> {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

    use netlink_packet_route::AddressFamily::{Inet, Inet6};
    use netlink_packet_route::RouteNetlinkMessage::{GetAddress, GetRoute, NewAddress, NewRoute};
    use netlink_packet_route::address::AddressAttribute::{Address, Local};
    use netlink_packet_route::route::{RouteAddress, RouteAttribute::*, RouteMessage, RouteType::*};

    let route = |RouteMessage { header, attributes, .. }| {
        let mut to: IpAddr = match header.address_family {
            Inet => Ipv4Addr::UNSPECIFIED.into(),
            Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return None,
        };
        let mut kind = match header.kind {
            Unicast => Kind::OnLink,
            // One that holds only for some senders closes nothing.
            BlackHole | Unreachable | Prohibit if header.source_prefix_length == 0 && header.tos == 0 => {
                Kind::Reject
            }
            _ => return None,
        };
        let (mut table, mut metric) = (header.table.into(), 0);
        for attribute in attributes {
            match attribute {
                Destination(RouteAddress::Inet(address)) => to = address.into(),
                Destination(RouteAddress::Inet6(address)) => to = address.into(),
                Table(id) => table = id,
                Priority(priority) => metric = priority,
                Gateway(_) | MultiPath(_) | Via(_) | NhId(_) if kind == Kind::OnLink => kind = Kind::Gateway,
                _ => {}
            }
        }
        let to = IpNet::new(to, header.destination_prefix_length).ok()?;
        (!to.addr().is_loopback() || to.prefix_len() < 8).then_some(Route { to, table, metric, kind })
    };
    let dump = |request| crate::sandbox::netlink::request(request, netlink_packet_core::NLM_F_DUMP);
    let mut routing = Routing { routes: Vec::new(), subnets: Vec::new() };
    for reply in dump(GetRoute(Default::default()))?.into_iter().chain(dump(GetAddress(Default::default()))?)
    {
        match reply {
            NewRoute(message) => routing.routes.extend(route(message)),
            NewAddress(message) => {
                // On a point-to-point link, `Address` is the peer's, and `Local` follows it.
                let own = message.attributes.iter().rev().find_map(|attribute| match attribute {
                    Local(own) | Address(own) => IpNet::new(*own, message.header.prefix_len).ok(),
                    _ => None,
                });
                routing.subnets.extend(own);
            }
            _ => {}
        }
    }
    Ok(routing)
}
