//! Which addresses are not public, and why. `docs/reference/addresses.md` gives the sources.
//!
//! The standard library's `is_global` is unstable, and lets through multicast, NAT64 and Azure's
//! platform address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

use crate::wire::Reason::{
    self, AddressLinkLocal, AddressLoopback, AddressMetadata, AddressPrivate, AddressReserved, AddressShared,
};

/// The reason to refuse `address`, or `None` if it is public.
pub fn classify(address: IpAddr) -> Option<Reason> {
    match unwrap(address) {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address),
    }
}

/// The IPv4 address that a mapped or NAT64 address leads to. Any other address is returned as it is.
pub fn unwrap(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if NAT64.contains(&address) => last_32_bits(address).into(),
        _ => address.to_canonical(),
    }
}

/// Every address that [`classify`] calls a metadata service's, in its plain form.
pub fn metadata() -> impl Iterator<Item = IpAddr> {
    METADATA_V4.iter().copied().map(IpAddr::V4).chain(METADATA_V6.iter().copied().map(IpAddr::V6))
}

/// Whether `address` is of the kind that a tunnel's DNS makes up for every name. No real host has one.
pub fn is_fake(address: IpAddr) -> bool {
    match unwrap(address) {
        IpAddr::V4(address) => FAKE_V4.contains(&address),
        IpAddr::V6(address) => FAKE_V6.iter().any(|range| range.contains(&address)),
    }
}

pub const FAKE_ADVICE: &str = "this machine's DNS seems to give fake addresses, as a VPN or proxy in fake-IP mode does. \
    Set `dns.servers` to a server that gives real ones, over TLS or HTTPS; or go through that proxy, with \
    `--parent URL --parent-resolve parent`; or add an exception for the fake range";

/// The ranges for benchmarks, and the start of the half of fc00::/7 that is not to be assigned (RFC 4193).
const FAKE_V4: Ipv4Net = v4([198, 18, 0, 0], 15);
const FAKE_V6: [Ipv6Net; 2] = [v6([0x2001, 2, 0], 48), v6([0xfc00, 0, 0], 18)];

/// Cloud metadata and platform services. Most lie inside a range that an exception may open.
const METADATA_V4: &[Ipv4Addr] = &[
    Ipv4Addr::new(100, 100, 2, 136),   // Alibaba DNS
    Ipv4Addr::new(100, 100, 2, 138),   // Alibaba DNS
    Ipv4Addr::new(100, 100, 100, 200), // Alibaba
    Ipv4Addr::new(168, 63, 129, 16),   // Azure WireServer, which looks public
    Ipv4Addr::new(169, 254, 0, 23),    // Tencent
    Ipv4Addr::new(169, 254, 42, 42),   // Scaleway
    Ipv4Addr::new(169, 254, 169, 123), // AWS time
    Ipv4Addr::new(169, 254, 169, 253), // AWS DNS
    Ipv4Addr::new(169, 254, 169, 254), // most clouds
    Ipv4Addr::new(169, 254, 170, 2),   // AWS ECS task credentials
    Ipv4Addr::new(169, 254, 170, 23),  // AWS EKS Pod Identity
    Ipv4Addr::new(192, 0, 0, 192),     // Oracle Cloud Classic
];

const METADATA_V6: &[Ipv6Addr] = &[
    Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42), // Scaleway
    Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe), // Oracle
    Ipv6Addr::new(0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200), // Alibaba
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23), // AWS EKS Pod Identity
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x253), // AWS DNS
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254), // AWS
    Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1), // Akamai
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254), // Google
    Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe), // OpenStack, Hetzner
];

const SPECIAL_V4: &[(Ipv4Net, Reason)] = &[
    (v4([0, 0, 0, 0], 8), AddressReserved), // "this network"; 0.0.0.0 reaches the local host
    (v4([10, 0, 0, 0], 8), AddressPrivate),
    (v4([100, 64, 0, 0], 10), AddressShared),
    (v4([127, 0, 0, 0], 8), AddressLoopback),
    (v4([161, 26, 0, 0], 16), AddressReserved), // IBM Cloud services
    (v4([166, 8, 0, 0], 14), AddressReserved),  // IBM Cloud private endpoints
    (v4([169, 254, 0, 0], 16), AddressLinkLocal),
    (v4([172, 16, 0, 0], 12), AddressPrivate),
    (v4([192, 0, 0, 0], 24), AddressReserved),    // IETF assignments
    (v4([192, 0, 2, 0], 24), AddressReserved),    // documentation
    (v4([192, 31, 196, 0], 24), AddressReserved), // AS112
    (v4([192, 52, 193, 0], 24), AddressReserved), // AMT
    (v4([192, 88, 99, 0], 24), AddressReserved),  // former 6to4 relays
    (v4([192, 168, 0, 0], 16), AddressPrivate),
    (v4([192, 175, 48, 0], 24), AddressReserved), // AS112 delegation
    (v4([198, 18, 0, 0], 15), AddressReserved),   // benchmarking
    (v4([198, 51, 100, 0], 24), AddressReserved), // documentation
    (v4([203, 0, 113, 0], 24), AddressReserved),  // documentation
    (v4([224, 0, 0, 0], 4), AddressReserved),     // multicast
    (v4([240, 0, 0, 0], 4), AddressReserved),     // future use, and broadcast
];

const SPECIAL_V6: &[(Ipv6Net, Reason)] = &[
    (Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128), AddressLoopback),
    (v6([0x2001, 0, 0], 23), AddressReserved), // IETF assignments, Teredo among them
    (v6([0x2001, 0xdb8, 0], 32), AddressReserved), // documentation
    (v6([0x2002, 0, 0], 16), AddressReserved), // 6to4
    (v6([0x2620, 0x4f, 0x8000], 48), AddressReserved), // AS112 delegation
    (v6([0x3fff, 0, 0], 20), AddressReserved), // documentation
    (v6([0xfc00, 0, 0], 7), AddressPrivate),
    (v6([0xfe80, 0, 0], 10), AddressLinkLocal),
];

/// Everything outside this is refused, so that a range assigned tomorrow starts out closed.
const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0, 0], 3);

/// The well-known prefix of RFC 6052, which IPv6-only hosts need.
const NAT64: Ipv6Net = v6([0x64, 0xff9b, 0], 96);

fn classify_v4(address: Ipv4Addr) -> Option<Reason> {
    if METADATA_V4.contains(&address) {
        return Some(AddressMetadata);
    }
    SPECIAL_V4.iter().find(|(range, _)| range.contains(&address)).map(|(_, reason)| *reason)
}

fn classify_v6(address: Ipv6Addr) -> Option<Reason> {
    if METADATA_V6.contains(&address) {
        return Some(AddressMetadata);
    }
    if let Some((_, reason)) = SPECIAL_V6.iter().find(|(range, _)| range.contains(&address)) {
        return Some(*reason);
    }
    // An ISATAP router delivers to the IPv4 address in the interface id, under any prefix (RFC 5214 §6.1).
    let tunnels_inside = matches!(address.segments(), [_, _, _, _, 0 | 0x200, 0x5efe, _, _])
        && classify_v4(last_32_bits(address)).is_some();
    (tunnels_inside || !GLOBAL_UNICAST.contains(&address)).then_some(AddressReserved)
}

fn last_32_bits(address: Ipv6Addr) -> Ipv4Addr {
    let [.., a, b, c, d] = address.octets();
    Ipv4Addr::new(a, b, c, d)
}

const fn v4([a, b, c, d]: [u8; 4], length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length)
}

const fn v6([a, b, c]: [u16; 3], length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), length)
}
