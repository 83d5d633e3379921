//! What a search for registries is given, and what it comes back with.

use std::sync::Arc;

use ipnet::IpNet;

use super::document::{Kind, Registry};
use super::settings::Settings;
use crate::config::dns::DnsSettings;
use crate::policy::{Exception, Parent};
use crate::wire::Target;

/// Watches the package managers of one kind. The hosts are in the order in which each manager asked for them.
pub type Searcher = fn(&Settings, &WayOut) -> Finding;

/// How a policy reaches the outside. A search goes the same way.
#[derive(Clone, Default)]
pub struct WayOut {
    pub dns: DnsSettings,
    pub parent: Option<Arc<Parent>>,
    pub exceptions: Vec<Exception>,
    pub block: Vec<IpNet>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub registries: Vec<Registry>,
    pub inside: Vec<Inside>,
    pub gap: Option<Gap>,
    /// It comes from a search that has just run.
    pub is_new: bool,
}

/// A host that only an exception can open.
#[derive(Clone, Debug)]
pub struct Inside {
    pub target: Target,
    pub address: String,
}

/// Why a finding may lack a host.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    NotSearched,
    NotListed,
    NotAtStart,
    NotInstalled,
    Unfinished,
    Failed(String),
}

impl WayOut {
    /// A search that did not finish is worth another try when this changes.
    pub(super) fn summary(&self) -> String {
        let exceptions: Vec<_> = self
            .exceptions
            .iter()
            .map(|each| (each.rule.to_string(), &each.addresses, each.expires))
            .collect();
        let parent = self.parent.as_ref().map(|parent| parent.url.to_string());
        format!("{:?}", (&self.dns, parent, exceptions, &self.block))
    }
}

impl Finding {
    pub fn new(kind: Kind, registries: Vec<Registry>, gap: Option<Gap>) -> Self {
        Self { kind, registries, inside: Vec::new(), gap, is_new: false }
    }

    /// Says what the preset lacks, and how to add it.
    pub fn note(&self) -> Option<String> {
        let manager = self.kind.manager();
        let (cause, fix) = match (self.inside.first(), self.gap.as_ref()?) {
            (Some(Inside { target, .. }), _) => (
                format!("{target} is an inside address, which stays closed"),
                "put the exception that `outgate init --registries -` prints into a policy, and add --config with that file",
            ),
            (_, Gap::NotSearched) => (
                "its hosts have not been looked for yet".into(),
                "`outgate registries` or a first run does that",
            ),
            (_, Gap::NotListed) => {
                ("the list of registries has none".into(), "write it with `outgate registries --json`")
            }
            (_, Gap::NotAtStart) => ("the run began without its hosts".into(), "start a new one"),
            (_, Gap::NotInstalled) => (format!("{manager} is not installed here"), FROM_ELSEWHERE),
            (_, Gap::Unfinished) => (
                format!("{manager} could not fetch a package"),
                "check its settings and the network, and see its errors with `outgate registries`",
            ),
            (_, Gap::Failed(cause)) => (cause.clone(), FROM_ELSEWHERE),
        };
        let effect = if self.registries.is_empty() { "allows nothing" } else { "may lack a host" };
        Some(format!("the preset {} {effect}: {cause}; {fix}", self.kind))
    }
}

const FROM_ELSEWHERE: &str =
    "save `outgate registries --json` on a machine where it works, and give that file to --registries";
