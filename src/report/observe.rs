//! Patterns in what a run asked for. Each is a statement about the log, never about intent.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::groups::{domain, is_address};
use super::lookalike::{Lookalikes, MAX_NAMES};
use super::summary::{Row, Summary};
use crate::audit::read::{Entry, EventKind, Text, count, list, thousands};
use crate::wire::{Reason, Verdict};

/// Ports asked for on one host.
const SWEEP_PORTS: usize = 5;
/// Distinct names under one domain.
const MANY_NAMES: usize = 10;
/// A label of this many characters counts as long. Few names that people choose come close.
const LONG_LABEL: usize = 32;

#[derive(Serialize)]
pub struct Observation {
    pub kind: Kind,
    /// The host or the domain.
    pub subject: String,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LookAlike,
    PortSweep,
    ManyLabels,
    LongLabels,
}

/// The names that the policies in a log spell out.
#[derive(Default)]
pub struct Listed {
    names: BTreeSet<String>,
    /// Every run of a proxy repeats its policy, which is parsed once.
    seen: HashSet<(Option<String>, Option<String>)>,
}

impl Listed {
    pub fn add(&mut self, entry: &Entry<'_>) {
        #[derive(Deserialize)]
        struct InForce<'a> {
            #[serde(borrow)]
            environments: BTreeMap<Text<'a>, Environment<'a>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        struct Environment<'a> {
            allow: Vec<Rule<'a>>,
            exceptions: Vec<Rule<'a>>,
            inspect: Vec<Rule<'a>>,
        }
        #[derive(Deserialize)]
        struct Rule<'a> {
            #[serde(borrow, alias = "host")]
            rule: Text<'a>,
        }

        let record = entry.record;
        if !matches!(record.event, EventKind::RunStart | EventKind::Policy | EventKind::Control)
            || record.policy.is_none()
        {
            return;
        }
        let owned = |text: &Option<Text<'_>>| text.as_deref().map(str::to_owned);
        if self.names.len() >= MAX_NAMES || !self.seen.insert((owned(&record.policy), owned(&record.env))) {
            return;
        }
        let Some(in_force) = entry.fields().get::<InForce<'_>>("in_force") else { return };
        let rules =
            in_force.environments.into_values().flat_map(|each| [each.inspect, each.exceptions, each.allow]);
        let room = MAX_NAMES - self.names.len();
        self.names.extend(rules.flatten().filter_map(|each| literal_ending(&each.rule)).take(room));
    }
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::LookAlike => "Look-alike",
            Self::PortSweep => "Port sweep",
            Self::ManyLabels => "Many labels",
            Self::LongLabels => "Long labels",
        }
    }
}

pub fn observe(summary: &Summary, listed: &Listed) -> Vec<Observation> {
    let mut hosts = BTreeMap::<&str, Vec<&Row>>::new();
    for row in summary.rows.iter().chain(&summary.lookups) {
        if let Some(host) = &row.destination.host {
            hosts.entry(host).or_default().push(row);
        }
    }
    let mut found = lookalikes(&hosts, listed);
    found.extend(hosts.iter().filter_map(|(host, rows)| port_sweep(host, rows, summary.condensed)));

    let mut domains = BTreeMap::<&str, Vec<&str>>::new();
    for &host in hosts.keys().filter(|host| !is_address(host) && !host.starts_with('*')) {
        domains.entry(domain(host)).or_default().push(host);
    }
    for (domain, names) in domains {
        found.extend(labels(domain, &names, &hosts));
    }
    found.sort_by_key(|observation| observation.kind);
    found
}

