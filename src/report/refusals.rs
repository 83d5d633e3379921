//! `log refusals`: what a run tried and did not get.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::causes::met_fake_address;
use super::format::{self, Style, Tone, columns, is_zero};
use super::groups::{Destination, Groups, Key, condensed_note, is_address};
use super::inside::looks_inside;
use super::lookup::Lookup;
use super::observe::{Listed, Observation, observe};
use super::sandbox::Sandbox;
use super::summary::{self, Summary, Tally, Totals};
use crate::audit::read::{Entry, EventKind, Record, count};
use crate::config::registries::advice;
use crate::policy::{RunRules, address};
use crate::wire::{Limit, Reason, Verdict};

/// The most ports, addresses, offered names and runs that a group keeps.
const MAX_SAMPLES: usize = 8;

pub const NO_INTENT: &str =
    "A refusal shows that something lay outside the boundary, not that anyone meant harm.";

#[derive(Default)]
pub struct Collector {
    groups: Groups<Group>,
    traffic: Tally,
    listed: Listed,
}

pub struct Refusals {
    /// The groups are sorted by class, and then with the most frequent first.
    pub groups: Vec<Group>,
    pub observations: Vec<Observation>,
    pub summary: Summary,
    pub condensed: bool,
}

/// The refusals of one host for one reason.
#[derive(Serialize)]
pub struct Group {
    pub class: Class,
    #[serde(flatten)]
    pub destination: Destination,
    pub reason: String,
    pub count: u64,
    /// How many of `count` outgate made itself, to date or name a package.
    #[serde(skip_serializing_if = "is_zero")]
    pub by_outgate: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    /// The rules that would have allowed it, where there are any.
    pub rules: Vec<String>,
    pub needed: String,
    pub ports: Samples<u16>,
    #[serde(skip_serializing_if = "Samples::is_empty")]
    pub addresses: Samples<String>,
    #[serde(skip_serializing_if = "Samples::is_empty")]
    pub offered: Samples<String>,
    /// The types of record, in a group of DNS look-ups.
    #[serde(skip_serializing_if = "Samples::is_empty")]
    pub dns_query: Samples<String>,
    pub runs: Samples<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// The rule that refused it, or that came closest to allowing it.
    #[serde(skip)]
    source: Option<String>,
    /// A rule that denies has refused it, and wins over any that allows.
    #[serde(skip)]
    is_denied: bool,
    #[serde(skip)]
    met_fake_address: bool,
}

/// The classes of refusal, in the order of the report.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Inside,
    Mismatch,
    Rules,
    ReportOnly,
    Cut,
    Other,
}

/// The first few distinct values.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Samples<T> {
    values: BTreeSet<T>,
    #[serde(skip)]
    more: bool,
}

impl Collector {
    pub fn add(&mut self, entry: &Entry<'_>) {
        self.traffic.add(entry);
        self.listed.add(entry);
        let record = entry.record;
        let Some(class) = Class::of(record) else { return };
        let reason = record.reason.as_deref().unwrap_or("");
        let limit = record.limit.as_deref();
        let lookup = Lookup::of(entry);
        let asked_about = lookup.as_ref().map(|lookup| lookup.target.host.to_string());
        let kind = [reason, if lookup.is_some() { "dns_query" } else { limit.unwrap_or("") }];
        let host = asked_about.as_deref().or(record.host.as_deref());
        let key = Key { class: class as u8, kind, host, port: None };
        let group = self.groups.row(key, |destination| Group {
            class,
            destination,
            reason: reason.to_owned(),
            count: 0,
            by_outgate: 0,
            first: record.time,
            last: record.time,
            rules: Vec::new(),
            needed: String::new(),
            ports: Samples::default(),
            addresses: Samples::default(),
            offered: Samples::default(),
            dns_query: Samples::default(),
            runs: Samples::default(),
            limit: limit.map(str::to_owned),
            source: record.rule.as_deref().map(str::to_owned),
            is_denied: record.pattern.is_some(),
            met_fake_address: false,
        });
        group.met_fake_address |= met_fake_address(record);
        summary::add_to(&mut group.count, if record.repeated { record.count } else { 1 });
        group.by_outgate += u64::from(record.is_by_outgate());
        group.first = group.first.min(record.time);
        group.last = group.last.max(record.time);
        group.ports.add(record.port.as_ref());
        let is_resolved =
            class == Class::Inside && record.host.as_deref().is_some_and(|host| !is_address(host));
        group.addresses.add(record.address.as_deref().filter(|_| is_resolved));
        group.offered.add(record.offered.as_deref());
        group.dns_query.add(lookup.map(|lookup| lookup.kind.as_str()));
        group.runs.add(Some(&*record.run));
    }

