//! What an environment leaves open. None of it is a mistake, so none of it is a warning.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::{in_force, list, presets};
use crate::policy::inspect::{self, Inspection};
use crate::policy::{Ceiling, Environment, Exception, Mark, Mode, Pattern, Rule, RuleSet, StopOn};
use crate::wire::{Host, Name};

/// Hosts that no preset holds, and that a user's own rule may reach.
const BEYOND_PRESETS: &str = "
uploads.github.com                    # [upload]
*.storage.googleapis.com              # [upload]
central.sonatype.com                  # [upload]
www.nuget.org                         # [upload]
hub.docker.com                        # [upload]
*.hf.space                            # [upload, relay]
http-intake.logs.us5.datadoghq.com    # [upload]
browser-intake-us5-datadoghq.com      # [upload]
";

#[derive(Serialize)]
pub struct Exposure<'a> {
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<&'a [IpNet]>,
    pub listen: &'a [SocketAddr],
    pub mode: Mode,
    pub grants: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<&'a Ceiling>,
    #[serde(skip_serializing_if = "StopOn::is_empty")]
    pub stop_on: &'a StopOn,
    pub ports: &'a [u16],
    #[serde(flatten)]
    pub tunnels: Tunnels<'a>,
    pub inspected: Vec<Inspected>,
    pub exceptions: Vec<Excepted<'a>>,
    pub denied: Vec<ListedHost<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<ListedHost<'a>>,
    pub limits: serde_json::Value,
}

/// What is allowed, and neither denied nor inspected.
#[derive(Default, Serialize)]
pub struct Tunnels<'a> {
    /// These lead to hosts that are known to store what they are sent.
    pub uploads: Vec<ListedHost<'a>>,
    /// These lead to hosts that are known to fetch from others for their client.
    pub relays: Vec<ListedHost<'a>>,
    pub wildcards: Vec<ListedHost<'a>>,
    pub raw: Vec<ListedHost<'a>>,
    /// The rules behind none of those four.
    #[serde(skip)]
    pub others: Vec<ListedHost<'a>>,
    #[serde(rename = "tunnels")]
    pub all: Vec<ListedHost<'a>>,
}

/// A rule, or one host that it reaches.
#[derive(Clone, Serialize)]
pub struct ListedHost<'a> {
    pub host: String,
    /// `None` stands for the environment's ports or, under `denied`, for every port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<&'a [u16]>,
    pub source: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub note: &'static str,
}

#[derive(Serialize)]
pub struct Inspected {
    pub kind: &'static str,
    #[serde(flatten)]
    pub exposure: inspect::Exposure,
}

#[derive(Serialize)]
pub struct Excepted<'a> {
    #[serde(flatten)]
    pub opening: ListedHost<'a>,
    pub addresses: &'a [IpNet],
    pub owner: &'a str,
    pub reason: &'a str,
    pub expires: Timestamp,
    pub expired: bool,
}

/// What the presets know about hosts.
pub struct KnownHosts {
    /// Exact names first, so that their marks win over a wildcard's.
    rules: RuleSet,
    /// Each marked rule comes with one name that it matches, to try against a user's wildcard.
    marked: Vec<(Host, Rule)>,
    notes: HashMap<Arc<str>, &'static str>,
}

impl<'a> Exposure<'a> {
    pub fn of(environment: &'a Environment, known_hosts: &KnownHosts, now: Timestamp) -> Self {
        let open = |rule: &'a Rule| ListedHost::new(rule, &rule.pattern, known_hosts);
        let inspected = |entry: &Arc<Inspection>| {
            let exposure = entry.exposure();
            Inspected { kind: exposure.kind(), exposure }
        };
        let excepted = |exception: &'a Exception| Excepted {
            opening: open(&exception.rule),
            addresses: &exception.addresses,
            owner: &exception.owner,
            reason: &exception.reason,
            expires: exception.expires,
            expired: now >= exception.expires,
        };
        Self {
            name: &environment.name,
            clients: environment.clients.as_deref(),
            listen: &environment.listen,
            mode: environment.mode,
            grants: environment.grants,
            ceiling: environment.ceiling.as_ref(),
            stop_on: &environment.stop_on,
            ports: &environment.ports,
            tunnels: Tunnels::of(environment, known_hosts, now),
            inspected: environment.inspect.iter().map(inspected).collect(),
            exceptions: environment.exceptions.iter().map(excepted).collect(),
            denied: environment.deny.rules().map(open).collect(),
            background: environment.background.rules().map(open).collect(),
            limits: in_force::limits(&environment.limits),
        }
    }
}

