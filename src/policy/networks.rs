//! Sets of address ranges.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

/// A table of ranges whose look-up costs one probe for each prefix length in use.
#[derive(Debug)]
pub(super) struct Networks<T> {
    ranges: HashMap<IpNet, T>,
    /// The prefix lengths are sorted with the longest first.
    lengths: Vec<u8>,
}

impl<T> Networks<T> {
    /// The prefix length and the value of the smallest range that holds `address`.
    pub fn most_specific(&self, address: IpAddr) -> Option<(u8, &T)> {
        self.lengths.iter().find_map(|&length| {
            let range = IpNet::new(address, length).ok()?.trunc();
            Some((length, self.ranges.get(&range)?))
        })
    }
}

/// Of two equal ranges, the first is kept.
impl<T> FromIterator<(IpNet, T)> for Networks<T> {
    fn from_iter<I: IntoIterator<Item = (IpNet, T)>>(entries: I) -> Self {
        let mut ranges = HashMap::new();
        for (range, value) in entries {
            ranges.entry(canonical(range)).or_insert(value);
        }
        let mut lengths: Vec<u8> = ranges.keys().map(IpNet::prefix_len).collect();
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        lengths.dedup();
        Self { ranges, lengths }
    }
}

/// Whether one of a few `ranges` holds `address`, which is not IPv4-mapped.
pub(super) fn contain(ranges: &[IpNet], address: IpAddr) -> bool {
    ranges.iter().any(|range| canonical(*range).contains(&address))
}

/// `ipnet` never finds an IPv4 address in `::ffff:10.0.0.0/104`, so such a range becomes `10.0.0.0/8`.
pub fn canonical(range: IpNet) -> IpNet {
    let range = range.trunc();
    let unmapped = match (range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (IpAddr::V4(address), Some(length)) => Ipv4Net::new(address, length).ok(),
        _ => None,
    };
    unmapped.map_or(range, IpNet::V4)
}