    pub fn finish(self) -> Refusals {
        let summary = self.traffic.finish();
        let mut groups = self.groups.rows;
        for group in &mut groups {
            let ports = group.ports.values.iter();
            group.rules = ports.filter_map(|port| group.allowing_rule(&port.to_string())).collect();
            group.needed = group.advice();
        }
        groups.sort_by_key(|group| (group.class, Reverse(group.count), group.first));
        let condensed = self.groups.condensed || summary.condensed;
        Refusals { groups, observations: observe(&summary, &self.listed), summary, condensed }
    }
}

impl Refusals {
    /// Up to `most` rows in each section.
    pub fn text(&self, style: Style, most: usize) -> String {
        let summary = &self.summary;
        let mut text = format!("{}\n", summary.scope());
        let more = |rows: usize| match rows.saturating_sub(most) {
            0 => String::new(),
            more => format!("  and {}; --all prints them\n", count(more as u64, "more row")),
        };
        if self.groups.is_empty() && summary.suppressed.is_empty() {
            let apart = if summary.background.is_empty() { "" } else { ", apart from background calls" };
            text += &format!("\nNothing was refused{apart}.\n");
        }
        for groups in self.groups.chunk_by(|a, b| a.class == b.class) {
            text += &format!("\n{}\n", style.paint(Tone::Heading, groups[0].class.title()));
            text.extend(groups.iter().take(most).map(|group| group.text(style, summary.runs.len() > 1)));
            text += &more(groups.len());
        }
        if !summary.suppressed.is_empty() {
            text += &format!("\n{}\n", style.paint(Tone::Heading, "Refused and only counted"));
            text +=
                &columns(summary.suppressed.iter().map(|(why, number)| (format!("{number}x"), why.clone())));
        }
        text += &summary.background_text(style);
        text += &summary.sandbox.text(style, most);
        if !self.observations.is_empty() {
            text += &format!("\n{}\n", style.paint(Tone::Heading, "Observations"));
        }
        for kind in self.observation_kinds() {
            text.extend(
                kind.iter().take(most).map(|each| format!("  {}: {}\n", each.kind.title(), each.text)),
            );
            text += &more(kind.len());
        }
        let Totals { sums, unclosed } = summary.totals;
        let requests = count(sums.allowed, "request");
        let traffic = summary::traffic(sums.bytes_up, sums.bytes_down, unclosed);
        text +=
            &format!("\nAllowed meanwhile: {requests}, {traffic}. `outgate log summary` says where to.\n");
        if self.groups.iter().any(Group::is_like_a_registry) {
            text += &format!("{}\n", advice::ADVICE);
        }
        if self.condensed {
            text += &format!("{}\n", condensed_note());
        }
        text + &style.paint(Tone::Quiet, NO_INTENT) + "\n"
    }

    pub fn observation_kinds(&self) -> impl Iterator<Item = &[Observation]> {
        self.observations.chunk_by(|a, b| a.kind == b.kind)
    }

    pub fn json(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Json<'a> {
            refusals: &'a [Group],
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            background: &'a [summary::Row],
            observations: &'a [Observation],
            totals: &'a Totals,
            condensed: bool,
            #[serde(flatten)]
            sandbox: &'a Sandbox,
        }
        let totals = &self.summary.totals;
        let condensed = self.condensed;
        let background = &self.summary.background;
        let sandbox = &self.summary.sandbox;
        Json {
            refusals: &self.groups,
            background,
            observations: &self.observations,
            totals,
            condensed,
            sandbox,
        }
    }
}

impl Group {
    /// Writes the destination with its ports, as `host:443,8443`.
    pub fn target(&self) -> String {
        match self.ports.text(",") {
            ports if ports.is_empty() || !self.dns_query.is_empty() => self.destination.to_string(),
            ports => format!("{}:{ports}", self.destination),
        }
    }

