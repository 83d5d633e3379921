//! The address classes, against a table written apart from the one in the source.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use outgate::policy::address::classify;
use outgate::wire::Reason;

const BLOCKS: [(Reason, &str); 5] = [
    (Reason::AddressLoopback, "127.0.0.0/8 ::1/128"),
    (Reason::AddressPrivate, "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7"),
    (Reason::AddressShared, "100.64.0.0/10"),
    (Reason::AddressLinkLocal, "169.254.0.0/16 fe80::/10"),
    (
        Reason::AddressReserved,
        "0.0.0.0/8 192.0.0.0/24 192.0.2.0/24 192.31.196.0/24 192.52.193.0/24 192.88.99.0/24 192.175.48.0/24
         198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4 161.26.0.0/16 166.8.0.0/14
         2001::/23 2001::/32 2001:db8::/32 2002::/16 2620:4f:8000::/48 3fff::/20
         ::/128 ::/96 ::ffff:0:0:0/96 64:ff9b:1::/48 100::/64 100:0:0:1::/64 5f00::/16 fec0::/10 ff00::/8
         ::/3 4000::/2 8000::/1",
    ),
];

pub const METADATA: &str = "
    168.63.129.16 169.254.169.254 169.254.170.2 169.254.170.23 169.254.169.253 169.254.169.123 169.254.0.23
    169.254.42.42 192.0.0.192 100.100.100.200 100.100.2.136 100.100.2.138 fd00:ec2::23 fd00:ec2::253
    fd00:ec2::254 fd20:ce::254 fd00:c1::a9fe:a9fe fd00:100::100:200 fd00:42::42 fd00:a9fe:a9fe::1 fe80::a9fe:a9fe";

fn blocks() -> impl Iterator<Item = (IpNet, Reason)> {
    let metadata = METADATA.split_whitespace().map(|text| IpNet::from(text.parse::<IpAddr>().unwrap()));
    let classes = BLOCKS
        .into_iter()
        .flat_map(|(reason, list)| list.split_whitespace().map(move |text| (text.parse().unwrap(), reason)));
    metadata.map(|range| (range, Reason::AddressMetadata)).chain(classes)
}

/// The first and last address of `range`, and those on either side of it.
fn edges(range: IpNet) -> Vec<IpAddr> {
    match range {
        IpNet::V4(range) => {
            let (first, last) = (range.network().to_bits(), range.broadcast().to_bits());
            [first.wrapping_sub(1), first, last, last.wrapping_add(1)]
                .map(|bits| Ipv4Addr::from(bits).into())
                .into()
        }
        IpNet::V6(range) => {
            let (first, last) = (range.network().to_bits(), range.broadcast().to_bits());
            [first.wrapping_sub(1), first, last, last.wrapping_add(1)]
                .map(|bits| Ipv6Addr::from(bits).into())
                .into()
        }
    }
}

fn class_of(text: &str) -> Option<Reason> {
    classify(text.parse().unwrap())
}

#[test]
fn every_block_starts_and_ends_where_it_should() {
    for address in blocks().flat_map(|(range, _)| edges(range)) {
        let expected = blocks().find(|(range, _)| range.contains(&address)).map(|(_, reason)| reason);
        assert_eq!(classify(address), expected, "{address}");
        if address.is_ipv4() {
            assert_eq!(class_of(&format!("::ffff:{address}")), expected, "mapped {address}");
            assert_eq!(class_of(&format!("64:ff9b::{address}")), expected, "NAT64 {address}");
        }
    }
}

#[test]
fn other_ways_of_putting_ipv4_inside_ipv6_are_refused_whole() {
    for text in [
        "::93.184.216.34",
        "::ffff:0:93.184.216.34",
        "::fffe:93.184.216.34",
        "64:ff9b::1:93.184.216.34",
        "64:ff9b:1:a00:0:100::",
        "2002:5db8:d822::1",
        "2001:0:c000:201::f5ff:fffe",
    ] {
        assert_eq!(class_of(text), Some(Reason::AddressReserved), "{text}");
    }
}

#[test]
fn an_isatap_address_is_judged_by_the_ipv4_address_in_it() {
    assert_eq!(class_of("2606:2800::5efe:10.0.0.1"), Some(Reason::AddressReserved));
    assert_eq!(class_of("2606:2800::200:5efe:169.254.169.254"), Some(Reason::AddressReserved));
    assert_eq!(class_of("2606:2800::200:5efe:93.184.216.34"), None);
    assert_eq!(class_of("2606:2800::1:5efe:10.0.0.1"), None);
}

#[test]
fn private_google_access_is_left_to_the_operator() {
    for text in ["199.36.153.4", "199.36.153.8", "2600:2d00:2:1000::", "2600:2d00:2:2000::"] {
        assert_eq!(class_of(text), None, "{text}");
    }
}
