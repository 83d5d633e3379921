//! The nftables rules that bring a connection for any port to one listener, and a query for any name server
//! to outgate's. For IPv4, and likewise for IPv6:
//!
//! ```text
//! table inet outgate {
//!     chain capture {
//!         type nat hook output priority -100
//!         ip daddr != 127.0.0.0/8 udp dport 53 redirect to :53
//!         ip daddr != 127.0.0.0/8 tcp dport 53 redirect to :53
//!         ip daddr != 127.0.0.0/8 meta l4proto tcp redirect to :1023
//!         ip daddr != 127.0.0.0/8 meta l4proto udp ip daddr < 224.0.0.0 drop
//!     }
//! }
//! ```
//!
//! A datagram would only reach the loopback. It is dropped so that the send fails, and QUIC falls back at once.
//! Multicast is left to the sandbox's own listeners.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;

use netlink_packet_core::DefaultNla;
use netlink_packet_netfilter::nftables::{DataAttribute, Expressions, Immediate, MetaKey, Operator};
use netlink_sys::Socket;
use socket2::SockRef;

use super::options::{CAPTURE_PORT, RESOLVER};
use crate::sandbox::nftables::{
    Chain, DESTINATION_PORT, DESTINATION_V4, DESTINATION_V6, REGISTER, compare, load_bytes, load_meta,
    verdict,
};

/// The value comes from linux/netfilter/nf_tables.h.
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;

/// A version of IP.
struct Family {
    number: i32,
    /// Where the destination lies in its header.
    destination: u32,
    /// How its loopback addresses begin.
    loopback: &'static [u8],
    /// The least first byte of a multicast address.
    multicast: u8,
}

const FAMILIES: [Family; 2] = [
    Family { number: libc::NFPROTO_IPV4, destination: DESTINATION_V4, loopback: &[127], multicast: 224 },
    Family {
        number: libc::NFPROTO_IPV6,
        destination: DESTINATION_V6,
        loopback: &Ipv6Addr::LOCALHOST.octets(),
        multicast: 0xff,
    },
];

/// With `judges_port_53`, TCP to that port is captured like any other, since a rule may allow it.
///
/// The rules outlast the socket that is returned. Closing it at once would wait for the kernel to tidy up.
pub fn install(judges_port_53: bool) -> io::Result<Socket> {
    let rules = FAMILIES.iter().flat_map(|family| family.rules(judges_port_53)).collect();
    let socket =
        Chain { name: "capture", kind: "nat", priority: libc::NF_IP_PRI_NAT_DST, rules }.install()?;
    // The kernel tracks each connection, and drops new ones once its table is full. By default it would keep a
    // closed one for two minutes. Older kernels do not let a user namespace change that.
    let _ = std::fs::write("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_time_wait", "5");
    Ok(socket)
}

/// The address that a redirected connection was made to.
pub fn original_destination(stream: &impl AsFd, peer: SocketAddr) -> Option<SocketAddr> {
    let socket = SockRef::from(stream);
    let is_v4 = peer.ip().to_canonical().is_ipv4();
    if is_v4 { socket.original_dst_v4() } else { socket.original_dst_v6() }.ok()?.as_socket()
}

impl Family {
    fn rules(&self, judges_port_53: bool) -> Vec<Vec<Expressions>> {
        let to_resolver = || {
            let port = load_bytes(libc::NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT, size_of::<u16>());
            let mut steps = vec![port, compare(Operator::Equal, &RESOLVER.port().to_be_bytes())];
            steps.extend(redirect_to(RESOLVER.port()));
            steps
        };
        let drop_unicast = vec![
            load_bytes(libc::NFT_PAYLOAD_NETWORK_HEADER, self.destination, 1),
            compare(Operator::LessThan, &[self.multicast]),
            verdict(libc::NF_DROP),
        ];
        let mut rules = vec![self.rule(libc::IPPROTO_UDP, to_resolver())];
        if !judges_port_53 {
            rules.push(self.rule(libc::IPPROTO_TCP, to_resolver()));
        }
        rules.push(self.rule(libc::IPPROTO_TCP, redirect_to(CAPTURE_PORT)));
        rules.push(self.rule(libc::IPPROTO_UDP, drop_unicast));
        rules
    }

    /// Takes the `steps` for packets of `protocol` that are not for the loopback.
    fn rule(&self, protocol: i32, steps: Vec<Expressions>) -> Vec<Expressions> {
        let conditions = [
            load_meta(MetaKey::L4Proto),
            compare(Operator::Equal, &[protocol as u8]),
            load_meta(MetaKey::Nfproto),
            compare(Operator::Equal, &[self.number as u8]),
            load_bytes(libc::NFT_PAYLOAD_NETWORK_HEADER, self.destination, self.loopback.len()),
            compare(Operator::NotEqual, self.loopback),
        ];
        conditions.into_iter().chain(steps).collect()
    }
}

fn redirect_to(port: u16) -> Vec<Expressions> {
    vec![
        Expressions::Immediate(vec![
            Immediate::DestinationRegister(REGISTER),
            Immediate::Data(DataAttribute::Value(port.to_be_bytes().into())),
        ]),
        Expressions::Other {
            expression_type: "redir".into(),
            attributes: vec![DefaultNla::new(NFTA_REDIR_REG_PROTO_MIN, libc::NFT_REG_1.to_be_bytes().into())],
        },
    ]
}
