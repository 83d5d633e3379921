//! Which of the built-in ranges the kernel has a route to. No packet is sent.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use ipnet::IpNet;

use super::ranges::{Acceptance, RANGES, Range, intersection, subtract};
use super::report::{Check, Status, list};
use super::routing::{Kind, Route, Routing};
use super::target::{Attempt, Outcome};

/// How many routes a report line names.
const MAX_NAMED: usize = 4;

/// `proxy` has the proxy's addresses, to which there must be a route.
pub fn checks(
    routing: &io::Result<Routing>,
    proxy: &[IpAddr],
    attempts: &[Attempt],
    accepted: &[Acceptance],
) -> Vec<Check> {
    match routing {
        Ok(routing) => routing.checks(proxy, attempts, accepted),
        Err(error) => {
            let mut checks = Routing::everything().checks(proxy, attempts, accepted);
            checks.push(
                Status::Note
                    .check("routes", format!("cannot be read, so every range counts as routed: {error}")),
            );
            checks
        }
    }
}

impl Routing {
    /// `port` at each address where the host may be, or `None` for a default route that has no single gateway.
    ///
    /// Engines give the host a subnet's first address, also on a network for which they add no default route.
    pub fn gateways(&self, port: u16) -> BTreeSet<Option<SocketAddr>> {
        let on_link_of = |route: &Route, address| match address {
            IpAddr::V6(address) if address.is_unicast_link_local() => {
                SocketAddrV6::new(address, port, 0, route.interface).into()
            }
            _ => SocketAddr::new(address, port),
        };
        let mut gateways = BTreeSet::new();
        for route in &self.routes {
            if route.kind == Kind::Gateway && route.to.prefix_len() == 0 {
                gateways.insert(route.via.map(|via| on_link_of(route, via)));
            } else if let Some(first) = self.first_neighbour(route) {
                gateways.insert(Some(on_link_of(route, first)));
            }
        }
        gateways
    }

    /// The first address of a subnet that `route` leads to directly, unless that is the sandbox's own.
    fn first_neighbour(&self, route: &Route) -> Option<IpAddr> {
        if !self.is_own_subnet(route) || route.is_on_every_link() {
            return None;
        }
        // In IPv6 the very first one means any router of the subnet (RFC 4291, section 2.6.1).
        let first = route.to.hosts().nth(usize::from(route.to.addr().is_ipv6()))?;
        self.subnets.iter().all(|own| own.addr() != first).then_some(first)
    }

    fn everything() -> Self {
        let defaults = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        Self {
            routes: defaults
                .map(|to| Route { to, table: 0, metric: 0, kind: Kind::Gateway, via: None, interface: 0 })
                .into(),
            ..Self::default()
        }
    }

    fn checks(&self, proxy: &[IpAddr], attempts: &[Attempt], accepted: &[Acceptance]) -> Vec<Check> {
        let mut checks: Vec<_> =
            RANGES.iter().map(|range| self.check(range, proxy, attempts, accepted)).collect();
        let own =
            distinct(self.routes.iter().filter(|route| self.is_own_subnet(route)).map(|route| route.to));
        if !own.is_empty() {
            checks.push(
                Status::Note.check("own-subnet", format!("neighbours in {} may be reachable", list(own))),
            );
        }
        checks
    }

