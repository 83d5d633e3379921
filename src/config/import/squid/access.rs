//! The `http_access` lines, and the hosts that they allow to one kind of client on one port.
//!
//! Where it cannot be told whether a line matches, an `allow` is taken not to and a `deny` is taken to.

use std::rc::Rc;

use ipnet::IpNet;

use super::acl::{Acl, Definitions, HostAcl};
use super::hosts::Hosts;
use super::syntax::Directive;
use crate::config::Place;
use crate::config::diagnostic::quoted;
use crate::config::import::findings::{Findings, Kind};
use crate::policy::{Pattern, address};

/// The one port that is judged as plain HTTP. Every other is judged as a CONNECT.
pub const PLAIN_PORT: u16 = 80;

pub struct Access {
    lines: Vec<AccessLine>,
}

pub struct AccessLine {
    pub place: Place,
    pub allows: bool,
    pub conditions: Vec<Condition>,
}

#[derive(Clone)]
pub struct Condition {
    pub name: String,
    pub acl: Rc<Acl>,
    pub negated: bool,
}

#[derive(Default)]
pub struct Verdicts {
    pub allow: Hosts,
    pub deny: Hosts,
}

impl Access {
    /// The lines of `first` go before the `http_access` lines.
    pub fn read(
        directives: &[Directive],
        first: Vec<AccessLine>,
        acls: &mut Definitions,
        findings: &mut Findings,
    ) -> Self {
        let mut lines = AccessLine::all(directives, "http_access", 0, acls, findings);
        // What no line matches gets the opposite of the last line.
        if let Some(AccessLine { place, allows: false, .. }) = lines.last() {
            lines.push(AccessLine { place: place.clone(), allows: true, conditions: Vec::new() });
        }
        lines.splice(..0, first);
        for line in lines.iter().filter(|line| line.blocked_ranges().is_some_and(|ranges| !ranges.is_empty()))
        {
            let message = "these addresses are now under `block`, for every client and host; \
                           take one out if an exception is to open it";
            findings.note_at(Kind::Changed, &line.place, message);
        }
        Self { lines }
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.lines.iter().flat_map(|line| &line.conditions)
    }

    pub fn blocked_ranges(&self) -> Vec<IpNet> {
        IpNet::aggregate(
            &self.lines.iter().filter_map(AccessLine::blocked_ranges).flatten().copied().collect(),
        )
    }

    /// The first line at which Squid may have asked for a password. An external ACL can ask too.
    pub fn first_login(&self, directives: &[Directive]) -> Option<&Place> {
        let has_scheme = directives.iter().any(|directive| directive.name == "auth_param");
        let asks = |condition: &Condition| match *condition.acl {
            Acl::Login { .. } => true,
            Acl::Unknown => has_scheme,
            _ => false,
        };
        self.lines.iter().find(|line| line.conditions.iter().any(asks)).map(|line| &line.place)
    }

    /// Whether each line matches, hosts aside. Requests that agree in this get the same verdicts.
    pub fn matches(&self, client: &IpNet, port: u16) -> Vec<Option<bool>> {
        self.lines.iter().map(|line| line.matches(client, port)).collect()
    }

    pub fn verdicts(&self, matches: &[Option<bool>], findings: &mut Findings) -> Verdicts {
        let mut walk = Walk::default();
        for (line, &matches) in self.lines.iter().zip(matches).filter(|(_, matches)| **matches != Some(false))
        {
            if matches.is_none() {
                let effect = if line.allows { "was left out" } else { "now denies as if that always held" };
                let message =
                    format!("a policy cannot tell {}, so this line {effect}", line.unknown_conditions());
                findings.note_at(Kind::NotCarriedOver, &line.place, message);
            }
            let is_last = match (line.allows, matches) {
                (true, None) => false,
                (true, Some(_)) => walk.allow(line, findings),
                (false, _) => walk.deny(line, findings),
            };
            if is_last {
                break;
            }
        }
        walk.finish(findings)
    }
}

