//! The address that stands in for each name that the command looks up. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;

use ipnet::Ipv4Net;
use lru::LruCache;

use super::local_names;
use crate::proxy::PROOF_HOST;
use crate::wire::{Host, Name, Target};

/// Past this, the name that was used longest ago is forgotten.
const MAX_NAMES: usize = 16_384;
/// Of the names that were never dialled, this many are kept for the log. The rest are counted.
const MAX_UNDIALLED: usize = 256;

pub struct StandIns {
    range: Ipv4Net,
    /// The offset of the address that was given out last. Going round the whole range keeps an address that a
    /// program still remembers from coming to mean another name.
    last: u32,
    names: LruCache<Ipv4Addr, Entry>,
    addresses: HashMap<Name, Ipv4Addr>,
    undialled: BTreeSet<Name>,
    undialled_count: u64,
}

struct Entry {
    name: Name,
    awaits_dial: bool,
}

impl StandIns {
    pub fn new(range: Ipv4Net) -> Self {
        let capacity = NonZeroUsize::new(MAX_NAMES.min(usable(range) as usize)).unwrap_or(NonZeroUsize::MIN);
        Self {
            range,
            last: 0,
            names: LruCache::sparse(capacity),
            addresses: HashMap::new(),
            undialled: BTreeSet::new(),
            undialled_count: 0,
        }
    }

    /// What the resolver answers. No name is refused here: a refusal would look like a misspelling, and the
    /// port is not known yet.
    pub fn look_up(&mut self, name: &Name) -> Vec<IpAddr> {
        if local_names::is_localhost(name.as_str()) {
            return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        }
        if name.as_str().ends_with(".in-addr.arpa") || name.as_str().ends_with(".ip6.arpa") {
            return Vec::new();
        }
        let address = self.addresses.get(name).copied().unwrap_or_else(|| self.assign(name));
        self.names.promote(&address);
        vec![address.into()]
    }

    /// What a connection to `dialled` is for. An address that stands in for nothing is its own target.
    pub fn dial(&mut self, dialled: SocketAddr) -> Target {
        let address = dialled.ip().to_canonical();
        let port = dialled.port();
        let entry = if let IpAddr::V4(address) = address { self.names.get_mut(&address) } else { None };
        let Some(entry) = entry else { return Target { host: Host::Address(address), port } };
        if std::mem::take(&mut entry.awaits_dial) {
            self.undialled.remove(&entry.name);
            self.undialled_count -= 1;
        }
        Target { host: Host::Name(entry.name.clone()), port }
    }

    /// The names that were looked up and never dialled, and how many more there were.
    pub fn undialled(&self) -> (Vec<Name>, u64) {
        (self.undialled.iter().cloned().collect(), self.undialled_count - self.undialled.len() as u64)
    }

    fn assign(&mut self, name: &Name) -> Ipv4Addr {
        if self.names.len() == self.names.cap().get()
            && let Some((_, forgotten)) = self.names.pop_lru()
        {
            self.addresses.remove(&forgotten.name);
        }
        let address = loop {
            self.last = self.last % usable(self.range) + 1;
            let address = Ipv4Addr::from_bits(self.range.network().to_bits() + self.last);
            if !self.names.contains(&address) {
                break address;
            }
        };
        let awaits_dial = name.as_str() != PROOF_HOST;
        if awaits_dial && !self.undialled.contains(name) {
            self.undialled_count += 1;
            self.undialled.extend((self.undialled.len() < MAX_UNDIALLED).then(|| name.clone()));
        }
        self.addresses.insert(name.clone(), address);
        self.names.put(address, Entry { name: name.clone(), awaits_dial });
        address
    }
}

/// How many addresses lie between the range's first and its last.
fn usable(range: Ipv4Net) -> u32 {
    range.hostmask().to_bits().saturating_sub(1).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_up(table: &mut StandIns, name: &str) -> SocketAddr {
        SocketAddr::new(table.look_up(&name.parse().unwrap())[0], 443)
    }

    #[test]
    fn a_flood_of_names_is_bounded_and_pushes_out_neither_a_name_in_use_nor_an_early_one() {
        let mut table = StandIns::new("28.0.0.0/12".parse().unwrap());
        let [used, early] = ["used.test", "early.test"].map(|name| look_up(&mut table, name));
        for number in 0..2 * MAX_NAMES {
            look_up(&mut table, &format!("n{number}.test"));
            assert_eq!(table.dial(used).to_string(), "used.test:443");
        }
        assert_eq!((table.names.len(), table.addresses.len()), (MAX_NAMES, MAX_NAMES));
        assert_eq!(table.dial(early).host, Host::Address(early.ip()));
        let (names, more) = table.undialled();
        assert_eq!((names[0].as_str(), names.len()), ("early.test", MAX_UNDIALLED));
        assert_eq!(names.len() + more as usize, 2 * MAX_NAMES + 1);
    }

    #[test]
    fn a_small_range_gives_out_again_only_the_address_that_was_used_longest_ago() {
        let mut table = StandIns::new("198.18.0.0/30".parse().unwrap());
        let [a, b] = ["a.test", "b.test"].map(|name| look_up(&mut table, name));
        assert_eq!(look_up(&mut table, "a.test"), a);
        assert_eq!(look_up(&mut table, "c.test"), b);
        assert_eq!([a, b].map(|address| table.dial(address).to_string()), ["a.test:443", "c.test:443"]);
        assert_eq!(table.undialled(), (vec!["b.test".parse().unwrap()], 0));
    }
}
