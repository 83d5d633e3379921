//! Clients that Squid treated alike become one environment.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::access::{Access, PLAIN_PORT, Verdicts};
use super::acl::{Acl, Clients};
use super::hosts::{Entry, Hosts};
use crate::config::import::draft::{Environment, Imported, raw_advice};
use crate::config::import::findings::{Findings, Kind};
use crate::config::{DEFAULT_ENVIRONMENT, bounds, values};

/// A wider range of ports is not written out.
const WIDEST_PORT_RANGE: usize = 32;

pub fn of(access: &Access, needs_tokens: bool, findings: &mut Findings) -> Vec<Environment> {
    let sources: BTreeMap<&str, &Clients> = access
        .conditions()
        .filter_map(
            |each| if let Acl::Clients(clients) = &*each.acl { Some((&*each.name, clients)) } else { None },
        )
        .collect();
    let everyone = [IpNet::from(Ipv4Net::default()), Ipv6Net::default().into()];
    let named = sources.values().flat_map(|clients| clients.certain.iter().chain(&clients.doubtful));
    // A range stands for those of its addresses that are in no smaller one, as it does in a policy.
    let ranges: BTreeSet<IpNet> = named.copied().chain(everyone).collect();
    let mut judge = Judge::new(access);
    if ranges.len() > bounds::IMPORTED_RANGES || judge.ports.len() > bounds::IMPORTED_PORTS {
        let ranges = bounds::IMPORTED_RANGES;
        let ports = bounds::IMPORTED_PORTS;
        findings.refuse(
            None,
            format_args!("it names more than the limit of {ranges} client ranges or {ports} ports"),
        );
        return Vec::new();
    }

    // The first is for clients that may reach nothing.
    let mut environments = vec![Environment { name: "refused".into(), ..Environment::default() }];
    let mut by_acls = HashMap::new();
    let mut served = BTreeMap::new();
    for range in ranges.iter().rev() {
        let memberships: Vec<_> = sources.values().map(|clients| clients.hold(range)).collect();
        let index = *by_acls.entry(memberships).or_insert_with(|| {
            let environment = judge.environment(range, findings);
            environments.iter().position(|other| other.has_rules_of(&environment)).unwrap_or_else(|| {
                let name = name(&sources, range, &environments);
                environments.push(Environment { name, ..environment });
                environments.len() - 1
            })
        });
        served.insert(*range, index);
        if by_acls.len() > bounds::IMPORTED_ENVIRONMENTS {
            let limit = bounds::IMPORTED_ENVIRONMENTS;
            findings
                .refuse(None, format_args!("it tells more than the limit of {limit} kinds of client apart"));
            return Vec::new();
        }
    }
    for (range, &index) in &served {
        let mut around = std::iter::successors(range.supernet(), IpNet::supernet);
        if around.find_map(|wider| served.get(&wider)).copied().unwrap_or(0) != index {
            environments[index].clients.get_or_insert_default().push(*range);
        }
    }
    environments.retain(|each| each.clients.is_some() && !(needs_tokens && each.allow.is_empty()));

    if let [only] = &mut environments[..] {
        only.name = DEFAULT_ENVIRONMENT.into();
        if only.clients.take_if(|clients| *clients == everyone).is_some() && !needs_tokens {
            let message = "Squid served any client; outgate serves loopback and private addresses, unless you add `clients`";
            findings.note(Kind::Changed, None, message);
        }
    }
    environments
}

/// Names an environment after the narrowest ACL that holds `range`.
fn name(sources: &BTreeMap<&str, &Clients>, range: &IpNet, taken: &[Environment]) -> String {
    let narrowest = |clients: &Clients| {
        clients
            .certain
            .iter()
            .filter(|own| own.contains(range))
            .map(IpNet::prefix_len)
            .max()
            .filter(|&length| length > 0)
    };
    let acl = sources.iter().filter_map(|(name, clients)| Some((narrowest(clients)?, *name))).max();
    // YAML would read some names as nothing.
    let usable = |name: &&str| {
        values::environment_name(&format!("{name}-99")).is_ok() && !name.eq_ignore_ascii_case("null")
    };
    let stem = acl.map(|(_, name)| name).filter(usable).unwrap_or("clients");
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| taken.iter().all(|other| !other.name.eq_ignore_ascii_case(name))).unwrap_or_default()
}