impl AccessLine {
    /// Reads every `name` directive. Its action follows `skipped` other arguments.
    pub fn all(
        directives: &[Directive],
        name: &str,
        skipped: usize,
        acls: &mut Definitions,
        findings: &mut Findings,
    ) -> Vec<Self> {
        let mut lines = Vec::new();
        for directive @ Directive { place, .. } in
            directives.iter().filter(|directive| directive.name == name)
        {
            let words = directive.words();
            let Some([action @ ("allow" | "deny"), names @ ..]) =
                words.get(skipped..).filter(|rest| rest.len() > 1)
            else {
                findings.refuse_at(
                    place,
                    format_args!("`{name}` takes allow or deny, and ACLs; correct this line"),
                );
                continue;
            };
            let conditions = names.iter().map(|word| Condition::read(word, place, acls, findings));
            lines.push(Self {
                place: place.clone(),
                allows: *action == "allow",
                conditions: conditions.collect(),
            });
        }
        lines
    }

    /// The addresses that this line denies. `block` and the guard refuse those, in place of the line.
    fn blocked_ranges(&self) -> Option<&[IpNet]> {
        self.conditions.iter().filter(|each| !self.allows && !each.negated).find_map(|each| {
            match &*each.acl {
                Acl::Destinations(ranges) => Some(&ranges[..]),
                _ => None,
            }
        })
    }

    fn matches(&self, client: &IpNet, port: u16) -> Option<bool> {
        let outcomes: Vec<_> =
            self.conditions.iter().map(|each| each.holds(self.allows, client, port)).collect();
        if outcomes.contains(&Some(false)) || self.blocked_ranges().is_some() {
            return Some(false);
        }
        (!outcomes.contains(&None)).then_some(true)
    }

    fn unknown_conditions(&self) -> String {
        let unknown = self.conditions.iter().filter(|each| each.can_be_unknown(self.allows));
        let names: Vec<_> = unknown.map(|each| quoted(&each.name)).collect();
        format!("exactly what matches {}", names.join(" and "))
    }

    fn host_acls(&self, negated: bool) -> impl Iterator<Item = &HostAcl> {
        self.conditions.iter().filter(move |each| each.negated == negated).filter_map(|each| {
            match &*each.acl {
                Acl::Hosts(hosts) => Some(hosts),
                _ => None,
            }
        })
    }
}

impl Condition {
    /// `NAME` or `!NAME`, on the line at `place`.
    pub fn read(word: &str, place: &Place, acls: &mut Definitions, findings: &mut Findings) -> Self {
        let name = word.strip_prefix('!').unwrap_or(word);
        Self { name: name.into(), acl: acls.get(name, place, findings), negated: name != word }
    }

    /// A condition on hosts holds here, since it is settled later, unless it cannot be.
    fn holds(&self, line_allows: bool, client: &IpNet, port: u16) -> Option<bool> {
        let matches = match &*self.acl {
            Acl::Hosts(_) => return (!self.can_be_unknown(line_allows)).then_some(true),
            Acl::Clients(clients) => clients.hold(client),
            Acl::Ports(ranges) => Some(ranges.iter().any(|range| range.contains(&port))),
            Acl::Request { plain, .. } if port == PLAIN_PORT => *plain,
            Acl::Request { connect, .. } => *connect,
            Acl::Login { anyone } => anyone.then_some(true),
            // The predefined ones are empty, since the guard lets no such request through.
            Acl::Destinations(ranges) => ranges.is_empty().then_some(false),
            Acl::Steps(_) | Acl::Unknown => None,
        };
        matches.map(|matches| matches != self.negated)
    }

    fn can_be_unknown(&self, line_allows: bool) -> bool {
        match &*self.acl {
            Acl::Hosts(hosts) => hosts.most.is_none() && line_allows == self.negated,
            Acl::Clients(clients) => !clients.doubtful.is_empty(),
            Acl::Ports(_) => false,
            Acl::Request { connect, plain } => connect.and(*plain).is_none(),
            Acl::Login { anyone } => !anyone,
            Acl::Destinations(_) | Acl::Steps(_) | Acl::Unknown => true,
        }
    }
}

/// What the lines so far have settled.
#[derive(Default)]
struct Walk {
    /// Hosts that an earlier line may have denied, if any line named some.
    denied: Option<Hosts>,
    /// After `deny !LIST`, these are the only hosts that later lines can allow.
    remaining: Option<Hosts>,
    /// Each `allow` line has an entry with its place, its hosts, and those that Squid refused among them.
    granted: Vec<(Place, Hosts, Hosts)>,
}

