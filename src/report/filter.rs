//! Choosing records.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::audit::read::{Entry, EventKind, Record};
use crate::policy::Rule;
use crate::wire::{Reason, Verdict};

/// A record must meet every condition that is set, and any one value of each.
#[derive(Default)]
pub struct Filter {
    pub environment: Option<EnvironmentFilter>,
    pub events: Vec<EventKind>,
    pub hosts: Vec<Rule>,
    pub verdicts: Vec<Verdict>,
    pub reasons: Vec<Reason>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// The traffic of one environment. Only a decision names it, so its `progress` and `close` are known by id.
pub struct EnvironmentFilter {
    name: String,
    open: HashSet<(usize, u64)>,
    /// The chains of started runs that are in it now.
    runs: HashSet<usize>,
}

impl Filter {
    pub fn admits(&mut self, entry: &Entry<'_>) -> bool {
        let record = entry.record;
        self.environment.as_mut().is_none_or(|environment| environment.holds(entry))
            && self.since.is_none_or(|since| since <= record.time)
            && self.until.is_none_or(|until| record.time < until)
            && any(&self.events, |&event| event == record.event)
            && any(&self.verdicts, |&verdict| record.implied_verdict() == Some(verdict))
            && any(&self.reasons, |reason| record.reason.as_deref() == Some(reason.code()))
            && any(&self.hosts, |rule| matches(rule, record))
    }
}

impl EnvironmentFilter {
    pub fn new(name: String) -> Self {
        Self { name, open: HashSet::new(), runs: HashSet::new() }
    }

    pub fn holds(&mut self, entry: &Entry<'_>) -> bool {
        let record = entry.record;
        let named = record.env.as_deref().map(|name| name == self.name);
        let request = (entry.chain, record.id.unwrap_or(0));
        match (record.event, named) {
            (EventKind::Progress, _) => return self.open.contains(&request),
            (EventKind::Close, _) => return self.open.remove(&request),
            (EventKind::Decision, Some(true)) if record.verdict == Some(Verdict::Allow) => {
                self.open.insert(request)
            }
            (EventKind::RunStart | EventKind::Policy, Some(true)) => self.runs.insert(entry.chain),
            (EventKind::RunStart | EventKind::Policy, Some(false)) => self.runs.remove(&entry.chain),
            _ => false,
        };
        named.unwrap_or_else(|| self.runs.contains(&entry.chain))
    }
}

fn any<T>(values: &[T], test: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(test)
}

fn matches(rule: &Rule, record: &Record<'_>) -> bool {
    let host = record.host.as_deref().and_then(|host| host.parse().ok());
    host.is_some_and(|host| rule.matches_host(&host))
        && rule.ports.as_ref().is_none_or(|ports| record.port.is_some_and(|port| ports.contains(&port)))
}
