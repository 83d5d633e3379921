//! `log suggest`: the narrowest list that would have served a run.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::grants::{Granted, Grants};
use super::groups::{Destination, Groups, Key};
use super::inside::{is_inside, looks_inside, parse_address};
use super::lookup::Lookup;
use super::summary::add_to;
use crate::audit::read::{Entry, EventKind, count, list};
use crate::config::exposure::KnownHosts;
use crate::config::presets::{self, Preset};
use crate::policy::{Environment, Mark, Pattern, Rule};
use crate::wire::text::printable;
use crate::wire::{Host, Reason};

#[derive(Default)]
pub struct Needs {
    groups: Groups<Need>,
    grants: Grants,
}

#[derive(Serialize)]
pub struct Suggestions {
    pub rules: Vec<Suggestion>,
    /// Presets that hold some of the hosts. Each allows more than the run used.
    pub presets: Vec<PresetFit>,
    pub left_out: Vec<LeftOut>,
}

/// A line of a list file.
#[derive(Serialize)]
pub struct Suggestion {
    pub rule: String,
    pub comment: Option<String>,
    pub host: Host,
    pub port: u16,
    pub requests: u64,
    /// The policy in the log did not allow it.
    pub new: bool,
    pub marks: Vec<Mark>,
    pub preset: Option<&'static str>,
}

#[derive(Serialize)]
pub struct PresetFit {
    pub name: &'static str,
    pub covers: Vec<Host>,
    /// How many of its rules the run did not need.
    pub unused_rules: usize,
}

#[derive(Serialize)]
pub struct LeftOut {
    #[serde(flatten)]
    pub destination: Destination,
    pub why: String,
}

/// What the decisions for one host and port add up to.
#[derive(Default)]
struct Need {
    destination: Destination,
    requests: u64,
    /// SRV, TXT and MX questions about the host.
    lookups: u64,
    reasons: BTreeSet<Reason>,
    /// It led to an address that is not public.
    inside: bool,
    /// It led to a public address.
    public: bool,
    raw: bool,
    inspected: bool,
    /// Some rule allowed it.
    listed: bool,
    /// Who granted it, and why.
    granted: Option<String>,
}

impl Needs {
    pub fn add(&mut self, entry: &Entry<'_>) {
        self.grants.add(entry);
        let record = entry.record;
        let (Some(host), Some(reason)) = (&record.host, record.code()) else { return };
        let lookup = Lookup::of(entry);
        let requests = match record.event {
            EventKind::Decision => 1,
            EventKind::Suppressed if record.repeated => record.count,
            _ if lookup.is_some() => 0,
            _ => return,
        };
        // No rule could have made an opening, and the sandbox needs none for outgate's own requests.
        if reason == Reason::AllowedByOpening || record.is_by_outgate() {
            return;
        }
        let address = record.address.as_deref().and_then(parse_address);
        let inside =
            reason.is_address() || reason == Reason::AllowedByException || address.is_some_and(is_inside);
        let asked_about = lookup.map(|lookup| lookup.target.host.to_string());
        let host = asked_about.as_deref().unwrap_or(host);
        let key = Key { class: 0, kind: ["", ""], host: Some(host), port: record.port };
        let need = self.groups.row(key, |destination| Need { destination, ..Need::default() });
        add_to(&mut need.requests, requests);
        need.lookups += u64::from(asked_about.is_some());
        need.reasons.insert(reason);
        need.inside |= inside;
        need.public |= address.is_some() && !inside;
        need.raw |= record.protocol.as_deref() == Some("raw") || reason == Reason::ProtocolNotAllowed;
        need.inspected |= record.inspected;
        need.listed |= record.rule.is_some();
    }

    /// A grant for a wildcard counts only through the hosts that it served, since the list is to be narrow.
    fn add_grants(&mut self) {
        for Granted { grant, revoked, .. } in &self.grants.0 {
            let Ok((rule, _)) = Rule::parse(&grant.rule, "".into()) else { continue };
            let note = printable(&format!("granted by {}: {}", grant.by, grant.reason)).into_owned();
            let mut was_asked_for = false;
            for need in self.groups.rows.iter_mut().filter(|need| need.is_opened_by(&rule)) {
                was_asked_for = true;
                if need.reasons.contains(&Reason::AllowedByGrant) || !need.listed {
                    need.granted = Some(note.clone());
                }
            }
            let (Pattern::Exact(name), false, None) = (&rule.pattern, was_asked_for, revoked) else {
                continue;
            };
            for &port in rule.ports.as_deref().unwrap_or(&Environment::DEFAULT_PORTS) {
                let key = Key { class: 0, kind: ["", ""], host: Some(name.as_str()), port: Some(port) };
                let need = self.groups.row(key, |destination| Need { destination, ..Need::default() });
                need.granted = Some(note.clone());
                need.raw = grant.raw;
            }
        }
    }