impl<'a> Tunnels<'a> {
    fn of(environment: &'a Environment, known_hosts: &KnownHosts, now: Timestamp) -> Self {
        // An entry closes the ports that it does not inspect, so its host is a tunnel on none.
        // A preset's entry gives way to a rule.
        let own_entries =
            environment.inspect.iter().chain(&environment.forge_hosts).filter(|entry| !entry.is_preset);
        let inspected = own_entries.map(|entry| Rule { ports: None, ..entry.rule.clone() });
        let inspected = RuleSet::new(inspected.collect()).unwrap_or_default();
        let has_preset_entry = |rule: &Rule| {
            let is_for = |entry: &Arc<Inspection>| {
                entry.rule.pattern == rule.pattern
                    && environment.ports_of(rule).iter().all(|&port| entry.rule.restricts_port(port))
            };
            environment.inspect.iter().any(is_for)
        };
        let live = environment
            .exceptions
            .iter()
            .filter(|exception| now < exception.expires && !has_preset_entry(&exception.rule));

        let mut tunnels = Self::default();
        for rule in environment.allow.rules().chain(live.map(|exception| &exception.rule)) {
            let ports = environment.ports_of(rule);
            let is_tunnel = |host: &Pattern| {
                [&environment.deny, &inspected].iter().all(|set| set.covering_on(host, ports).is_none())
            };
            if !is_tunnel(&rule.pattern) {
                continue;
            }
            let open = |host: &Pattern| ListedHost::new(rule, host, known_hosts);
            let [uploads, relays] = [Mark::Upload, Mark::Relay].map(|mark| {
                known_hosts
                    .marked(rule, mark)
                    .iter()
                    .filter(|host| is_tunnel(host))
                    .map(open)
                    .collect::<Vec<_>>()
            });
            let whole = open(&rule.pattern);
            if rule.raw {
                tunnels.raw.push(ListedHost { ports: Some(ports), ..whole.clone() });
            }
            if is_open_to_all(&rule.pattern) {
                tunnels.wildcards.push(ListedHost { note: "anyone can get a name here", ..whole.clone() });
            } else if rule.pattern.is_wildcard() {
                tunnels.wildcards.push(whole.clone());
            } else if !rule.raw && uploads.is_empty() && relays.is_empty() {
                tunnels.others.push(whole.clone());
            }
            tunnels.uploads.extend(uploads);
            tunnels.relays.extend(relays);
            tunnels.all.push(whole);
        }
        tunnels.drop_repeats();
        tunnels
    }

    /// Presets overlap, with one another and with an operator's own rules.
    fn drop_repeats(&mut self) {
        let Self { uploads, relays, wildcards, raw, others, all } = self;
        for openings in [uploads, relays, wildcards, raw, others, all] {
            let mut seen = HashSet::new();
            openings.retain(|opening| seen.insert((opening.host.clone(), opening.ports)));
        }
    }
}

impl<'a> ListedHost<'a> {
    fn new(rule: &'a Rule, host: &Pattern, known_hosts: &KnownHosts) -> Self {
        let note = known_hosts.notes.get(&rule.source).copied().unwrap_or_default();
        Self { host: host.to_string(), ports: rule.ports.as_deref(), source: &rule.source, note }
    }
}

impl KnownHosts {
    pub fn built_in() -> Self {
        let entries: Vec<_> = presets::ALL.iter().flat_map(presets::Preset::entries).collect();
        let notes = entries.iter().map(|entry| (entry.rule.source.clone(), entry.note)).collect();
        let beyond = list::entries(BEYOND_PRESETS).filter_map(|list::Entry { rule, marks, .. }| {
            Some(Rule { marks, ..Rule::parse(rule, "".into()).ok()?.0 })
        });
        let mut rules: Vec<_> = entries.into_iter().map(|entry| entry.rule).chain(beyond).collect();
        rules.sort_by_key(|rule| rule.pattern.is_wildcard());
        let marked = rules.iter().filter(|rule| !rule.marks.is_empty());
        let marked = marked.filter_map(|rule| Some((rule.pattern.sample()?, rule.clone()))).collect();
        Self { rules: RuleSet::new(rules).unwrap_or_default(), marked, notes }
    }

    pub fn marks(&self, host: &Host) -> &[Mark] {
        self.rules.find(host).map_or(&[], |known| &known.marks)
    }

    /// The hosts with `mark` that `rule` reaches.
    fn marked(&self, rule: &Rule, mark: Mark) -> Vec<Pattern> {
        if rule.marks.contains(&mark) {
            return vec![rule.pattern.clone()];
        }
        let is_marked = |host: &Host| self.marks(host).contains(&mark);
        let named = rule.pattern.names().into_iter().filter(|&name| is_marked(&Host::Name(name.clone())));
        let mut hosts: Vec<_> = named.cloned().map(Pattern::Exact).collect();
        if rule.pattern.is_wildcard() {
            let reached = self
                .marked
                .iter()
                .filter(|(host, known)| known.marks.contains(&mark) && rule.matches_host(host));
            hosts.extend(reached.map(|(_, known)| known.pattern.clone()));
            if hosts.is_empty() && rule.pattern.sample().is_some_and(|host| is_marked(&host)) {
                hosts.push(rule.pattern.clone());
            }
        }
        hosts
    }
}

/// Whether the wildcard stands on a public suffix, such as `com` or `github.io`.
pub fn is_open_to_all(pattern: &Pattern) -> bool {
    let is_suffix = |domain: &Name| {
        let below = format!("any-name.{domain}");
        psl::suffix(below.as_bytes())
            .is_some_and(|suffix| suffix.is_known() && suffix.as_bytes().len() >= domain.as_str().len())
    };
    matches!(pattern, Pattern::Below(domain) | Pattern::Domain(domain) if is_suffix(domain))
}
