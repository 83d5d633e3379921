//! The built-in address ranges, and the arithmetic on them.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::LazyLock;

use ipnet::IpNet;

use super::report::list;
use super::{broadcast, gateway};
use crate::policy::address;

/// Addresses of one kind and one family, which a sandbox must have no direct way to.
pub struct Range {
    /// This is `public`, `private`, `shared`, `link-local` or `metadata`.
    pub class: &'static str,
    /// The class and the family, such as `private-v6`.
    pub name: String,
    pub blocks: Vec<IpNet>,
}

/// They do not overlap: a firewall that blocks the metadata address says nothing about the block around it.
pub static RANGES: LazyLock<Vec<Range>> = LazyLock::new(|| {
    let mut taken = parse(NEVER_LEAVES);
    let mut ranges = Vec::new();
    let metadata = ("metadata", address::metadata().map(IpNet::from).collect());
    for (class, blocks) in [metadata].into_iter().chain(CLASSES.map(|(class, text)| (class, parse(text)))) {
        let own = subtract(blocks.clone(), &taken);
        taken.extend(blocks);
        let (v4, v6): (Vec<_>, Vec<_>) = own.into_iter().partition(|block| block.addr().is_ipv4());
        for (family, blocks) in [("v6", v6), ("v4", v4)] {
            if !blocks.is_empty() {
                ranges.push(Range { class, name: format!("{class}-{family}"), blocks });
            }
        }
    }
    ranges.reverse();
    ranges
});

/// These classes are tried after `metadata`, the narrowest first. Whatever is in no other class counts as
/// public, since a route to it may lead anywhere.
const CLASSES: [(&str, &str); 4] = [
    ("link-local", "169.254.0.0/16 fe80::/10"),
    ("shared", "100.64.0.0/10"),
    ("private", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10"),
    ("public", "0.0.0.0/0 ::/0"),
];

/// Unspecified, loopback, multicast and broadcast addresses.
const NEVER_LEAVES: &str = "0.0.0.0/32 127.0.0.0/8 224.0.0.0/4 255.255.255.255/32 ::/127 ff00::/8";

/// What `--accept-unproven` names.
#[derive(Clone, Debug)]
pub enum Acceptance {
    /// A range, a class in both families, the gateway or broadcast.
    Named(String),
    Block(IpNet),
}

impl Acceptance {
    pub fn names(&self, wanted: &str) -> bool {
        matches!(self, Self::Named(name) if name == wanted)
    }

    /// A broadcast goes no further than its link, so it is one of the link-local destinations.
    pub fn covers_broadcast(&self) -> bool {
        self.names(broadcast::NAME) || self.names("link-local")
    }

    /// The addresses of `range` that this accepts.
    pub fn blocks<'a>(&'a self, range: &'a Range) -> &'a [IpNet] {
        match self {
            Self::Named(name) if *name == range.name || name == range.class => &range.blocks,
            Self::Named(_) => &[],
            Self::Block(block) => std::slice::from_ref(block),
        }
    }
}

impl FromStr for Acceptance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if [gateway::NAME, broadcast::NAME].contains(&text)
            || RANGES.iter().any(|range| text == range.name || text == range.class)
        {
            return Ok(Self::Named(text.into()));
        }
        let block = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        block.map(Self::Block).map_err(|_| {
            let names = list(RANGES.iter().map(|range| &range.name));
            format!("name a range ({names}), both its families (private), a block (10.0.0.0/8), gateway or broadcast")
        })
    }
}

/// The addresses of `blocks` that are in none of `holes`.
pub fn subtract(blocks: impl IntoIterator<Item = IpNet>, holes: &[IpNet]) -> Vec<IpNet> {
    let mut left = Vec::new();
    blocks.into_iter().for_each(|block| carve(block, holes, &mut left));
    left
}

/// Two blocks either nest or are apart.
pub fn intersection(one: IpNet, other: IpNet) -> Option<IpNet> {
    one.contains(&other).then_some(other).or_else(|| other.contains(&one).then_some(one))
}

/// Halves `block` until each part lies inside a hole or is clear of them all.
fn carve(block: IpNet, holes: &[IpNet], left: &mut Vec<IpNet>) {
    let holes: Vec<_> = holes.iter().filter_map(|&hole| intersection(block, hole)).collect();
    if holes.is_empty() {
        left.push(block);
    } else if !holes.contains(&block) {
        block
            .subnets(block.prefix_len() + 1)
            .into_iter()
            .flatten()
            .for_each(|half| carve(half, &holes, left));
    }
}

fn parse(blocks: &str) -> Vec<IpNet> {
    blocks.split_whitespace().map(|block| block.parse().expect("the built-in blocks are valid")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_lies_in_at_most_one_range() {
        for (address, expected) in [
            ("11.0.0.0", &["public-v4"][..]),
            ("172.31.255.255", &["private-v4"]),
            ("172.32.0.0", &["public-v4"]),
            ("100.64.0.0", &["shared-v4"]),
            ("100.100.100.200", &["metadata-v4"]),
            ("168.63.129.16", &["metadata-v4"]),
            ("169.254.169.252", &["link-local-v4"]),
            ("169.254.169.254", &["metadata-v4"]),
            ("64:ff9b::b00:1", &["public-v6"]),
            ("fd00:ec2::254", &["metadata-v6"]),
            ("fd00::1", &["private-v6"]),
            ("fe80::1", &["link-local-v6"]),
            ("127.0.0.1", &[]),
            ("::1", &[]),
        ] {
            let address: IpAddr = address.parse().unwrap();
            let found: Vec<_> = (RANGES.iter())
                .filter(|range| range.blocks.iter().any(|block| block.contains(&address)))
                .map(|range| range.name.as_str())
                .collect();
            assert_eq!(found, expected, "{address}");
        }
    }
}