    pub fn finish(mut self) -> Suggestions {
        self.add_grants();
        let mut needs = self.groups.rows;
        needs.sort_by(|a, b| a.destination.cmp(&b.destination));
        let mut rules = Vec::new();
        let mut left_out = Vec::new();
        for same_host in needs.chunk_by(|a, b| a.destination.host == b.destination.host) {
            let inside = same_host.iter().any(|need| need.inside);
            // A rule for any port allows the look-ups too.
            let has_rule = same_host.iter().any(|need| need.requests > 0 && need.suggestion(inside).is_ok());
            for need in same_host.iter().filter(|need| !(has_rule && need.is_only_looked_up())) {
                match need.suggestion(inside) {
                    Ok(suggestion) => rules.push(suggestion),
                    Err(why) => left_out.push(LeftOut { destination: need.destination.clone(), why }),
                }
            }
        }
        let presets = fit_presets(&mut rules);
        let known_hosts = KnownHosts::built_in();
        rules.iter_mut().for_each(|suggestion| suggestion.annotate(&known_hosts));
        Suggestions { rules, presets, left_out }
    }
}

impl Suggestions {
    pub fn keep_new(&mut self) {
        self.rules.retain(|suggestion| suggestion.new);
        self.presets.retain(|fit| self.rules.iter().any(|suggestion| suggestion.preset == Some(fit.name)));
    }

    /// A list file that `--allowlist` loads. What was left out is not in it, even as a comment, so
    /// that nobody opens it by deleting a `#`.
    pub fn list_file(&self) -> String {
        let mut text =
            "# What the log asked for, by host and port. Read it before you use it: the client chose \
                        these names.\n"
                .to_owned();
        for PresetFit { name, covers, unused_rules } in &self.presets {
            let hosts = list(covers, 4);
            let more = count(*unused_rules as u64, "more rule");
            text += &format!("# The preset {name} (--preset {name}) covers {hosts}, and has {more}.\n");
        }
        let width = self.rules.iter().map(|suggestion| suggestion.rule.len()).max().unwrap_or(0).min(48);
        for Suggestion { rule, comment, .. } in &self.rules {
            text += &format!("{rule:width$}  # {}\n", comment.as_deref().unwrap_or(""));
        }
        text
    }
}

impl Need {
    fn is_only_looked_up(&self) -> bool {
        self.requests == 0 && self.lookups > 0
    }

    fn is_opened_by(&self, rule: &Rule) -> bool {
        let Destination { host, port } = &self.destination;
        host.as_ref().and_then(|host| host.parse().ok()).is_some_and(|host| rule.matches_host(&host))
            && rule.ports.as_ref().is_none_or(|ports| port.is_some_and(|port| ports.contains(&port)))
    }