/// Works out what one kind of client may reach, on every port.
struct Judge<'a> {
    access: &'a Access,
    /// The ports that a policy may open.
    ports: BTreeSet<u16>,
    /// One port stands for each run of other ports that Squid treated alike.
    other_ports: BTreeSet<u16>,
    verdicts: HashMap<Vec<Option<bool>>, Verdicts>,
}

impl<'a> Judge<'a> {
    fn new(access: &'a Access) -> Self {
        let acls = access
            .conditions()
            .filter_map(|each| if let Acl::Ports(ranges) = &*each.acl { Some(ranges) } else { None });
        let ranges: Vec<_> = acls.flatten().cloned().collect();
        let listed = ranges.iter().filter(|range| range.len() <= WIDEST_PORT_RANGE).cloned().flatten();
        let ports: BTreeSet<u16> = listed.chain([PLAIN_PORT, 443]).filter(|&port| port != 0).collect();
        let starts =
            ranges.iter().flat_map(|range| [*range.start(), range.end().saturating_add(1)]).chain([1]);
        let other_ports =
            starts.filter_map(|start| (start.max(1)..=u16::MAX).find(|port| !ports.contains(port)));
        Self { access, other_ports: other_ports.collect(), ports, verdicts: HashMap::new() }
    }

    fn verdicts(&mut self, client: &IpNet, port: u16, findings: &mut Findings) -> &Verdicts {
        let verdicts = self.verdicts.entry(self.access.matches(client, port));
        verdicts.or_insert_with_key(|matches| self.access.verdicts(matches, findings))
    }

    fn environment(&mut self, client: &IpNet, findings: &mut Findings) -> Environment {
        let mut allow = Rules::default();
        let mut deny = Rules::default();
        let mut open = BTreeSet::new();
        for port in self.ports.clone() {
            let verdicts = self.verdicts(client, port, findings);
            allow.add(&verdicts.allow, port);
            deny.add(&verdicts.deny, port);
            open.extend(verdicts.allow.entries().first().map(|_| port));
        }
        if self
            .other_ports
            .clone()
            .iter()
            .any(|&port| !self.verdicts(client, port, findings).allow.entries().is_empty())
        {
            let message =
                "Squid opened more ports than it listed one by one; add those that you need to `ports`";
            findings.note(Kind::NotCarriedOver, None, message);
        }
        if let Some(advice) = open.iter().copied().find_map(raw_advice) {
            findings.note(Kind::Changed, None, advice);
        }
        if !open.is_empty() {
            let message = "`ports` holds for plain HTTP and CONNECT alike; port 80 is open where Squid allowed \
                           plain HTTP, and any other where it allowed CONNECT";
            findings.note(Kind::Changed, None, message);
        }
        let ports = allow.rules.first().map(|(_, ports)| ports.clone()).unwrap_or_default();
        Environment { allow: allow.finish(&ports), deny: deny.finish(&open), ports, ..Environment::default() }
    }
}

/// Rules in the order in which they were met, each with its ports.
#[derive(Default)]
struct Rules {
    rules: Vec<(Entry, BTreeSet<u16>)>,
    index: HashMap<String, usize>,
}

impl Rules {
    fn add(&mut self, hosts: &Hosts, port: u16) {
        for entry in hosts.entries() {
            let index = *self.index.entry(entry.pattern.to_string()).or_insert_with(|| {
                self.rules.push((entry.clone(), BTreeSet::new()));
                self.rules.len() - 1
            });
            self.rules[index].1.insert(port);
        }
    }

    /// A rule for the `usual` ports need not name them.
    fn finish(self, usual: &BTreeSet<u16>) -> Vec<Imported> {
        let imported = |(Entry { pattern, place, narrowed }, ports): (Entry, BTreeSet<u16>)| Imported {
            rule: pattern.to_string(),
            ports: Some(ports).filter(|ports| ports != usual),
            comment: format!("{} {place}", if narrowed { "narrowed from" } else { "from" }),
        };
        self.rules.into_iter().map(imported).collect()
    }
}
