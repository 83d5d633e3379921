//! The most that a run's own rules and its grants may open.

use serde::{Serialize, Serializer};

use super::{Rule, RuleSet};
use crate::wire::Target;

#[derive(Clone, Debug)]
pub enum Ceiling {
    Any,
    /// They read as rules under `allow` do, so only a raw one makes room for a raw one.
    Rules(RuleSet),
}

impl Ceiling {
    /// Whether it surely holds all that `rule` opens. `ports` are those of a rule that names none.
    pub fn covers(&self, rule: &Rule, ports: &[u16]) -> bool {
        let Self::Rules(own) = self else { return true };
        let has_port =
            |&port: &u16| own.covering(&rule.pattern, |outer| opens(outer, ports, port, rule.raw)).is_some();
        rule.ports.as_deref().unwrap_or(ports).iter().all(has_port)
    }

    pub(super) fn admits(&self, target: &Target, is_raw: bool, ports: &[u16]) -> bool {
        let Self::Rules(own) = self else { return true };
        own.best(&target.host, |outer| opens(outer, ports, target.port, is_raw).then_some(())).is_some()
    }
}

/// It is shaped like the policy's key.
impl Serialize for Ceiling {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = |rule: &Rule| format!("{rule}{}", if rule.raw { " (raw)" } else { "" });
        match self {
            Self::Any => serializer.serialize_str("any"),
            Self::Rules(rules) => serializer.collect_seq(rules.rules().map(text)),
        }
    }
}

fn opens(rule: &Rule, usual_ports: &[u16], port: u16, is_raw: bool) -> bool {
    (rule.raw || !is_raw) && rule.ports.as_deref().unwrap_or(usual_ports).contains(&port)
}
