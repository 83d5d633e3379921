//! The fence's firewall. Routes alone would not do, since a socket that names its interface needs none.
//!
//! ```text
//! table inet outgate {
//!     chain fence {
//!         type filter hook output priority filter
//!         oif lo accept
//!         ip daddr ADDRESS [tcp dport PORT] accept
//!         drop
//!     }
//! }
//! ```

use std::io;

use netlink_packet_netfilter::nftables::Operator::Equal;
use netlink_packet_netfilter::nftables::{Expressions, MetaKey};

use super::exit::Exit;
use crate::sandbox::netlink::LOOPBACK;
use crate::sandbox::nftables::{
    Chain, DESTINATION_PORT, DESTINATION_V4, compare, load_bytes, load_meta, verdict,
};

pub fn install(exits: &[Exit]) -> io::Result<()> {
    let mut rules = vec![vec![
        load_meta(MetaKey::Oif),
        compare(Equal, &LOOPBACK.to_ne_bytes()),
        verdict(libc::NF_ACCEPT),
    ]];
    rules.extend(exits.iter().map(accept));
    rules.push(vec![verdict(libc::NF_DROP)]);
    Chain { name: "fence", kind: "filter", priority: libc::NF_IP_PRI_FILTER, rules }.install().map(drop)
}

fn accept(exit: &Exit) -> Vec<Expressions> {
    let address = exit.address.octets();
    let mut rule = vec![
        load_meta(MetaKey::Nfproto),
        compare(Equal, &[libc::NFPROTO_IPV4 as u8]),
        load_bytes(libc::NFT_PAYLOAD_NETWORK_HEADER, DESTINATION_V4, address.len()),
        compare(Equal, &address),
    ];
    if let Some(port) = exit.port {
        rule.extend([
            load_meta(MetaKey::L4Proto),
            compare(Equal, &[libc::IPPROTO_TCP as u8]),
            load_bytes(libc::NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT, size_of_val(&port)),
            compare(Equal, &port.to_be_bytes()),
        ]);
    }
    rule.push(verdict(libc::NF_ACCEPT));
    rule
}
