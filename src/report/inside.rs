//! Whether a request was for something inside the network.
//!
//! The guard settles that for an address. But an unlisted name is refused before it is resolved, so
//! there only its spelling can tell.

use std::net::{IpAddr, Ipv4Addr};

use crate::policy::address;
use crate::wire::Host;

/// Endings that never resolve in public DNS (RFC 6761, 6762, 8375), and those in common private use.
const LOCAL_ENDINGS: [&str; 9] =
    [".localhost", ".local", ".internal", ".home.arpa", ".localdomain", ".lan", ".home", ".corp", ".svc"];

pub fn looks_inside(host: &str) -> bool {
    match host.parse() {
        Ok(Host::Address(address)) => is_inside(address),
        Ok(Host::Name(_)) => {
            !host.contains('.')
                || LOCAL_ENDINGS.iter().any(|ending| host.ends_with(ending))
                || spells_inside_address(host)
        }
        Err(_) => false,
    }
}

pub fn is_inside(address: IpAddr) -> bool {
    address::classify(address).is_some()
}

/// A record's `address`, with or without brackets.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    text.trim_matches(['[', ']']).parse().ok()
}

/// Wildcard DNS services answer `10-0-0-1.SERVICE` and `10.0.0.1.SERVICE` with that address.
fn spells_inside_address(name: &str) -> bool {
    let parts: Vec<Option<u8>> = name.split(['.', '-']).map(|part| part.parse().ok()).collect();
    parts.windows(4).any(|parts| match *parts {
        [Some(a), Some(b), Some(c), Some(d)] => is_inside(Ipv4Addr::new(a, b, c, d).into()),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_alone_can_show_an_inside_host() {
        for host in
            ["localhost", "db", "metadata.google.internal", "a.10-0-0-1.dns.test", "10.0.0.1", "[::1]"]
        {
            assert!(looks_inside(host), "{host}");
        }
        for host in ["internal.example.com", "ec2-54-1-2-3.example.com", "1.1.1.1", "locally.test"] {
            assert!(!looks_inside(host), "{host}");
        }
    }
}
