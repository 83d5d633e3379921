//! Writing one nftables chain for the packets that a network namespace sends, without the `nft` program.

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook, HookNumber, Immediate,
    InetHookNumber, Meta, MetaKey, NfTablesMessage, Operator, Payload, Register, RuleAttribute, RuleMessage,
    TableAttribute, TableMessage, Verdict, VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use netlink_sys::{Socket, protocols::NETLINK_NETFILTER};

use super::netlink;

/// Every expression here loads into this register, or reads from it.
pub const REGISTER: Register = Register::Reg1;
/// Where the destination lies in each version's header.
pub const DESTINATION_V4: u32 = 16;
pub const DESTINATION_V6: u32 = 24;
/// Where the destination port lies in the headers of TCP and UDP.
pub const DESTINATION_PORT: u32 = 2;

const TABLE: &str = "outgate";

/// A chain on the output hook of the table `inet outgate`.
pub struct Chain {
    pub name: &'static str,
    /// This is `filter` or `nat`.
    pub kind: &'static str,
    pub priority: i32,
    pub rules: Vec<Vec<Expressions>>,
}

impl Chain {
    /// Makes the chain, or gives one that exists these rules alone, in one transaction.
    ///
    /// The rules outlast the socket that is returned. Closing it at once would wait for the kernel to tidy up.
    pub fn install(self) -> io::Result<Socket> {
        let hook = vec![
            Hook::Number(HookNumber::Inet(InetHookNumber::LocalOut)),
            Hook::Priority(self.priority.cast_unsigned()),
        ];
        let chain = vec![
            ChainAttribute::Table(TABLE.into()),
            ChainAttribute::Name(self.name.into()),
            ChainAttribute::Type(self.kind.into()),
            ChainAttribute::Hook(hook),
        ];
        let mut changes = vec![
            NfTablesMessage::NewTable(TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] }),
            NfTablesMessage::NewChain(ChainMessage { attributes: chain }),
        ];
        let place = || vec![RuleAttribute::Table(TABLE.into()), RuleAttribute::Chain(self.name.into())];
        changes.push(NfTablesMessage::DeleteRule(RuleMessage { attributes: place() }));
        for rule in self.rules {
            let mut attributes = place();
            attributes.push(RuleAttribute::Expressions(rule.into_iter().map(Into::into).collect()));
            changes.push(NfTablesMessage::NewRule(RuleMessage { attributes }));
        }
        let socket = Socket::new(NETLINK_NETFILTER)?;
        netlink::exchange::<NetfilterMessage>(&socket, &batch(changes))?;
        Ok(socket)
    }
}

pub fn load_meta(key: MetaKey) -> Expressions {
    Expressions::Meta(vec![Meta::Key(key), Meta::DestinationRegister(REGISTER)])
}

/// Loads bytes of a packet into the register. `header` is one of the kernel's `NFT_PAYLOAD_*_HEADER`.
pub fn load_bytes(header: i32, offset: u32, length: usize) -> Expressions {
    Expressions::Payload(vec![
        Payload::DestinationRegister(REGISTER),
        Payload::Base(header.cast_unsigned()),
        Payload::Offset(offset),
        Payload::Len(length as u32),
    ])
}

pub fn compare(operator: Operator, value: &[u8]) -> Expressions {
    let value = Cmp::Data(DataAttribute::Value(value.into()));
    Expressions::Cmp(vec![Cmp::SourceRegister(REGISTER), Cmp::Op(operator), value])
}

/// Builds a rule's verdict. `code` is `NF_ACCEPT` or `NF_DROP`.
pub fn verdict(code: i32) -> Expressions {
    let code = VerdictAttribute::Code(Verdict::Other(code.cast_unsigned()));
    Expressions::Immediate(vec![
        Immediate::DestinationRegister(Register::Verdict),
        Immediate::Data(DataAttribute::Verdict(vec![code])),
    ])
}

/// The kernel answers every change that fails, and only the last is acknowledged. So the first reply tells how the
/// whole batch went.
fn batch(changes: Vec<NfTablesMessage>) -> Vec<u8> {
    let edge = |message| {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
        netlink::encode(NetfilterMessage::new(header, message), 0)
    };
    let last = changes.len() - 1;
    let mut bytes = edge(ControlMessage::BatchBegin);
    for (index, change) in changes.into_iter().enumerate() {
        let mut flags = if index == last { NLM_F_ACK } else { 0 };
        if !matches!(change, NfTablesMessage::DeleteRule(_)) {
            flags |= NLM_F_CREATE | NLM_F_APPEND;
        }
        let header = NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0);
        bytes.extend(netlink::encode(NetfilterMessage::new(header, change), flags));
    }
    bytes.extend(edge(ControlMessage::BatchEnd));
    bytes
}
