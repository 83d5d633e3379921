//! The files and flags that a policy is loaded from.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use super::{folders, ledger, presets, registries};
use crate::policy::packages::PackageRules;
use crate::policy::{Resolve, Tripwires};

/// Where a policy comes from: a file, rules given as flags, or both. Kept, so that a reload can read it again.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub config: Option<PathBuf>,
    pub allow: Vec<String>,
    pub allow_raw: Vec<String>,
    pub allowlists: Vec<PathBuf>,
    pub presets: Vec<String>,
    pub agent: Option<String>,
    /// The environment that those rules are added to, if the file has several.
    pub environment: Option<String>,
    /// It selects an environment by its `projects`, whose `sandbox` then applies. `serve` has none.
    pub working_folder: Option<PathBuf>,
    /// It knows which files a sandbox may have written.
    pub ledger: Option<ledger::Ledger>,
    pub registries: registries::Lookup,
    /// The policy is for a command under `exec`, which trusts the CA and may use its user's logins.
    pub is_exec: bool,
    pub overrides: Overrides,
}

/// Flags that win over the file.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub listen: Vec<SocketAddr>,
    pub transparent: Option<IpAddr>,
    pub metrics: Option<SocketAddr>,
    pub control: Option<PathBuf>,
    pub console: Option<SocketAddr>,
    /// This URL is parsed with the policy, so that no message quotes a password in it.
    pub store: Option<String>,
    pub log_dir: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// This is a URL, or `env`. It is parsed with the policy, so that no message quotes a login in it.
    pub parent: Option<String>,
    pub parent_resolve: Option<Resolve>,
    /// Opens these ports of the host's loopback in every environment.
    pub host_ports: Vec<u16>,
    /// Puts every environment in report mode. No rule is then needed.
    pub report: bool,
    /// Puts every environment that takes grants in ask mode. No rule is then needed.
    pub ask: bool,
    pub packages: PackageRules,
    /// These are added to the environment that is selected, or else to each.
    pub stop_on: Tripwires,
    /// The clients are given the CA, although `tls.ca` may not be set.
    pub hands_over_ca: bool,
    /// These are the forges' tokens among the variables that the command is to get.
    pub tokens: Vec<presets::tokens::Token>,
}

impl Sources {
    /// Whether the file is the user's saved set-up.
    pub fn is_saved(&self) -> bool {
        self.config.is_some() && self.config == folders::saved_policy()
    }

    /// Lets a load search for the registries that nobody has listed or saved.
    pub fn search_with(&mut self, searcher: registries::Searcher) {
        if matches!(self.registries, registries::Lookup::Saved) {
            self.registries = registries::Lookup::Search(searcher);
        }
    }

    pub fn has_rules(&self) -> bool {
        [&self.allow, &self.allow_raw, &self.presets].iter().any(|flag| !flag.is_empty())
            || !self.allowlists.is_empty()
            || self.agent.is_some()
    }
}