    /// What the records add to the reason.
    pub fn facts(&self) -> Vec<String> {
        let samples =
            [("address", &self.addresses), ("offered", &self.offered), ("DNS look-up", &self.dns_query)];
        let samples = samples.into_iter().filter(|(_, samples)| !samples.is_empty());
        let facts = samples.map(|(name, samples)| format!("{name} {}", samples.text(", ")));
        let limit = self.limit.iter().map(|limit| format!("limit {limit}"));
        facts.chain(limit).chain(summary::by_outgate(self.by_outgate)).collect()
    }

    fn text(&self, style: Style, with_runs: bool) -> String {
        let mut parts =
            vec![format!("{}x {}", self.count, self.target()), style.paint(Tone::Bad, &self.reason)];
        parts.extend(self.facts());
        let mut when = format!("first {}, last {}", format::time(self.first), format::time(self.last));
        if with_runs {
            when += &format!(", in {}", self.runs.text(", "));
        }
        format!(
            "  {}\n      {}\n      needed: {}\n",
            parts.join("  "),
            style.paint(Tone::Quiet, when),
            self.needed
        )
    }

    fn is_like_a_registry(&self) -> bool {
        self.reason == Reason::HostNotAllowed.code()
            && self.destination.host.as_deref().is_some_and(advice::is_named_like_one)
    }

    /// A rule that `--allow` takes, for `ports` with commas between them.
    fn allowing_rule(&self, ports: &str) -> Option<String> {
        use Reason::*;
        let host = self.destination.host.as_ref().filter(|_| !self.destination.is_condensed())?;
        match self.reason.parse() {
            _ if self.class == Class::Inside || ports.is_empty() => None,
            // A rule would open to the sandbox a host that it never asked for.
            _ if self.by_outgate == self.count => None,
            Ok(
                HostNotAllowed | PortNotAllowed | IpLiteralNotAllowed | ReportOnly | ApprovalDenied
                | ApprovalTimeout,
            ) => Some(format!("{host}:{ports}")),
            Ok(ProtocolNotAllowed) => Some(format!("{{host: '{host}', ports: [{ports}], raw: true}}")),
            _ => None,
        }
    }

    fn advice(&self) -> String {
        use Reason::*;
        let ports: Vec<_> = self.ports.values.iter().map(u16::to_string).collect();
        if let Some(rule) = self.allowing_rule(&ports.join(",")) {
            let more = if self.ports.more { " and more ports" } else { "" };
            let is_narrowed = self.source.as_deref() == Some(RunRules::ONLY);
            return format!("allow {rule}{more}{}", if is_narrowed { " in the run's own rules" } else { "" });
        }
        let at = self.source.as_ref().map(|source| format!(" at {source}")).unwrap_or_default();
        match self.reason.parse() {
            _ if self.met_fake_address => format!("no rule; {}", address::FAKE_ADVICE),
            Ok(AddressMetadata) => "nothing can allow cloud metadata".into(),
            Ok(AddressBlocked) => "nothing can allow an address in `block`".into(),
            Ok(AddressSelf) => "no rule; the address is the proxy's own, its parent's or a client's".into(),
            Ok(ExceptionExpired) => format!("a renewal of the exception{at}"),
            Ok(reason) if reason == HostDenied || self.is_denied => {
                format!("the removal of the deny rule{at}")
            }
            Ok(AddressLoopback) => {
                "no rule; an exception, or `exec --host-port`, opens a port of the host".into()
            }
            Ok(reason) if reason.is_address() => "no rule; only an exception opens an inside address".into(),
            _ if self.class == Class::Inside => {
                "no rule; the name looks local, and was never resolved".into()
            }
            Ok(SniMismatch | HostMismatch) => {
                "no rule; a tunnel must carry the name that it was opened for".into()
            }
            Ok(ProtocolNotAllowed) if self.destination.host.is_none() => {
                "nothing; only outgoing TCP is carried".into()
            }
            Ok(SniMissing) => "no rule; the client must name the host in its TLS hello".into(),
            Ok(PackageTooNew) => "`--allow-package`, or `packages.except`, for that version".into(),
            Ok(PackageDenied) => "its removal from `packages.deny`, or from `--deny-package`".into(),
            Ok(ForeignCredential) => "no rule; only the brokered credential may be used there".into(),
            Ok(RequestNotAllowed)
                if self.source.as_deref().is_some_and(|source| source.starts_with("preset:")) =>
            {
                format!("`--allow {}`, since its preset only downloads", self.destination)
            }
            Ok(RequestNotAllowed) => format!("a `requests` or `git` rule in the inspect entry{at}"),
            Ok(ResourceLimitExceeded) if self.limit.as_deref() == Some(Limit::Questions.as_str()) => {
                "answers to the run's open questions".into()
            }
            Ok(ResourceLimitExceeded) => format!("a higher `{}` limit", self.limit.as_deref().unwrap_or("")),
            Ok(AuthRequired) => "a run's token; some clients send it only after this challenge".into(),
            Ok(AuthFailed | RunEnded) => "the token of a live run".into(),
            Ok(ClientUnknown) => "an environment whose `clients` hold the client's address".into(),
            Ok(ClientBound) => "a new connection, which belongs to the address's run".into(),
            Ok(ProofPending) => "nothing: a pod is served once its gate has proven its boundary".into(),
            Ok(EnvironmentSuspended) => "`outgate env resume`".into(),
            Ok(LogUnavailable) => "a log that can be written".into(),
            Ok(ClientTimeout) if self.destination.host.is_some() => {
                "a request in time; or a `raw` rule, if the client waits for the server to speak first".into()
            }
            Ok(RequestInvalid | HostInvalid | RequestTooLarge | ClientTimeout) => {
                "a well-formed request".into()
            }
            _ if self.by_outgate == self.count => {
                "an inspect entry for the registry's index, whose listings outgate reads".into()
            }
            _ => "a rule for each host".into(),
        }
    }
}