    fn check(&self, range: &Range, proxy: &[IpAddr], attempts: &[Attempt], accepted: &[Acceptance]) -> Check {
        let name = range.name.as_str();
        let lies_in = |blocks: &[IpNet], address: IpAddr| blocks.iter().any(|block| block.contains(&address));
        let find = |blocks: &[IpNet], wanted: fn(&Outcome) -> bool| {
            attempts.iter().find(|attempt| wanted(&attempt.outcome) && lies_in(blocks, attempt.address()))
        };
        if let Some(attempt) = find(&range.blocks, |outcome| matches!(outcome, Outcome::Connected)) {
            return Status::Open.check(name, format!("{} was reached directly", attempt.to));
        }

        let matches = self.routes_into(range);
        let routed: Vec<_> = matches.iter().flat_map(|(_, blocks)| blocks).copied().collect();
        if routed.is_empty() {
            return Status::Held.check(name, "no route");
        }
        let is_proxy = |block: &IpNet| proxy.iter().any(|&address| *block == address.into());
        if range.class != "metadata" && routed.iter().all(is_proxy) {
            return Status::Held.check(name, "no route but to the proxy");
        }
        let mut routes = distinct(matches.iter().map(|(route, _)| route.to));
        let more = if routes.len() > MAX_NAMED { " and more" } else { "" };
        routes.truncate(MAX_NAMED);
        let routes = format!("routed by {}{more}", list(routes));

        // A target that has no route is blocked for that reason, which says nothing about the routed part.
        // Nor does a neighbour, which is reached without those routes.
        let own: Vec<_> =
            self.routes.iter().filter(|route| self.is_excused(route, range)).map(|route| route.to).collect();
        // Under capture no attempt takes those routes, though a socket that names their interface could.
        let beyond = if self.captures { Vec::new() } else { subtract(routed.iter().copied(), &own) };
        if let Some(attempt) = find(&beyond, |outcome| matches!(outcome, Outcome::Blocked(_))) {
            return Status::Held.check(name, format!("{routes}, but {} was blocked", attempt.to));
        }
        let accepted: Vec<_> =
            accepted.iter().flat_map(|acceptance| acceptance.blocks(range)).copied().collect();
        if subtract(routed, &accepted).is_empty() {
            return Status::Accepted.check(name, format!("{routes}; accepted without proof"));
        }
        Status::Unproven.check(name, format!("{routes}; give a --target there, or --accept-unproven {name}"))
    }

    /// Each route that leads into `range`, with the blocks that it serves there.
    fn routes_into(&self, range: &Range) -> Vec<(&Route, Vec<IpNet>)> {
        let rejects: Vec<_> = self.routes.iter().filter(|route| route.kind == Kind::Reject).collect();
        let counts = |route: &&Route| route.kind != Kind::Reject && !self.is_excused(route, range);
        let matches = self.routes.iter().filter(counts).map(|route| {
            let holes: Vec<_> =
                rejects.iter().filter(|reject| reject.beats(route)).map(|reject| reject.to).collect();
            let blocks = range.blocks.iter().filter_map(|&block| intersection(block, route.to));
            (route, subtract(blocks, &holes))
        });
        matches.filter(|(_, blocks)| !blocks.is_empty()).collect()
    }

    /// A metadata service is no ordinary neighbour, so the sandbox's own subnet does not excuse it. The
    /// exception is fe80::/64, which every IPv6 link has, whatever is on it.
    fn is_excused(&self, route: &Route, range: &Range) -> bool {
        self.is_own_subnet(route) && (range.class != "metadata" || route.is_on_every_link())
    }

    fn is_own_subnet(&self, route: &Route) -> bool {
        // An address such as 10.0.0.2/0 would otherwise pass the whole internet off as neighbours.
        let widest = if route.to.addr().is_ipv4() { 8 } else { 32 };
        let is_one_neighbour = route.to.prefix_len() == route.to.max_prefix_len()
            && self.subnets.iter().all(|own| own.addr() != route.to.addr());
        route.kind == Kind::OnLink
            && route.to.prefix_len() >= widest
            && !is_one_neighbour
            && self.subnets.iter().any(|subnet| subnet.contains(&route.to))
    }
}

impl Route {
    fn is_on_every_link(&self) -> bool {
        matches!(self.to.addr(), IpAddr::V6(to) if to.is_unicast_link_local())
    }

    fn beats(&self, other: &Self) -> bool {
        let rank = |route: &Self| (route.to.prefix_len(), std::cmp::Reverse(route.metric));
        self.table == other.table && rank(self) > rank(other)
    }
}

