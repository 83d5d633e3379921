//! Tripwires: the refusals that end a run.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use super::run_rules::Tripwires;
use super::{Denial, Rule, RuleSet};
use crate::wire::{Host, Reason, Target, Verdict};

/// The SDKs of Google, Amazon and Tencent try these names to learn whether they run in their cloud.
const METADATA_NAMES: [&str; 6] = [
    "metadata",
    "metadata.google.internal",
    "metadata.goog",
    "instance-data",
    "instance-data.ec2.internal",
    "metadata.tencentyun.com",
];

#[derive(Clone, Debug, Default)]
pub struct StopOn {
    /// The environment denies these too, so that no other rule can keep a request for one from being refused.
    pub hosts: RuleSet,
    /// Each is a `deny` rule's text, or its place as a decision names it.
    pub rules: Vec<String>,
    pub reasons: Vec<Reason>,
    pub refusals: Option<u32>,
    /// A program and its arguments, run for each run that is ended.
    pub notify: Vec<String>,
}

/// Which tripwire has ended a run, and on what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tripwire {
    /// This is the key of `stop_on`, and `value` is its item.
    pub key: String,
    pub value: String,
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
}

impl StopOn {
    pub const KEYS: [&str; 4] = ["hosts", "rules", "reasons", "refusals"];

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.rules.is_empty() && self.reasons.is_empty() && self.refusals.is_none()
    }

    pub fn and(&self, more: &Self) -> Self {
        Self {
            hosts: self.hosts.and(&more.hosts),
            rules: [&self.rules[..], &more.rules].concat(),
            reasons: [&self.reasons[..], &more.reasons].concat(),
            refusals: self.refusals.into_iter().chain(more.refusals).min(),
            notify: if self.notify.is_empty() { &more.notify } else { &self.notify }.clone(),
        }
    }

    /// Whether an item of `rules` names a deny rule, by its text or by its place.
    pub fn names(item: &str, text: &str, source: &str) -> bool {
        item.eq_ignore_ascii_case(text) || item.eq_ignore_ascii_case(source)
    }

    pub fn rule_for(&self, text: &str, source: &str) -> Option<&String> {
        self.rules.iter().find(|item| Self::names(item, text, source))
    }

    /// `count` adds this refusal to those of the run, and gives their number.
    pub fn tripped_by(
        &self,
        target: Option<&Target>,
        denial: &Denial,
        count: impl FnOnce() -> u32,
    ) -> Option<Tripwire> {
        if denial.reason.verdict() != Verdict::Deny {
            return None;
        }
        let host = target.map(|target| &target.host);
        let is_metadata =
            host.and_then(Host::name).is_some_and(|name| METADATA_NAMES.contains(&name.as_str()));
        let reason = if is_metadata { Reason::AddressMetadata } else { denial.reason };
        let count = (!is_routine(reason)).then(count);

        let by_host = || {
            let target = target?;
            self.hosts
                .best(&target.host, |rule| rule.restricts_port(target.port).then_some(()))
                .map(Rule::to_string)
        };
        let by_rule = || self.rule_for(denial.pattern.as_ref()?, denial.rule.as_ref()?).cloned();
        let by_reason = self.reasons.iter().find(|own| own.code() == reason.code()).map(Reason::to_string);
        let by_count = self.refusals.filter(|&most| count >= Some(most)).map(|most| most.to_string());
        let found = [by_host(), by_rule(), by_reason, by_count];
        let (key, value) = Self::KEYS.into_iter().zip(found).find_map(|(key, value)| Some((key, value?)))?;
        Some(Tripwire { key: key.into(), value, reason: denial.reason, host: host.cloned() })
    }

    pub fn written(&self) -> Tripwires {
        Tripwires {
            hosts: self.hosts.rules().map(Rule::to_string).collect(),
            rules: self.rules.clone(),
            reasons: self.reasons.iter().map(Reason::to_string).collect(),
            refusals: self.refusals,
        }
    }
}

/// It leaves out `notify`, whose arguments may hold a secret.
impl Serialize for StopOn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.written().serialize(serializer)
    }
}

impl fmt::Display for Tripwire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, reason, host } = self;
        write!(f, "stop_on.{key} {value}, by {reason}")?;
        host.iter().try_for_each(|host| write!(f, " for {host}"))
    }
}

/// Honest programs meet these without trying to go anywhere that they should not.
fn is_routine(reason: Reason) -> bool {
    use Reason::*;
    reason.code() == ResourceLimitExceeded.code()
        || matches!(reason, AddressMetadata | BackgroundCall | ClientTimeout | EnvironmentSuspended)
}
