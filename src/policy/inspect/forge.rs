//! Spreading what one entry denies to the other entries for its host, and to the other hosts of its forge.

use std::sync::Arc;

use super::{Inspection, Request, Spec};
use crate::policy::{Denial, Environment, Pattern, Rule, StopOn};
use crate::wire::Host;

/// Each of these serves repositories by name. The other hosts take only the signed links that these give out.
const FORGES: [&[&str]; 3] = [
    &[
        "github.com",
        "www.github.com",
        "ssh.github.com",
        "api.github.com",
        "lfs.github.com",
        "raw.github.com",
        "codeload.github.com",
        "raw.githubusercontent.com",
        "media.githubusercontent.com",
        "patch-diff.githubusercontent.com",
    ],
    &["gitlab.com", "www.gitlab.com", "altssh.gitlab.com"],
    &["huggingface.co", "hf.co"],
];
/// GitHub's Enterprise Server has these below its own name.
const SUBDOMAINS: [&str; 4] = ["api", "raw", "codeload", "media"];

impl Inspection {
    /// Whether it has `deny` or `git.deny`, and says nothing else.
    pub fn only_denies(&self) -> bool {
        self.denies() && !self.limited && self.credential.is_none()
    }

    pub fn denies(&self) -> bool {
        !self.forbidden.is_empty()
    }

    /// Gives the text and the place of each rule under `deny` and `git.deny`.
    pub fn deny_rules(&self) -> impl Iterator<Item = (&str, &Arc<str>)> {
        self.forbidden.rules()
    }

    /// Of several rules that deny a request, the refusal must name the one that is a tripwire.
    pub fn denial_that_trips(&self, request: &Request<'_>, stop_on: &StopOn) -> Option<Denial> {
        self.forbidden.denials(request, &self.base).into_iter().find(|denial| {
            let names = denial.pattern.as_ref().zip(denial.rule.as_ref());
            names.is_some_and(|(text, source)| stop_on.rule_for(text, source).is_some())
        })
    }

    /// Has its denials hold wherever the environment lets a request reach what they name.
    pub fn spread_denials(self: &Arc<Self>, environment: &mut Environment) {
        let others = self.other_hosts();
        for rule in others.iter().chain([&self.rule]) {
            if environment.forge_hosts.iter().all(|entry| entry.rule.pattern != rule.pattern) {
                let entry = Self::new(Rule { ports: None, ..rule.clone() }, Spec::default());
                environment.forge_hosts.extend(entry.map(Arc::new));
            }
        }
        let Environment { inspect, offered, forge_hosts, .. } = environment;
        for entry in inspect.iter_mut().chain(offered).chain(forge_hosts) {
            let meets = |rule: &Rule| may_meet(&rule.pattern, &entry.rule.pattern);
            let is_same_host = meets(&self.rule);
            if is_same_host
                || others.iter().any(meets)
                || self.forge().is_some_and(|own| entry.forge() == Some(own))
            {
                Arc::make_mut(entry).forbidden.add(&self.forbidden, is_same_host);
            }
        }
    }

    fn forge(&self) -> Option<&'static str> {
        self.profile.map(|profile| profile.name).filter(|name| matches!(*name, "github" | "gitlab"))
    }

    fn other_hosts(&self) -> Vec<Rule> {
        if self.forbidden.repositories.is_empty() {
            return Vec::new();
        }
        let is_own = |host: &&str| host.parse().is_ok_and(|host| self.rule.matches_host(&host));
        let known = FORGES.into_iter().filter(|hosts| hosts.iter().any(is_own)).flatten();
        let mut names: Vec<_> = known.map(|&host| host.to_owned()).collect();
        if names.is_empty() && self.forge() == Some("github") {
            names = SUBDOMAINS.map(|label| format!("{label}.{}", self.rule.pattern)).into();
        }
        names.iter().filter_map(|name| Some(Rule::parse(name, self.rule.source.clone()).ok()?.0)).collect()
    }
}

/// Nothing tells which names a regex shares with another wildcard, so the two are taken to share some.
fn may_meet(one: &Pattern, other: &Pattern) -> bool {
    let has_regex = [one, other].iter().any(|pattern| matches!(pattern, Pattern::Regex(_)));
    let has_name_of = |one: &Pattern, other: &Pattern| {
        other.names().into_iter().any(|name| one.matches(&Host::Name(name.clone())))
    };
    one.covers(other)
        || other.covers(one)
        || has_name_of(one, other)
        || has_name_of(other, one)
        || has_regex && one.is_wildcard() && other.is_wildcard()
}
