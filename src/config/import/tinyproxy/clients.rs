//! `Allow` and `Deny`, where the first match wins, as a plain list of ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::config::import::findings::{Findings, Kind};
use crate::config::{bounds, values};
use crate::wire::Name;

const EXPECTED: &str = "an address, a range or a name";

#[derive(Default)]
pub struct Access {
    /// With any rule at all, a client that none matches is refused.
    any_rule: bool,
    allowed: Vec<IpNet>,
    denied: Vec<IpNet>,
    /// The line of a `Deny` whose addresses only DNS knows.
    denied_name: Option<usize>,
}

impl Access {
    pub fn allow(
        &mut self,
        argument: &str,
        line: usize,
        findings: &mut Findings,
    ) -> Result<(), &'static str> {
        self.any_rule = true;
        let Some(mut ranges) = ranges(argument)? else {
            let message =
                "`Allow` with a name: outgate knows clients by address, so add its range to `clients`";
            findings.note(Kind::NotCarriedOver, line, message);
            return Ok(());
        };
        if let Some(line) = self.denied_name {
            findings.refuse(
                line,
                "`Deny` with a name may hide a part of a later `Allow`; write its addresses instead",
            );
        }
        for &denied in &self.denied {
            ranges = ranges.into_iter().flat_map(|range| without(range, denied)).collect();
            if self.allowed.len() + ranges.len() > bounds::ITEMS {
                findings.refuse(
                    line,
                    format_args!(
                        "`clients` would pass the limit of {} ranges; use fewer `Deny` lines",
                        bounds::ITEMS
                    ),
                );
                // The import has failed, and later lines need not repeat the work.
                self.denied.clear();
                return Ok(());
            }
        }
        self.allowed.extend(ranges);
        Ok(())
    }

    pub fn deny(&mut self, argument: &str, line: usize) -> Result<(), &'static str> {
        self.any_rule = true;
        let Some(ranges) = ranges(argument)? else {
            self.denied_name.get_or_insert(line);
            return Ok(());
        };
        // tinyproxy holds IPv4 clients as mapped IPv6 addresses.
        if ranges.iter().any(|range| range.contains(&IpAddr::V6(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped()))) {
            self.denied.push(Ipv4Net::default().into());
        }
        self.denied.extend(ranges);
        Ok(())
    }

    /// Gives the ranges that are allowed, or `None` if there was no rule.
    pub fn finish(&self, findings: &mut Findings) -> Option<Vec<IpNet>> {
        if self.any_rule && self.allowed.is_empty() {
            let message = "`Allow` and `Deny` leave no address, so the policy serves no client until you fill in `clients`";
            findings.note(Kind::Changed, None, message);
        }
        self.any_rule.then(|| IpNet::aggregate(&self.allowed))
    }
}

/// Reads the argument as address ranges. Returns `None` if it is a name.
fn ranges(argument: &str) -> Result<Option<Vec<IpNet>>, &'static str> {
    if argument.eq_ignore_ascii_case("localhost") {
        return Ok(Some(vec![
            IpAddr::from(Ipv4Addr::LOCALHOST).into(),
            IpAddr::from(Ipv6Addr::LOCALHOST).into(),
        ]));
    }
    // tinyproxy ignores the bits past the prefix.
    let masked =
        argument.parse::<IpNet>().map_or_else(|_| argument.into(), |range| range.trunc().to_string());
    match values::network(&masked) {
        Ok(range) => Ok(Some(vec![range])),
        Err(_) => argument.trim_start_matches('.').parse::<Name>().map(|_| None).map_err(|_| EXPECTED),
    }
}

/// The parts of `range` that lie outside `hole`.
fn without(range: IpNet, hole: IpNet) -> Vec<IpNet> {
    if hole.contains(&range) {
        return Vec::new();
    }
    match range.subnets(range.prefix_len() + 1) {
        Ok(halves) if range.contains(&hole) => halves.flat_map(|half| without(half, hole)).collect(),
        _ => vec![range],
    }
}
