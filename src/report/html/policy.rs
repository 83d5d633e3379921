//! The policies that were in force during a run, and the exceptions that it used.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::capped::{Capped, MAX_ROWS};
use crate::audit::read::{Entry, EventKind, Record, Text, list};
use crate::policy::Rule;
use crate::report::refusals::Samples;
use crate::wire::Reason;
use crate::wire::text::printable;

const MAX_POLICIES: usize = 10;
/// Rules shown of one policy. A list can have a million.
const MAX_RULES: usize = 500;
/// The most hosts that are named for one set of package rules.
const MAX_HOSTS: usize = 12;
/// At most this many characters of one setting are shown.
const MAX_SETTING: usize = 2000;

type Raw<'a> = BTreeMap<Text<'a>, &'a RawValue>;

#[derive(Default)]
pub struct Policies {
    pub versions: Capped<Policy>,
    pub exceptions: Capped<ExceptionUse>,
    /// The run has had each of these beside its environment's rules, from the time that comes with it.
    pub own_rules: Capped<(Timestamp, String)>,
    last_own_rules: Option<String>,
    /// The ids and environments seen so far. A restart or a reload may repeat one.
    seen: HashSet<(String, Option<String>)>,
    /// The exceptions of the policy now in force, with their environments.
    current: Vec<(String, Map<String, Value>)>,
}

pub struct Policy {
    pub id: String,
    pub since: Timestamp,
    pub settings: Vec<(String, String)>,
    pub environments: Capped<Environment>,
}

pub struct Environment {
    pub name: String,
    pub reports_only: bool,
    pub settings: Vec<(String, String)>,
    pub rules: Capped<RuleRow>,
    /// The entries that presets bring. There may be a hundred, so the page folds them away.
    pub preset_entries: Vec<RuleRow>,
}

/// One rule, exception or inspect entry.
pub struct RuleRow {
    pub effect: &'static str,
    pub host: String,
    pub terms: String,
    /// An entry's package rules stand apart, where long terms cannot crowd them out.
    pub packages: Option<String>,
    is_from_preset: bool,
    pub source: String,
}

#[derive(Default)]
pub struct ExceptionUse {
    pub host: String,
    pub source: String,
    pub owner: String,
    pub reason: String,
    pub expires: String,
    pub addresses: Samples<String>,
    pub requests: u64,
}

impl Policies {
    pub fn add(&mut self, entry: &Entry<'_>) {
        match entry.record.event {
            EventKind::RunStart | EventKind::Policy | EventKind::Control => self.add_policy(entry),
            EventKind::Decision if entry.record.code() == Some(Reason::AllowedByException) => {
                self.add_use(entry.record)
            }
            _ => {}
        }
    }

    pub fn reports_only(&self) -> bool {
        self.versions.shown.iter().flat_map(|policy| &policy.environments.shown).any(|each| each.reports_only)
    }

    fn add_policy(&mut self, entry: &Entry<'_>) {
        let fields = entry.fields();
        let Some(mut globals) = fields.get::<Raw<'_>>("in_force") else { return };
        let environments: BTreeMap<Text<'_>, Raw<'_>> = take(&mut globals, "environments");
        let own_rules = fields.get::<Value>("rules").as_ref().map(text);
        if own_rules != self.last_own_rules {
            let row = || (entry.record.time, own_rules.clone().unwrap_or_else(|| "none".into()));
            self.own_rules.push(self.own_rules.shown.len() < MAX_ROWS, row);
            self.last_own_rules = own_rules;
        }
        self.current.clear();
        for (name, keys) in &environments {
            let exceptions: Vec<_> = take(&mut keys.clone(), "exceptions");
            self.current.extend(exceptions.into_iter().map(|exception| (name.to_string(), exception)));
        }

        let id = fields.text("policy").unwrap_or_default();
        let only = environments.keys().next().filter(|_| environments.len() == 1).map(Text::to_string);
        if self.seen.insert((id.clone(), only)) {
            self.versions.push(self.versions.shown.len() < MAX_POLICIES, || {
                let mut shown = Capped::default();
                let mut room = MAX_RULES;
                for (name, keys) in environments {
                    shown.push(shown.shown.len() < MAX_ROWS, || Environment::new(&name, keys, &mut room));
                }
                Policy { id, since: entry.record.time, settings: settings(&globals), environments: shown }
            });
        }
    }

    fn add_use(&mut self, record: &Record<'_>) {
        let host = record.host.as_deref().unwrap_or("");
        let source = record.rule.as_deref().unwrap_or("");
        let terms = self.exception(record.env.as_deref(), host, source);
        let term = |key| terms.and_then(|terms| terms.get(key)).map(text).unwrap_or_default();
        let owner = term("owner");
        let reason = term("reason");
        let expires = term("expires");

        let uses = &mut self.exceptions;
        let is_this = |each: &ExceptionUse| {
            [&*each.host, &each.source, &each.owner, &each.reason, &each.expires]
                == [host, source, &owner, &reason, &expires]
        };
        let position = uses.shown.iter().position(is_this).unwrap_or_else(|| {
            let position = uses.shown.len();
            let host = host.to_owned();
            let source = source.to_owned();
            uses.push(position < MAX_ROWS, || ExceptionUse {
                host,
                source,
                owner,
                reason,
                expires,
                ..Default::default()
            });
            position
        });
        if let Some(used) = uses.shown.get_mut(position) {
            used.requests += 1;
            used.addresses.add(record.address.as_deref());
        }
    }

