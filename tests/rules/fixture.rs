//! Builds policies in a line or two, and gives their verdicts as text.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use outgate::policy::inspect::{Inspection, Spec};
use outgate::policy::{Denial, Environment, Exception, Judge, Local, Permit, Policy, Route, Rule, RuleSet};
use outgate::wire::Target;

/// A public address, which no test sends anything to.
pub const PUBLIC: &str = "93.184.216.34";

/// A rule whose source is its own text. ` raw` at the end makes it raw.
pub fn rule(text: &str) -> Rule {
    let (pattern, raw) = text.strip_suffix(" raw").map_or((text, false), |pattern| (pattern, true));
    let (rule, _) = Rule::parse(pattern, text.into()).unwrap_or_else(|error| panic!("{text}: {error}"));
    Rule { raw, ..rule }
}

pub fn rules(texts: &[&str]) -> RuleSet {
    RuleSet::new(texts.iter().map(|text| rule(text)).collect()).unwrap()
}

pub fn allowing(texts: &[&str]) -> Environment {
    Environment { allow: rules(texts), ..Environment::new("test") }
}

/// An exception that ends `seconds` from now, whose source is `host+seconds`.
pub fn exception(host: &str, addresses: &[&str], seconds: i64) -> Exception {
    Exception {
        rule: Rule { source: format!("{host}{seconds:+}").into(), ..rule(host) },
        addresses: ranges(addresses),
        owner: "platform".into(),
        reason: "mirror".into(),
        expires: after(seconds),
    }
}

pub fn inspection(host: &str) -> Arc<Inspection> {
    let rule = Rule { source: format!("inspect {host}").into(), ..rule(host) };
    Arc::new(Inspection::new(rule, Spec::default()).unwrap_or_else(|_| panic!("cannot inspect {host}")))
}

pub fn ranges(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

pub fn after(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

pub fn target(text: &str) -> Target {
    Target::parse(text, Some(443)).unwrap()
}

/// A policy on a machine, judging for its first environment.
pub struct World {
    pub policy: Policy,
    pub local: Local,
}

impl World {
    pub fn new(environment: Environment) -> Self {
        Self { policy: Policy::new(vec![environment], Vec::new()), local: Local::default() }
    }

    pub fn permit(&self, authority: &str) -> Result<Permit, Denial> {
        self.judge().permit(&target(authority))
    }

    pub fn route(&self, authority: &str, answers: &[&str]) -> Result<Route, Denial> {
        let answers: Vec<IpAddr> = answers.iter().map(|text| text.parse().unwrap()).collect();
        self.judge().route(self.permit(authority)?, &answers)
    }

    /// The reason, and the rule if there is one, for a name with a public address.
    pub fn verdict(&self, authority: &str) -> String {
        self.verdict_at(authority, PUBLIC)
    }

    pub fn verdict_at(&self, authority: &str, answer: &str) -> String {
        let (reason, rule) = match self.route(authority, &[answer]) {
            Ok(route) => (route.hops()[0].reason(), route.hops()[0].rule().cloned()),
            Err(refusal) => (refusal.reason, refusal.rule),
        };
        rule.map_or(reason.to_string(), |rule| format!("{reason} {rule}"))
    }

    fn judge(&self) -> Judge<'_> {
        self.policy.judge(&self.policy.environments[0], &self.local, after(0))
    }
}
