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

use netlink_packet_core::{DefaultNla, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook, HookNumber, Immediate,
    InetHookNumber, Meta, MetaKey, NfTablesMessage, Operator, Payload, Register, RuleAttribute, RuleMessage,
    TableAttribute, TableMessage, Verdict, VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use netlink_sys::{Socket, protocols::NETLINK_NETFILTER};
use socket2::SockRef;

use super::options::{CAPTURE_PORT, RESOLVER};
use crate::sandbox::netlink;

const TABLE: &str = "outgate";
const CHAIN: &str = "capture";
/// From linux/netfilter/nf_tables.h.
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;
const REGISTER: Register = Register::Reg1;
/// Where the destination port lies in the headers of TCP and UDP.
const PORT_OFFSET: u32 = 2;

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
    Family { number: libc::NFPROTO_IPV4, destination: 16, loopback: &[127], multicast: 224 },
    Family {
        number: libc::NFPROTO_IPV6,
        destination: 24,
        loopback: &Ipv6Addr::LOCALHOST.octets(),
        multicast: 0xff,
    },
];

/// With `judges_port_53`, TCP to that port is captured like any other, since a rule may allow it.
///
/// The rules outlast the socket that is returned. Closing it at once would wait for the kernel to tidy up.
pub fn install(judges_port_53: bool) -> io::Result<Socket> {
    let table = TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] };
    let hook = vec![
        Hook::Number(HookNumber::Inet(InetHookNumber::LocalOut)),
        Hook::Priority(libc::NF_IP_PRI_NAT_DST.cast_unsigned()),
    ];
    let chain = vec![
        ChainAttribute::Table(TABLE.into()),
        ChainAttribute::Name(CHAIN.into()),
        ChainAttribute::Type("nat".into()),
        ChainAttribute::Hook(hook),
    ];
    let change = |message, flags| {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0);
        netlink::encode(NetfilterMessage::new(header, message), NLM_F_CREATE | NLM_F_APPEND | flags)
    };
    let batch = |edge| {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
        netlink::encode(NetfilterMessage::new(header, edge), 0)
    };
    let mut changes =
        vec![NfTablesMessage::NewTable(table), NfTablesMessage::NewChain(ChainMessage { attributes: chain })];
    changes.extend(FAMILIES.iter().flat_map(|family| family.rules(judges_port_53)));
    // The kernel answers every change that fails, so the first reply tells how the whole batch went.
    let last = changes.len() - 1;
    let mut messages = vec![batch(ControlMessage::BatchBegin)];
    for (index, message) in changes.into_iter().enumerate() {
        messages.push(change(message, if index == last { NLM_F_ACK } else { 0 }));
    }
    messages.push(batch(ControlMessage::BatchEnd));
    let socket = Socket::new(NETLINK_NETFILTER)?;
    netlink::exchange::<NetfilterMessage>(&socket, &messages.concat())?;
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
    fn rules(&self, judges_port_53: bool) -> Vec<NfTablesMessage> {
        let to_resolver = || {
            let port = load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, PORT_OFFSET, size_of::<u16>());
            let mut steps = vec![port, compare(Operator::Equal, &RESOLVER.port().to_be_bytes())];
            steps.extend(redirect_to(RESOLVER.port()));
            steps
        };
        let drop_unicast = vec![
            load(libc::NFT_PAYLOAD_NETWORK_HEADER, self.destination, 1),
            compare(Operator::LessThan, &[self.multicast]),
            Expressions::Immediate(vec![
                Immediate::DestinationRegister(Register::Verdict),
                Immediate::Data(DataAttribute::Verdict(vec![VerdictAttribute::Code(Verdict::Other(
                    libc::NF_DROP as u32,
                ))])),
            ]),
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
    fn rule(&self, protocol: i32, steps: Vec<Expressions>) -> NfTablesMessage {
        let meta = |key| Expressions::Meta(vec![Meta::Key(key), Meta::DestinationRegister(REGISTER)]);
        let conditions = [
            meta(MetaKey::L4Proto),
            compare(Operator::Equal, &[protocol as u8]),
            meta(MetaKey::Nfproto),
            compare(Operator::Equal, &[self.number as u8]),
            load(libc::NFT_PAYLOAD_NETWORK_HEADER, self.destination, self.loopback.len()),
            compare(Operator::NotEqual, self.loopback),
        ];
        NfTablesMessage::NewRule(RuleMessage {
            attributes: vec![
                RuleAttribute::Table(TABLE.into()),
                RuleAttribute::Chain(CHAIN.into()),
                RuleAttribute::Expressions(conditions.into_iter().chain(steps).map(Into::into).collect()),
            ],
        })
    }
}

fn load(header: i32, offset: u32, length: usize) -> Expressions {
    Expressions::Payload(vec![
        Payload::DestinationRegister(REGISTER),
        Payload::Base(header as u32),
        Payload::Offset(offset),
        Payload::Len(length as u32),
    ])
}

fn compare(operator: Operator, value: &[u8]) -> Expressions {
    let value = Cmp::Data(DataAttribute::Value(value.into()));
    Expressions::Cmp(vec![Cmp::SourceRegister(REGISTER), Cmp::Op(operator), value])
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