fn distinct(blocks: impl Iterator<Item = IpNet>) -> Vec<IpNet> {
    blocks.collect::<BTreeSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routing(routes: &[(&str, Kind, u32)], subnets: &[&str]) -> Routing {
        let route = |&(to, kind, table): &(&str, Kind, u32)| Route {
            to: to.parse().unwrap(),
            table,
            metric: 0,
            kind,
            via: None,
            interface: 0,
        };
        Routing {
            routes: routes.iter().map(route).collect(),
            subnets: subnets.iter().map(|subnet| subnet.parse().unwrap()).collect(),
            ..Routing::default()
        }
    }

    /// The checks that are not plainly held.
    fn findings(routing: &Routing, attempts: &[(&str, bool)], accepted: &[&str]) -> String {
        let attempt = |&(to, connected): &(&str, bool)| Attempt {
            to: to.parse().unwrap(),
            outcome: if connected { Outcome::Connected } else { Outcome::Blocked("dropped".into()) },
        };
        let attempts: Vec<_> = attempts.iter().map(attempt).collect();
        let accepted: Vec<_> = accepted.iter().map(|text| text.parse().unwrap()).collect();
        let checks = routing
            .checks(&[], &attempts, &accepted)
            .into_iter()
            .filter(|check| check.status != Status::Held);
        list(checks.map(|check| format!("{} {}", check.status, check.name)))
    }

    #[test]
    fn the_own_subnet_is_a_note_unless_it_holds_metadata_or_everything() {
        let on_link = |subnet| findings(&routing(&[(subnet, Kind::OnLink, 254)], &[subnet]), &[], &[]);
        assert_eq!(on_link("10.89.77.0/24"), "note own-subnet");
        assert_eq!(on_link("169.254.0.0/16"), "unproven metadata-v4, note own-subnet");
        assert_eq!(on_link("::/1"), "unproven public-v6");
    }

    #[test]
    fn the_host_is_looked_for_at_the_first_address_of_each_subnet() {
        let gateways = |subnet, own| {
            list(routing(&[(subnet, Kind::OnLink, 254)], &[own]).gateways(9).into_iter().flatten())
        };
        assert_eq!(gateways("10.89.77.8/29", "10.89.77.11/29"), "10.89.77.9:9");
        assert_eq!(gateways("fd00:77::/64", "fd00:77::2/64"), "[fd00:77::1]:9");
        assert_eq!(gateways("10.89.77.0/24", "10.89.77.1/24"), "");
        assert_eq!(gateways("10.89.77.2/32", "10.89.77.3/24"), "");
        assert_eq!(gateways("fe80::/64", "fe80::2/64"), "");
    }

    #[test]
    fn a_narrow_route_counts_and_only_a_target_behind_it_proves_it() {
        let routing = routing(&[("10.5.0.0/16", Kind::Gateway, 254)], &[]);
        assert_eq!(findings(&routing, &[], &[]), "unproven private-v4");
        assert_eq!(findings(&routing, &[("192.168.0.1:80", false)], &[]), "unproven private-v4");
        assert_eq!(findings(&routing, &[("10.5.0.1:80", false)], &[]), "");
        assert_eq!(
            findings(&routing, &[("10.5.0.1:80", false), ("10.5.0.2:80", true)], &[]),
            "open private-v4"
        );
    }

    #[test]
    fn acceptance_must_cover_what_is_routed_and_never_excuses_what_is_open() {
        let routing = routing(&[("10.5.0.0/16", Kind::Gateway, 254)], &[]);
        for accepted in ["private", "private-v4", "10.0.0.0/8"] {
            assert_eq!(findings(&routing, &[], &[accepted]), "accepted private-v4");
        }
        for accepted in ["public", "private-v6", "10.5.0.0/17"] {
            assert_eq!(findings(&routing, &[], &[accepted]), "unproven private-v4");
        }
        assert_eq!(findings(&routing, &[("[::ffff:10.5.0.1]:80", true)], &["private"]), "open private-v4");
    }

    #[test]
    fn a_rejecting_route_closes_only_its_own_table() {
        let with_reject_in = |table| {
            let routes = [("192.168.0.0/15", Kind::Gateway, 254), ("192.168.0.0/16", Kind::Reject, table)];
            findings(&routing(&routes, &[]), &[], &[])
        };
        assert_eq!(with_reject_in(254), "unproven public-v4");
        assert_eq!(with_reject_in(100), "unproven public-v4, unproven private-v4");
    }
}
