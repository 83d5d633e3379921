//! The fence's routes. With none but to the proxy, a direct connection fails at once, and the probe needs no target.

use std::io;
use std::net::Ipv4Addr;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::RouteNetlinkMessage::{DelRoute, GetRoute, NewRoute};
use netlink_packet_route::route::RouteAttribute::{Destination, Gateway, Oif};
use netlink_packet_route::route::{
    RouteAddress, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};

use super::exit::Exit;
use crate::sandbox::netlink;

/// Makes a route to each exit's address alone, by the way that the kernel takes now.
pub fn to_each(exits: &[Exit]) -> Result<Vec<RouteMessage>, String> {
    let to_one = |exit: &Exit| match current_way(exit.address) {
        Ok(Some(way)) => Ok(narrowed(exit.address, way)),
        Ok(None) => Err(format!("{} is not another host's address; give the proxy's", exit.address)),
        Err(error) => Err(format!("there is no route to {}: {error}", exit.address)),
    };
    exits.iter().map(to_one).collect()
}

/// Adds `wanted`, and removes every other route that leaves the namespace, from every table.
pub fn keep_only(wanted: Vec<RouteMessage>) -> io::Result<()> {
    for route in &wanted {
        netlink::request(NewRoute(route.clone()), NLM_F_CREATE | NLM_F_REPLACE)?;
    }
    for reply in netlink::request(GetRoute(RouteMessage::default()), NLM_F_DUMP)? {
        let NewRoute(route) = reply else { continue };
        let is_wanted = wanted.iter().any(|wanted| destination(wanted) == destination(&route));
        if is_wanted || route.header.kind != RouteType::Unicast {
            continue;
        }
        match netlink::request(DelRoute(route), 0) {
            // Another fence that is raised at the same time may have been first.
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// `None` for the namespace's own addresses, and for broadcast and multicast ones.
fn current_way(to: Ipv4Addr) -> io::Result<Option<RouteMessage>> {
    let replies = netlink::request(GetRoute(to_address(to)), 0)?;
    Ok(replies.into_iter().find_map(|reply| match reply {
        NewRoute(way) if way.header.kind == RouteType::Unicast => Some(way),
        _ => None,
    }))
}

fn narrowed(to: Ipv4Addr, way: RouteMessage) -> RouteMessage {
    let mut route = to_address(to);
    route.attributes.extend(way.attributes.into_iter().filter(|each| matches!(each, Gateway(_) | Oif(_))));
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.kind = RouteType::Unicast;
    route.header.protocol = RouteProtocol::Static;
    if route.attributes.iter().any(|each| matches!(each, Gateway(_))) {
        // The route to the gateway itself is about to go.
        route.header.flags = RouteFlags::Onlink;
    } else {
        route.header.scope = RouteScope::Link;
    }
    route
}

fn to_address(to: Ipv4Addr) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header.address_family = AddressFamily::Inet;
    route.header.destination_prefix_length = Ipv4Addr::BITS as u8;
    route.attributes.push(Destination(RouteAddress::Inet(to)));
    route
}

fn destination(route: &RouteMessage) -> (Option<&RouteAddress>, u8) {
    let address = route.attributes.iter().find_map(|attribute| match attribute {
        Destination(address) => Some(address),
        _ => None,
    });
    (address, route.header.destination_prefix_length)
}