    /// Several exceptions have one source if they share a line of the file; then the host decides.
    fn exception(&self, environment: Option<&str>, host: &str, source: &str) -> Option<&Map<String, Value>> {
        let in_scope =
            self.current.iter().filter(|(name, _)| environment.is_none_or(|wanted| wanted == name));
        let at_source: Vec<_> = in_scope
            .map(|(_, terms)| terms)
            .filter(|terms| terms.get("source").is_some_and(|s| s == source))
            .collect();
        let covers = |terms: &Map<String, Value>| {
            let (rule, _) = Rule::parse(terms.get("host")?.as_str()?, source.into()).ok()?;
            Some(rule.matches_host(&host.parse().ok()?))
        };
        at_source.iter().copied().find(|terms| at_source.len() == 1 || covers(terms) == Some(true))
    }
}

impl Environment {
    fn new(name: &str, mut keys: Raw<'_>, room: &mut usize) -> Self {
        let mut rules = Capped::default();
        let mut from_presets = Capped::default();
        // What opens most comes first, in case there is no room for all.
        for (key, effect) in
            [("exceptions", "exception"), ("inspect", "inspect"), ("allow", "allow"), ("deny", "deny")]
        {
            for rule in take::<Vec<&RawValue>>(&mut keys, key) {
                match (*room > 0).then(|| RuleRow::new(effect, rule)) {
                    Some(row) if row.is_from_preset => {
                        from_presets.push(from_presets.shown.len() < MAX_RULES, || row);
                        continue;
                    }
                    Some(row) => rules.shown.push(row),
                    None => rules.more += 1,
                }
                *room = room.saturating_sub(1);
            }
        }
        // The presets' entries get only the room that the operator's own rules leave.
        let Capped { shown: mut from_presets, more } = from_presets;
        rules.more += more + from_presets.len().saturating_sub(*room) as u64;
        from_presets.truncate(*room);
        *room -= from_presets.len();
        let reports_only = keys.get("mode").is_some_and(|mode| mode.get() == "\"report\"");
        Self {
            name: name.into(),
            reports_only,
            settings: settings(&keys),
            rules,
            preset_entries: from_presets,
        }
    }

    /// Gives each set of package rules that the presets' entries have, with the hosts that have it.
    pub fn preset_packages(&self) -> Vec<(&str, String)> {
        let mut hosts = BTreeMap::<&str, Vec<&str>>::new();
        for row in &self.preset_entries {
            if let Some(packages) = &row.packages {
                hosts.entry(packages).or_default().push(&row.host);
            }
        }
        hosts.into_iter().map(|(packages, hosts)| (packages, list(hosts, MAX_HOSTS))).collect()
    }
}

impl RuleRow {
    fn new(effect: &'static str, json: &RawValue) -> Self {
        let mut terms: Map<String, Value> = serde_json::from_str(json.get()).unwrap_or_default();
        let mut take = |key| terms.shift_remove(key).as_ref().map(text);
        let host = take("rule").or_else(|| take("host")).unwrap_or_default();
        let source = take("source").unwrap_or_default();
        let packages = take("packages");
        let is_from_preset = take("preset").is_some_and(|flag| flag == "true");
        Self { effect, host, source, packages, is_from_preset, terms: text(&Value::Object(terms)) }
    }
}

/// Removes a key and parses its value. The result is empty if the key is missing or has another shape.
fn take<'a, T: serde::Deserialize<'a> + Default>(keys: &mut Raw<'a>, key: &str) -> T {
    keys.remove(key).and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

fn settings(keys: &Raw<'_>) -> Vec<(String, String)> {
    let settings = keys.iter().filter(|(key, _)| &***key != "version").take(MAX_ROWS);
    settings
        .filter_map(|(key, json)| Some((key.to_string(), text(&serde_json::from_str(json.get()).ok()?))))
        .collect()
}

/// A value much as a policy file has it, on one line.
fn text(value: &Value) -> String {
    let inner = |value: &Value| match value {
        Value::Object(fields) if !fields.is_empty() => format!("{{{}}}", text(value)),
        Value::Array(items) if items.len() > 1 => format!("[{}]", text(value)),
        _ => text(value),
    };
    let mut text = match value {
        Value::String(text) => printable(text).into_owned(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => items.iter().map(inner).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let fields =
                fields.iter().filter(|(_, value)| value.as_object().is_none_or(|map| !map.is_empty()));
            fields
                .map(|(key, value)| format!("{}: {}", printable(key), inner(value)))
                .collect::<Vec<_>>()
                .join(", ")
        }
        other => other.to_string(),
    };
    if let Some((end, _)) = text.char_indices().nth(MAX_SETTING) {
        text.replace_range(end.., "… (cut short; the JSONL export has it whole)");
    }
    text
}
