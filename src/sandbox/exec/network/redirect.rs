//! The nftables rules that bring a connection for any port to one listener:
//!
//! ```text
//! table inet outgate {
//!     chain capture {
//!         type nat hook output priority -100
//!         meta l4proto tcp ip daddr != 127.0.0.0/8 redirect to :PORT
//!         meta l4proto tcp ip6 daddr != ::1 redirect to :PORT
//!     }
//! }
//! ```

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;

use netlink_packet_core::{DefaultNla, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook, HookNumber, Immediate,
    InetHookNumber, Meta, MetaKey, NfTablesMessage, Operator, Payload, Register, RuleAttribute, RuleMessage,
    TableAttribute, TableMessage,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use netlink_sys::{Socket, protocols::NETLINK_NETFILTER};
use socket2::SockRef;

use crate::sandbox::netlink;

const TABLE: &str = "outgate";
const CHAIN: &str = "capture";
/// From linux/netfilter/nf_tables.h.
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;
/// Where the destination lies in each version's header.
const DESTINATION_V4: u32 = 16;
const DESTINATION_V6: u32 = 24;

/// The rules outlast the socket that is returned. Closing it at once would wait for the kernel to tidy up.
pub fn install(port: u16) -> io::Result<Socket> {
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
    let change = |message| {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0);
        netlink::encode(NetfilterMessage::new(header, message), NLM_F_CREATE | NLM_F_APPEND)
    };
    let batch = |edge| {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
        netlink::encode(NetfilterMessage::new(header, edge), 0)
    };
    // The kernel answers every change that fails, so the first reply tells how the whole batch went.
    let last = NetfilterMessage::new(
        NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0),
        rule(libc::NFPROTO_IPV6, DESTINATION_V6, &Ipv6Addr::LOCALHOST.octets(), port),
    );
    let messages = [
        batch(ControlMessage::BatchBegin),
        change(NfTablesMessage::NewTable(table)),
        change(NfTablesMessage::NewChain(ChainMessage { attributes: chain })),
        change(rule(libc::NFPROTO_IPV4, DESTINATION_V4, &[127], port)),
        netlink::encode(last, NLM_F_CREATE | NLM_F_APPEND | NLM_F_ACK),
        batch(ControlMessage::BatchEnd),
    ];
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

/// Redirects TCP of one family, unless its destination begins with `loopback`.
fn rule(family: i32, destination: u32, loopback: &[u8], port: u16) -> NfTablesMessage {
    const REGISTER: Register = Register::Reg1;
    let load = |key| Expressions::Meta(vec![Meta::Key(key), Meta::DestinationRegister(REGISTER)]);
    let compare = |operator, value: &[u8]| {
        let value = Cmp::Data(DataAttribute::Value(value.into()));
        Expressions::Cmp(vec![Cmp::SourceRegister(REGISTER), Cmp::Op(operator), value])
    };
    let expressions = [
        load(MetaKey::L4Proto),
        compare(Operator::Equal, &[libc::IPPROTO_TCP as u8]),
        load(MetaKey::Nfproto),
        compare(Operator::Equal, &[family as u8]),
        Expressions::Payload(vec![
            Payload::DestinationRegister(REGISTER),
            Payload::Base(libc::NFT_PAYLOAD_NETWORK_HEADER as u32),
            Payload::Offset(destination),
            Payload::Len(loopback.len() as u32),
        ]),
        compare(Operator::NotEqual, loopback),
        Expressions::Immediate(vec![
            Immediate::DestinationRegister(REGISTER),
            Immediate::Data(DataAttribute::Value(port.to_be_bytes().into())),
        ]),
        Expressions::Other {
            expression_type: "redir".into(),
            attributes: vec![DefaultNla::new(NFTA_REDIR_REG_PROTO_MIN, libc::NFT_REG_1.to_be_bytes().into())],
        },
    ];
    NfTablesMessage::NewRule(RuleMessage {
        attributes: vec![
            RuleAttribute::Table(TABLE.into()),
            RuleAttribute::Chain(CHAIN.into()),
            RuleAttribute::Expressions(expressions.map(Into::into).into()),
        ],
    })
}
