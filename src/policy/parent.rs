//! The parent proxy, and what is sent to it.

use std::fmt;

use zeroize::Zeroizing;

use super::RuleSet;
use super::inspect::Source;
use crate::wire::{ProxyAddress, Target};

/// A proxy that stands between outgate and the origins.
#[derive(Debug)]
pub struct Parent {
    pub url: ProxyAddress,
    pub login: Option<Login>,
    /// Targets that are dialled directly.
    pub bypass: RuleSet,
    pub resolve: Resolve,
    /// Targets whose names the parent resolves, even with [`Resolve::Local`].
    pub by_name: RuleSet,
}

pub struct Login {
    pub user: String,
    /// Where the password is kept, which a sandbox must not see.
    pub source: Source,
    /// The password itself, if `source` is a variable that holds it inside a URL.
    pub from_url: Option<Zeroizing<Vec<u8>>>,
}

/// Who finds a name's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Resolve {
    /// outgate does, and asks the parent for an address that passed the guard.
    #[default]
    Local,
    /// The parent does, so the guard never sees the address.
    Parent,
}

impl Parent {
    pub fn carries(&self, target: &Target) -> bool {
        !covers(&self.bypass, target)
    }

    /// Whether the parent gets the target's name to resolve.
    pub fn resolves(&self, target: &Target) -> bool {
        target.host.name().is_some()
            && (self.resolve == Resolve::Parent || covers(&self.by_name, target))
            && self.carries(target)
    }

    /// Whether every address that the parent is to reach has passed the guard.
    pub fn is_guarded(&self) -> bool {
        self.resolve == Resolve::Local && self.by_name.is_empty()
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, with the password from {}", self.user, self.source)
    }
}

fn covers(rules: &RuleSet, target: &Target) -> bool {
    rules.best(&target.host, |rule| rule.restricts_port(target.port).then_some(())).is_some()
}
