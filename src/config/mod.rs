//! From files and flags to a policy.
//!
//! [`load`] reads everything before it answers, so that one attempt reports every mistake.
//! `docs/reference/policy.md` describes the formats.

pub mod agent;
pub mod append;
pub mod bounds;
pub mod console;
mod console_section;
mod diagnostic;
mod dns;
mod draft;
mod environment;
mod expansion;
pub mod exposure;
mod file;
mod fleet;
pub mod folders;
pub mod import;
mod in_force;
pub mod ini;
mod inspect;
pub mod ledger;
pub mod links;
mod lint;
pub mod list;
mod listeners;
mod loader;
pub mod logins;
mod offline;
mod packages;
pub mod parent;
pub mod presets;
mod recipe;
pub mod registries;
mod rules;
pub mod run_rules;
mod schema;
pub mod setup;
mod setup_section;
mod sources;
mod stop_on;
pub mod store;
pub mod text;
mod user_registries;
pub mod values;
mod version;
pub(crate) mod yaml;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub use diagnostic::{Diagnostic, Errors, Place};
pub use dns::{DnsServer, DnsSettings, Transport};
pub use file::{load, load_with_versions, parse};
pub use offline::{Allowed, NoEnvironment, Offline};
pub use setup::DEFAULT_ENVIRONMENT;
pub use sources::{Overrides, Sources};
pub use version::{FileVersion, Stamp};

use crate::policy::Policy;
use crate::policy::inspect::Source;

pub const DEFAULT_LISTENER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8888);

/// A policy and the settings of the process that enforces it. Every path is absolute.
pub struct Config {
    pub policy: Policy,
    /// These listeners are shared. There may be none only if some environment has its own.
    pub listen: Vec<SocketAddr>,
    pub transparent: Option<Transparent>,
    pub advertise: Option<String>,
    pub metrics: Option<SocketAddr>,
    pub control: Option<PathBuf>,
    pub console: Option<console::ConsoleSettings>,
    pub store: Option<store::StoreSettings>,
    /// Connections from these begin with the PROXY protocol.
    pub balancers: Vec<ipnet::IpNet>,
    pub kubernetes: Option<KubernetesSettings>,
    pub log: LogSettings,
    pub dns: DnsSettings,
    pub tls: TlsSettings,
    pub timeouts: Timeouts,
    pub agent: Option<agent::Agent>,
    /// Each environment that has `projects` or `sandbox` has an entry under its name.
    pub setups: BTreeMap<String, setup::Setup>,
    /// The environment that the working folder, or `--env`, selects.
    pub selected: Option<String>,
    /// Whether this is the saved set-up, where not every command needs every credential.
    pub is_saved: bool,
    /// The secrets of settings that were dropped, since they are for `serve`.
    pub unused_secrets: Vec<Source>,
    /// The presets stand for these.
    pub registries: Vec<registries::Registry>,
    pub blueprints: run_rules::Blueprints,
    /// These variables were to be passed to the command, and are brokered instead.
    pub withheld_variables: Vec<&'static str>,
    pub warnings: Vec<Diagnostic>,
    /// These say what the presets do here. None is about a mistake.
    pub notes: Vec<String>,
    /// Every file that was read: the policy file, if there is one, and then the lists.
    pub files: Vec<PathBuf>,
}

/// Listeners for clients that know of no proxy, and the name server that sends them there.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Transparent {
    pub address: IpAddr,
    pub ports: Vec<u16>,
    pub dns_port: u16,
}

/// Where pods join, and how their tokens are checked.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct KubernetesSettings {
    pub listen: SocketAddr,
    pub audience: String,
    /// The API server's URL, if it is not the one that a pod's variables name.
    pub api: Option<String>,
    pub ca: PathBuf,
    pub token: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogSettings {
    pub dir: Option<PathBuf>,
    /// Always true without `dir` and without a store.
    pub stdout: bool,
    pub key: Option<PathBuf>,
    pub sync: bool,
    pub segment: u64,
    pub retain: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsSettings {
    pub trust: Vec<PathBuf>,
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    /// A client has this long for a whole request head, and for a tunnel's first bytes.
    pub head: Duration,
    pub connect: Duration,
    pub drain: Duration,
    /// During the drain, how long a tunnel may have been silent.
    pub drain_idle: Duration,
}

impl Config {
    /// The port of every listener that the policy names.
    pub fn listening_ports(&self) -> Vec<u16> {
        let transparent = self.transparent.iter().flat_map(Transparent::addresses);
        self.local(Vec::new())
            .listeners
            .into_iter()
            .chain(transparent)
            .map(|address| address.port())
            .collect()
    }

    pub fn way_out(&self) -> registries::WayOut {
        registries::WayOut {
            dns: self.dns.clone(),
            parent: self.policy.parent.clone(),
            exceptions: self
                .policy
                .environments
                .iter()
                .flat_map(|environment| environment.exceptions.clone())
                .collect(),
            block: self.policy.block.clone(),
        }
    }

    /// Where each secret comes from, in every environment.
    pub fn secret_sources(&self) -> impl Iterator<Item = &Source> {
        let inspections = self.policy.environments.iter().flat_map(|environment| environment.entries());
        let credentials = inspections.filter_map(|inspection| Some(&inspection.credential.as_ref()?.from));
        credentials
            .chain(self.policy.parent.iter().filter_map(|parent| Some(&parent.login.as_ref()?.source)))
            .chain(self.store.iter().flat_map(|store| &store.password))
            .chain(&self.unused_secrets)
    }
}

impl Transparent {
    /// Lists the TCP listeners: those of `ports`, and then the name server's.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.ports.iter().chain([&self.dns_port]).map(|&port| (self.address, port).into())
    }
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { dir: None, stdout: true, key: None, sync: false, segment: 256 << 20, retain: None }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        // The drain ends within the ten seconds that container engines wait before they kill.
        Self {
            head: Duration::from_secs(30),
            connect: Duration::from_secs(10),
            drain: Duration::from_secs(8),
            drain_idle: Duration::from_secs(60),
        }
    }
}