    /// Err says why no rule is proposed. `inside` is true if any port of the host led inside.
    fn suggestion(&self, inside: bool) -> Result<Suggestion, String> {
        use Reason::*;
        let has = |reasons: &[Reason]| reasons.iter().any(|reason| self.reasons.contains(reason));
        let name = self.destination.host.as_deref().unwrap_or("");
        let (Ok(host), Some(port @ 1..)) = (name.parse::<Host>(), self.destination.port) else {
            let why =
                if self.destination.is_condensed() { "too many hosts to list" } else { "not a valid target" };
            return Err(why.into());
        };
        let refused = has(&[HostNotAllowed, PortNotAllowed, IpLiteralNotAllowed, ApprovalTimeout]);
        let failed = has(&[DnsFailed, UpstreamFailed, UpstreamTimeout, UpstreamTlsFailed]);
        let served = has(&[Allowed, ReportOnly, AllowedByGrant]) || self.granted.is_some();
        let why = if has(&[AllowedByException, ExceptionExpired]) {
            "it has an exception, which a list cannot replace".into()
        } else if inside {
            "it leads to an inside address".into()
        } else if looks_inside(name) && !self.public {
            "it looks like an inside name".into()
        } else if has(&[HostDenied]) {
            "a deny rule names it".into()
        } else if has(&[ApprovalDenied]) && !served {
            "an operator said no to it".into()
        } else if has(&[PackageTooNew, PackageDenied]) {
            "its package rules refused a version, and a rule would switch them off".into()
        } else if self.inspected {
            "it is inspected; keep its `inspect` entry, which is narrower than a rule".into()
        } else if has(&[BackgroundCall]) && !(refused || served) {
            "it is listed under `background`".into()
        } else if !(refused || failed || served || self.raw) {
            format!("no rule would have helped: {}", list(&self.reasons, 3))
        } else {
            let mut notes = Vec::new();
            if !self.is_only_looked_up() {
                notes.push(count(self.requests, "request"));
            }
            if self.lookups > 0 {
                notes.push(count(self.lookups, "DNS look-up"));
            }
            let new = refused
                || self.granted.is_some()
                || has(&[ReportOnly, AllowedByGrant])
                || (failed && !self.listed);
            notes.extend(new.then(|| "new".into()));
            notes.extend(self.granted.clone());
            notes.extend((has(&[DnsFailed]) && !served).then(|| "did not resolve".into()));
            notes.extend(self.raw.then(|| {
                "neither TLS nor HTTP, so it needs --allow-raw, or `raw: true` in a policy file".into()
            }));
            let rule = format!("{host}:{port}");
            let comment = Some(notes.join("; "));
            let requests = self.requests;
            return Ok(Suggestion {
                rule,
                comment,
                host,
                port,
                requests,
                new,
                marks: Vec::new(),
                preset: None,
            });
        };
        Err(why)
    }
}

/// Names presets greedily, the one that covers most first.
fn fit_presets(suggestions: &mut [Suggestion]) -> Vec<PresetFit> {
    let presets = presets::ALL.iter().filter(|preset| !preset.is_bundle());
    let mut candidates: Vec<_> = presets.filter_map(|preset| Candidate::new(preset, suggestions)).collect();
    let mut fits = Vec::new();
    while let Some(best) = candidates.iter().max_by_key(|candidate| candidate.rank()) {
        best.covered.iter().for_each(|&at| suggestions[at].preset = Some(best.name));
        let mut covers: Vec<Host> = best.covered.iter().map(|&at| suggestions[at].host.clone()).collect();
        covers.dedup();
        fits.push(PresetFit { name: best.name, covers, unused_rules: best.unused_rules });
        candidates.retain_mut(|candidate| {
            candidate.covered.retain(|&at| suggestions[at].preset.is_none());
            !candidate.covered.is_empty()
        });
    }
    fits
}

struct Candidate {
    name: &'static str,
    /// Indexes into the suggestions.
    covered: Vec<usize>,
    first_used_rule: usize,
    unused_rules: usize,
}

impl Candidate {
    fn new(preset: &Preset, suggestions: &[Suggestion]) -> Option<Self> {
        let serves = |rule: &Rule, suggestion: &Suggestion| {
            let ports = rule.ports.as_deref().unwrap_or(&Environment::DEFAULT_PORTS);
            rule.matches_host(&suggestion.host) && ports.contains(&suggestion.port)
        };
        let is_used = |rule: &Rule| suggestions.iter().any(|suggestion| serves(rule, suggestion));
        let rules = preset.rules();
        let is_covered = |at: &usize| rules.iter().any(|rule| serves(rule, &suggestions[*at]));
        Some(Self {
            name: preset.name,
            first_used_rule: rules.iter().position(is_used)?,
            covered: (0..suggestions.len()).filter(is_covered).collect(),
            unused_rules: rules.iter().filter(|rule| !is_used(rule)).count(),
        })
    }

    /// A preset lists its own hosts before those that it borrows, as `gradle` borrows github.com.
    fn rank(&self) -> impl Ord + use<> {
        (self.covered.len(), Reverse(self.first_used_rule), Reverse(self.unused_rules))
    }
}

impl Suggestion {
    /// Marks lead the comment, where a list file reads them back.
    fn annotate(&mut self, known_hosts: &KnownHosts) {
        self.marks = known_hosts.marks(&self.host).to_vec();
        let marks = self.marks.iter().map(|mark| match mark {
            Mark::Upload => "[upload] ",
            Mark::Relay => "[relay] ",
        });
        let preset = self.preset.map(|name| format!("; in preset {name}")).unwrap_or_default();
        let notes = self.comment.take().unwrap_or_default();
        self.comment = Some(format!("{}{notes}{preset}", marks.collect::<String>()));
    }
}