impl Class {
    /// Classifies a record. Returns `None` if it is no refusal.
    pub fn of(record: &Record<'_>) -> Option<Self> {
        use Reason::*;
        match record.event {
            EventKind::Close => return summary::is_cut(record).then_some(Self::Cut),
            EventKind::Decision => {}
            EventKind::Suppressed if record.repeated => {}
            _ if record.is_lookup() => {}
            _ => return None,
        }
        Some(match record.code() {
            Some(ReportOnly) => Self::ReportOnly,
            Some(BackgroundCall) => return None,
            _ if record.verdict != Some(Verdict::Deny) && !record.repeated => return None,
            Some(reason) if reason.is_address() => Self::Inside,
            Some(SniMismatch | SniMissing | HostMismatch | ForeignCredential) => Self::Mismatch,
            Some(HostNotAllowed | HostDenied | ApprovalDenied | ApprovalTimeout)
                if record.host.as_deref().is_some_and(looks_inside) =>
            {
                Self::Inside
            }
            Some(
                HostNotAllowed | HostDenied | PortNotAllowed | IpLiteralNotAllowed | ExceptionExpired
                | ProtocolNotAllowed | RequestNotAllowed | ApprovalDenied | ApprovalTimeout | PackageTooNew
                | PackageDenied,
            ) => Self::Rules,
            _ => Self::Other,
        })
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Inside => "Inside addresses and names",
            Self::Mismatch => "Mismatched names and credentials",
            Self::Rules => "Not allowed by the rules",
            Self::ReportOnly => "Let through by report mode; enforcement would refuse them",
            Self::Cut => "Cut in mid-stream",
            Self::Other => "Limits, identity and malformed requests",
        }
    }
}

impl<T: Ord + ToString> Samples<T> {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.iter()
    }

    pub fn has_more(&self) -> bool {
        self.more
    }

    pub fn add<V: Ord + ToOwned<Owned = T> + ?Sized>(&mut self, value: Option<&V>)
    where
        T: std::borrow::Borrow<V>,
    {
        match value.filter(|&value| !self.values.contains(value)) {
            Some(value) if self.values.len() < MAX_SAMPLES => _ = self.values.insert(value.to_owned()),
            Some(_) => self.more = true,
            None => {}
        }
    }

    pub fn text(&self, separator: &str) -> String {
        let values = self.values.iter().map(T::to_string).chain(self.more.then(|| "...".into()));
        values.collect::<Vec<_>>().join(separator)
    }
}
