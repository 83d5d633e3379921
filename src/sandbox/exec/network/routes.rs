//! Makes every address lead to the sandbox's own loopback interface.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressMessage, AddressScope};
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, IpProtocol, RouteNetlinkMessage};

use crate::sandbox::netlink::{self, LOOPBACK};

/// A routing table that only TCP and UDP consult. In the local table, the route would let a server bind any address.
const TRANSPORT_TABLE: u8 = 100;

/// glibc's `AI_ADDRCONFIG` finds nothing in a family that has no address but 127.0.0.1 or ::1.
const SECOND_V4: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const SECOND_V6: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);

/// UDP needs a route too, since programs find their own address by connecting a socket that sends nothing.
///
/// Without `redirected`, the kernel must take every address for its own in order to answer from it.
pub fn add(redirected: bool) -> io::Result<()> {
    add_for(AddressFamily::Inet, Ipv4Addr::LOCALHOST.into(), SECOND_V4.into(), redirected)?;
    // The host may have IPv6 turned off, and then there is nothing to capture.
    let _ = add_for(AddressFamily::Inet6, Ipv6Addr::LOCALHOST.into(), SECOND_V6.into(), redirected);
    Ok(())
}

fn add_for(family: AddressFamily, loopback: IpAddr, second: IpAddr, redirected: bool) -> io::Result<()> {
    let create = |message| netlink::request(message, NLM_F_CREATE).map(drop);
    create(address(family, second))?;
    let has_rules = redirected
        && [IpProtocol::Tcp, IpProtocol::Udp]
            .into_iter()
            .all(|protocol| create(rule(family, protocol)).is_ok());
    create(local_route(family, loopback, if has_rules { TRANSPORT_TABLE } else { libc::RT_TABLE_LOCAL }))
}

fn address(family: AddressFamily, address: IpAddr) -> RouteNetlinkMessage {
    let mut message = AddressMessage::default();
    let header = &mut message.header;
    header.family = family;
    header.index = LOOPBACK;
    header.scope = AddressScope::Host;
    header.prefix_len = ipnet::IpNet::from(address).prefix_len();
    let flags = AddressFlags::Nodad | AddressFlags::Noprefixroute;
    message.attributes = vec![AddressAttribute::Local(address), AddressAttribute::Flags(flags)];
    RouteNetlinkMessage::NewAddress(message)
}

/// Builds the message of `ip rule add ipproto PROTOCOL lookup TRANSPORT_TABLE`.
fn rule(family: AddressFamily, protocol: IpProtocol) -> RouteNetlinkMessage {
    let mut message = RuleMessage::default();
    let header = &mut message.header;
    header.family = family;
    header.table = TRANSPORT_TABLE;
    header.action = RuleAction::ToTable;
    message.attributes = vec![RuleAttribute::IpProtocol(protocol)];
    RouteNetlinkMessage::NewRule(message)
}

/// `ip route add local default dev lo src SOURCE table TABLE`
fn local_route(family: AddressFamily, source: IpAddr, table: u8) -> RouteNetlinkMessage {
    let mut message = RouteMessage::default();
    let header = &mut message.header;
    header.address_family = family;
    header.table = table;
    header.kind = RouteType::Local;
    header.scope = RouteScope::Host;
    header.protocol = RouteProtocol::Static;
    message.attributes = vec![RouteAttribute::Oif(LOOPBACK), RouteAttribute::PrefSource(source.into())];
    RouteNetlinkMessage::NewRoute(message)
}
