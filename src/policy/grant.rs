//! A rule that an operator has given to one run.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Pattern, Rule};
use crate::wire::{Host, Target};

/// It stands where a rule under `allow` would, so it overrides nothing that such a rule could not.
#[derive(Clone, Debug)]
pub struct Grant {
    pub rule: Rule,
    pub expires: Option<Timestamp>,
    /// This is set for the own run of `serve`, whose clients are in several environments.
    pub environment: Option<Arc<str>>,
    /// There, a yes to a question holds only for the client that asked.
    pub client: Option<IpAddr>,
    /// It holds only for a request that has been handed it.
    pub once: bool,
    /// It opens the host only under the entry that a preset has for it.
    pub downloads_only: bool,
}

impl Grant {
    /// A decision names it as `grant:ID`.
    pub fn id(&self) -> &str {
        self.rule.source.trim_start_matches("grant:")
    }

    /// Makes a grant for this host and port alone.
    pub fn of(target: &Target) -> Self {
        let pattern = match &target.host {
            Host::Name(name) => Pattern::Exact(name.clone()),
            Host::Address(address) => Pattern::Address(*address),
        };
        let ports = Some(vec![target.port]);
        let rule = Rule { pattern, ports, raw: false, source: "grant".into(), marks: Vec::new() };
        Self { rule, expires: None, environment: None, client: None, once: false, downloads_only: false }
    }
}