impl Walk {
    /// Returns whether the line leaves nothing to later ones.
    fn allow(&mut self, line: &AccessLine, findings: &mut Findings) -> bool {
        let lists: Vec<_> =
            line.host_acls(false).map(|acl| least(acl, findings)).chain(&self.remaining).collect();
        let Some(hosts) = intersection(&lists, &line.place, findings) else {
            let message = "this let some clients reach hosts that no list names, and was left out; \
                           to allow every name, add '^.+$'";
            findings.note_at(Kind::NotCarriedOver, &line.place, message);
            return false;
        };
        let mut refused = self.denied.clone();
        for excluded in line.host_acls(true).filter_map(|acl| acl.most.as_ref()) {
            refused.get_or_insert_default().extend(excluded.entries().iter().cloned());
        }
        let mut allowed = Hosts::default();
        for entry in hosts.entries() {
            match (&entry.pattern, &refused) {
                (Pattern::Address(_), Some(_)) => {
                    let message =
                        "Squid may have denied this address by its reverse name, so it was left out";
                    findings.note_at(Kind::NotCarriedOver, &entry.place, message);
                }
                (pattern, Some(refused)) if refused.covers(pattern) => {}
                (pattern, _) => {
                    if matches!(pattern, Pattern::Address(own) if address::classify(*own).is_some()) {
                        let message = format!(
                            "{pattern} is not a public address, so it also needs an entry under `exceptions`"
                        );
                        findings.note_at(Kind::Changed, &entry.place, message);
                    }
                    allowed.extend([entry.clone()]);
                }
            }
        }
        self.granted.push((line.place.clone(), allowed, refused.unwrap_or_default()));
        line.host_acls(false).chain(line.host_acls(true)).next().is_none()
    }

    fn deny(&mut self, line: &AccessLine, findings: &mut Findings) -> bool {
        let lists: Vec<_> = line.host_acls(false).filter_map(|acl| acl.most.as_ref()).collect();
        let spared = line.host_acls(true).flat_map(|acl| least(acl, findings).entries());
        let spared: Hosts = spared.cloned().collect();
        let Some((&first, others)) = lists.split_first() else {
            let lists: Vec<_> = [&spared].into_iter().chain(&self.remaining).collect();
            self.remaining = intersection(&lists, &line.place, findings);
            return spared.entries().is_empty();
        };
        let is_exact = others.is_empty() || !lists.iter().any(|list| list.has_regex());
        let named =
            others.iter().filter(|_| is_exact).fold(first.clone(), |all, other| all.intersection(other));
        let denied = named.filtered(|pattern| !spared.covers(pattern));
        if !is_exact || denied.overlaps(&spared) {
            let message =
                "a `deny` rule can have no exception, so this line now denies more hosts than it did";
            findings.note_at(Kind::Changed, &line.place, message);
        }
        self.denied.get_or_insert_default().extend(denied.entries().iter().cloned());
        false
    }

    fn finish(self, findings: &mut Findings) -> Verdicts {
        let mut verdicts = Verdicts::default();
        for (_, allowed, refused) in &self.granted {
            verdicts.allow.extend(allowed.entries().iter().cloned());
            verdicts
                .deny
                .extend(refused.filtered(|pattern| allowed.is_cut_by(pattern)).entries().iter().cloned());
        }
        for (place, allowed, refused) in &self.granted {
            if allowed.overlaps(&verdicts.deny.filtered(|pattern| !refused.covers(pattern))) {
                let message = "`deny` wins over `allow` wherever it stands, so it may now refuse hosts that \
                               this line allowed; narrow the `deny` rule if you need them";
                findings.note_at(Kind::Changed, place, message);
            }
        }
        verdicts
    }
}

fn least<'a>(acl: &'a HostAcl, findings: &mut Findings) -> &'a Hosts {
    findings.notes.extend(acl.notes.iter().cloned());
    &acl.least
}

/// The hosts that are in every list. `None` without any list.
fn intersection(lists: &[&Hosts], place: &Place, findings: &mut Findings) -> Option<Hosts> {
    let (&first, others) = lists.split_first()?;
    let both = others.iter().fold(first.clone(), |all, other| all.intersection(other));
    let is_whole = |list: &&Hosts| list.entries().iter().all(|entry| both.covers(&entry.pattern));
    if lists.iter().any(|list| list.has_regex()) && !lists.iter().any(is_whole) {
        let message = "a host had to match a regex and another list; only those that surely do were kept";
        findings.note_at(Kind::NotCarriedOver, place, message);
    }
    Some(both)
}
