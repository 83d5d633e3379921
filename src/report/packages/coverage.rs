//! Which of a log's traffic came under `record`. Without this, an empty list could pass for "nothing came in".

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::audit::read::{Entry, EventKind, Record, Text};
use crate::policy::Rule;
use crate::report::groups::{Groups, Key};
use crate::report::requests::Requests;
use crate::wire::{Host, Verdict};

/// The most environments and entries that are remembered, over all the policies of a log. The traffic of a
/// later one counts as not recorded.
const MAX_TERMS: usize = 50_000;

#[derive(Default)]
pub struct Coverage {
    /// The `inspect` entries, by the policy's id and then by the environment.
    policies: HashMap<String, HashMap<String, Vec<Inspected>>>,
    terms: usize,
    was_asked_for: bool,
    has_unknown_policy: bool,
    unrecorded: Groups<Unrecorded>,
    /// Each request is tagged with whether it was under `record`.
    requests: Requests<bool>,
}

pub struct Covered {
    pub recording: Recording,
    pub unrecorded: Vec<Unrecorded>,
    /// Requests under `record` that have no `close`, which would have named their files.
    pub unclosed: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Recording {
    /// Every allowed request was under `record`.
    On,
    SomeHosts,
    Off,
    /// The input lacks a policy under which requests were allowed.
    Unknown,
}

/// A host whose replies could hold packages that the log does not name.
#[derive(Serialize)]
pub struct Unrecorded {
    pub host: String,
    pub requests: u64,
}

struct Inspected {
    rule: Rule,
    records: bool,
}

#[derive(Deserialize)]
struct InForce<'a> {
    #[serde(borrow)]
    environments: BTreeMap<Text<'a>, EnvironmentTerms<'a>>,
}

#[derive(Deserialize)]
struct EnvironmentTerms<'a> {
    #[serde(borrow, default)]
    inspect: Vec<EntryTerms<'a>>,
}

#[derive(Deserialize)]
struct EntryTerms<'a> {
    #[serde(borrow)]
    host: Text<'a>,
    #[serde(default)]
    packages: PackageTerms,
}

#[derive(Default, Deserialize)]
struct PackageTerms {
    #[serde(default)]
    record: bool,
}

impl Coverage {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        match record.event {
            EventKind::RunStart | EventKind::Policy | EventKind::Control => self.add_policy(entry),
            // What outgate fetches for itself never reaches the sandbox.
            EventKind::Decision if record.verdict == Some(Verdict::Allow) && !record.is_by_outgate() => {
                self.add_request(entry)
            }
            EventKind::Decision if record.verdict == Some(Verdict::Allow) => {
                self.requests.open(entry, false);
            }
            EventKind::Close => {
                self.was_asked_for |= record.purl.is_some() || record.sha256.is_some();
                self.requests.update(entry, || false);
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Covered {
        let open = self.requests.finish();
        let mut unrecorded = self.unrecorded.rows;
        unrecorded.sort_by(|a, b| b.requests.cmp(&a.requests).then_with(|| a.host.cmp(&b.host)));
        let recording = if self.has_unknown_policy || self.policies.is_empty() {
            Recording::Unknown
        } else if !self.was_asked_for {
            Recording::Off
        } else if unrecorded.is_empty() {
            Recording::On
        } else {
            Recording::SomeHosts
        };
        let unclosed = open.iter().filter(|request| request.tag && !request.closed).count() as u64;
        Covered { recording, unrecorded, unclosed }
    }

    fn add_request(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        // The requests in an inspected tunnel have records of their own.
        if record.inspected && record.method.as_deref() == Some("CONNECT") {
            self.requests.open(entry, false);
            return;
        }
        let is_recorded = self.is_recorded(record);
        self.has_unknown_policy |= is_recorded.is_none();
        self.requests.open(entry, is_recorded == Some(true));
        if is_recorded != Some(true) {
            let key = Key { class: 0, kind: ["", ""], host: record.host.as_deref(), port: None };
            self.unrecorded.row(key, |host| Unrecorded { host: host.to_string(), requests: 0 }).requests += 1;
        }
    }

    /// The log has no paths, so a host counts as recorded only if every entry for it records. Gives `None` if
    /// the decision's policy is not known.
    fn is_recorded(&self, record: &Record<'_>) -> Option<bool> {
        let entries = self.policies.get(record.policy.as_deref()?)?.get(record.env.as_deref()?)?;
        let host: Host = record.host.as_deref()?.parse().ok()?;
        let mut matching = entries.iter().filter(|each| each.rule.matches_host(&host)).peekable();
        Some(record.inspected && matching.peek().is_some() && matching.all(|each| each.records))
    }

    fn add_policy(&mut self, entry: &Entry<'_>) {
        let Some(id) = entry.record.policy.as_deref() else { return };
        // Every run of a proxy repeats its policy, which is parsed once.
        let known = self.policies.get(id).zip(entry.record.env.as_deref());
        if known.is_some_and(|(environments, name)| environments.contains_key(name)) {
            return;
        }
        let Some(in_force) = entry.fields().get::<InForce<'_>>("in_force") else { return };
        for (name, EnvironmentTerms { inspect }) in in_force.environments {
            self.was_asked_for |= inspect.iter().any(|each| each.packages.record);
            let is_known = self.policies.get(id).is_some_and(|known| known.contains_key(&*name));
            if is_known || self.terms + inspect.len() >= MAX_TERMS {
                continue;
            }
            self.terms += 1 + inspect.len();
            let parse = |each: &EntryTerms<'_>| {
                let (rule, _) = Rule::parse(&each.host, "".into()).ok()?;
                Some(Inspected { rule, records: each.packages.record })
            };
            if let Some(entries) = inspect.iter().map(parse).collect() {
                self.policies.entry(id.to_owned()).or_default().insert(name.to_string(), entries);
            }
        }
    }
}
