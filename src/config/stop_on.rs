//! The key `stop_on`, and the same from a flag or from one run's rules.

use super::loader::{Fields, Loader};
use super::values::{self, Parsed};
use super::{Place, schema};
use crate::policy::{Environment, Rule, RuleSet, StopOn, Tripwires};
use crate::wire::{Reason, Verdict};

impl Loader<'_> {
    pub fn stop_on_flags(&mut self) -> StopOn {
        let parsed = parse(&self.overrides.stop_on, "--stop-on");
        parsed.map_err(|problem| self.error_at(Place::whole("--stop-on"), problem)).unwrap_or_default()
    }

    pub fn stop_on(&mut self, environment: &Fields, place: &Place) -> StopOn {
        let fields = self.section(environment, "stop_on", &schema::STOP_ON);
        let [hosts, rules, reasons] = ["hosts", "rules", "reasons"].map(|key| self.optional(&fields, key));
        let hosts = self.inline_rules(hosts);
        StopOn {
            hosts: self.rule_set(hosts, place),
            rules: self.list(rules, values::text),
            reasons: self.list(reasons, refusal),
            refusals: self.value(fields.get("refusals"), values::count),
            notify: fields.get("notify").and_then(|field| self.command(field)).unwrap_or_default(),
        }
    }
}

/// A decision names a host's rule as `SOURCE:NUMBER`.
pub(super) fn parse(written: &Tripwires, source: &str) -> Parsed<StopOn> {
    let Tripwires { hosts, rules, reasons, refusals } = written;
    let reasons = reasons.iter().map(|text| refusal(text).map_err(|problem| format!("{text:?} {problem}")));
    if *refusals == Some(0) {
        return Err("`refusals` must be 1 or more".into());
    }
    Ok(StopOn {
        hosts: rule_set(numbered_rules(hosts, source)?)?,
        rules: rules.iter().map(|text| text.trim().into()).collect(),
        reasons: reasons.collect::<Result<_, _>>()?,
        refusals: *refusals,
        notify: Vec::new(),
    })
}

/// Parses rules that no file holds.
pub(super) fn numbered_rules(texts: &[String], source: &str) -> Parsed<Vec<Rule>> {
    let parse =
        |(text, number): (&String, usize)| Rule::parse(text.trim(), format!("{source}:{number}").into());
    texts
        .iter()
        .zip(1..)
        .map(|each| parse(each).map(|(rule, _)| rule).map_err(|error| error.to_string()))
        .collect()
}

pub(super) fn rule_set(rules: Vec<Rule>) -> Parsed<RuleSet> {
    RuleSet::new(rules).map_err(|error| error.to_string())
}

/// Adds tripwires to an environment that has all its other rules. It fails if one of them could never trip, and
/// adds them even then.
pub(super) fn add(environment: &mut Environment, more: &StopOn) -> Parsed<()> {
    environment.deny = environment.deny.and(&more.hosts);
    environment.stop_on = environment.stop_on.and(more);
    let is_known = |name: &str| {
        let mut of_entries =
            environment.entries().chain(&environment.forge_hosts).flat_map(|entry| entry.deny_rules());
        of_entries.any(|(text, source)| StopOn::names(name, text, source))
            || environment.deny.rules().any(|rule| StopOn::names(name, &rule.to_string(), &rule.source))
    };
    match more.rules.iter().find(|name| !is_known(name)) {
        Some(name) => Err(format!(
            "`stop_on.rules` has {name:?}, which is no rule under `deny`, an entry's `deny` or `git.deny`; \
             write it as `outgate check` shows it. A move keeps a run's tripwires, unless it has `--stop-on none`"
        )),
        None => Ok(()),
    }
}

fn refusal(text: &str) -> Parsed<Reason> {
    let reason = text.trim().parse().ok().filter(|reason: &Reason| reason.verdict() == Verdict::Deny);
    reason.ok_or_else(|| "is not the code of a refusal; write one such as HOST_DENIED".into())
}