fn lookalikes(hosts: &BTreeMap<&str, Vec<&Row>>, listed: &Listed) -> Vec<Observation> {
    let having = |reasons: [Reason; 2]| {
        let has = move |row: &&Row| reasons.iter().any(|reason| reason.code() == row.reason);
        hosts
            .iter()
            .filter(move |(host, rows)| !host.starts_with('*') && rows.iter().any(has))
            .map(|(host, _)| *host)
    };
    let used = having([Reason::Allowed, Reason::AllowedByException]).take(MAX_NAMES / 2);
    let index = Lookalikes::new(used.chain(listed.names.iter().map(String::as_str)));

    // A domain that resembles another makes one observation, however many names lie under it.
    let mut found = BTreeMap::<_, (&str, u64)>::new();
    for host in having([Reason::HostNotAllowed, Reason::ReportOnly]) {
        if let Some(resemblance) = index.find(host) {
            found.entry((domain(host), resemblance)).or_insert((host, 0)).1 += 1;
        }
    }
    let observations = found.into_iter().map(|((domain, (allowed, how)), (host, names))| {
        let mut text = format!("{host} {how} {allowed}");
        if names > 1 {
            text += &format!(", like {} under {domain}", count(names - 1, "more name"));
        }
        Observation { kind: Kind::LookAlike, subject: host.into(), text }
    });
    observations.collect()
}

fn port_sweep(host: &str, rows: &[&Row], condensed: bool) -> Option<Observation> {
    let ports: BTreeSet<u16> = rows.iter().filter_map(|row| row.destination.port).collect();
    let served = |row: &&Row| row.verdict == Verdict::Allow;
    (ports.len() >= SWEEP_PORTS && !rows.iter().all(served)).then(|| {
        let at_least = if condensed { "at least " } else { "" };
        let number = count(ports.len() as u64, "port");
        let text = format!("{host} was asked for on {at_least}{number}: {}", list(&ports, 10));
        Observation { kind: Kind::PortSweep, subject: host.into(), text }
    })
}

/// Names can carry data to whoever serves a domain's DNS, but only those that were looked up.
fn labels(domain: &str, names: &[&str], hosts: &BTreeMap<&str, Vec<&Row>>) -> Vec<Observation> {
    let looked_up = |names: &[&str]| {
        let passed =
            |name: &&&str| hosts.get(**name).is_some_and(|rows| rows.iter().any(|row| passed_rules(row)));
        match names
            .iter()
            .filter(passed)
            .fold((0, 0), |(number, length), name| (number + 1, length + name.len()))
        {
            (0, _) => "none passed the name rules, so none was looked up".to_owned(),
            (number, length) => format!(
                "{} passed the name rules and may have reached DNS, with {} in all",
                thousands(number),
                count(length as u64, "character")
            ),
        }
    };
    let mut found = Vec::new();
    let mut observe = |kind, text| found.push(Observation { kind, subject: domain.into(), text });

    let condensed = hosts
        .get(format!("*.{domain}").as_str())
        .map(|rows| rows.iter().map(|row| row.count).fold(0, u64::saturating_add));
    if names.len() >= MANY_NAMES || condensed >= Some(MANY_NAMES as u64) {
        let number = count(names.len() as u64, "distinct name");
        let mut text = format!("{number} under {domain}; {}", looked_up(names));
        if let Some(requests) = condensed {
            text += &format!("; {} to further names not examined", count(requests, "request"));
        }
        observe(Kind::ManyLabels, text);
    }
    let longest = |name: &str| name.split('.').map(str::len).max().unwrap_or(0);
    let long: Vec<&str> = names.iter().copied().filter(|name| longest(name) >= LONG_LABEL).collect();
    if let Some(most) = long.iter().map(|name| longest(name)).max() {
        let number = count(long.len() as u64, "name");
        observe(
            Kind::LongLabels,
            format!("{number} under {domain} with labels of up to {most} characters; {}", looked_up(&long)),
        );
    }
    found
}

/// In doubt a name counts as looked up, so that what may have left is never understated.
fn passed_rules(row: &Row) -> bool {
    use Reason::*;
    !matches!(
        row.reason.parse(),
        Ok(HostNotAllowed
            | HostDenied
            | PortNotAllowed
            | AuthRequired
            | AuthFailed
            | ClientUnknown
            | RunEnded
            | ProofPending
            | EnvironmentSuspended)
    )
}

/// The name that a rule ends in: `github.com` for `*.github.com` and for `(^|\.)github\.com$`.
fn literal_ending(rule: &str) -> Option<String> {
    let rule = rule.trim_end_matches('$').replace("\\.", ".");
    let ending = rule.rsplit(|c: char| !(c.is_ascii_alphanumeric() || ".-_".contains(c))).next()?;
    Some(ending.trim_matches('.').to_ascii_lowercase()).filter(|name| name.contains('.'))
}
