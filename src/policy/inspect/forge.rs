//! Spreading what one entry denies to the other entries for its host, and to the other hosts of its forge.

use std::sync::Arc;

use super::{Inspection, Spec};
use crate::policy::{Environment, Rule};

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
            let meets = |rule: &Rule| {
                rule.pattern.covers(&entry.rule.pattern) || entry.rule.pattern.covers(&rule.pattern)
            };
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
        let own = self.rule.pattern.to_string();
        let names: Vec<String> = match FORGES.iter().find(|hosts| hosts.contains(&&*own)) {
            _ if self.forbidden.repositories.is_empty() => Vec::new(),
            Some(hosts) => hosts.iter().map(|&host| host.into()).collect(),
            None if self.forge() == Some("github") => SUBDOMAINS.map(|label| format!("{label}.{own}")).into(),
            None => Vec::new(),
        };
        names.iter().filter_map(|name| Some(Rule::parse(name, self.rule.source.clone()).ok()?.0)).collect()
    }
}
