//! One loaded policy with all that serves it. A reload swaps it whole, so a request sees only one.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::connector::{ConnectorError, load_connector};
use super::inspect::{self, Inspector};
use crate::config::Config;
use crate::net::ca::Authority;
use crate::net::{Connector, Resolver, ResolverError};
use crate::policy::{Environment, Limits};
use crate::state::{InForce, Petitioner, RunPolicy};

pub struct PolicySnapshot {
    pub config: Config,
    pub inspector: Inspector,
    pub in_force: InForce,
    /// It counts the reloads before this one.
    pub(super) serial: u64,
    pub(super) connector: Connector,
    pub(super) resolver: Arc<Resolver>,
    /// For a client that is in no environment, or not yet: the most that any environment would give.
    stranger_limits: Limits,
    /// What a run in each environment may know of the policy.
    by_environment: HashMap<Arc<str>, OnceLock<InForce>>,
    globals_only: OnceLock<InForce>,
    rules_name: OnceLock<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(transparent)]
    Connector(#[from] ConnectorError),
    #[error(transparent)]
    Resolver(#[from] ResolverError),
    #[error(transparent)]
    Inspector(#[from] inspect::Error),
}

impl PolicySnapshot {
    pub fn new(config: Config, previous: Option<&Self>) -> Result<Self, SnapshotError> {
        Self::build(config, previous, None)
    }

    /// The first policy of a replica, with the CA that its fleet shares.
    pub fn with_shared_ca(config: Config, ca: Option<Authority>) -> Result<Self, SnapshotError> {
        Self::build(config, None, ca)
    }

    /// Names the policy, without what may differ among replicas.
    pub fn rules_name(&self) -> &str {
        self.rules_name.get_or_init(|| InForce::name_of(self.config.rules_in_force().get()))
    }

    fn build(config: Config, previous: Option<&Self>, ca: Option<Authority>) -> Result<Self, SnapshotError> {
        let connector = load_connector(&config)?;
        // The cache outlives a reload, unless resolv.conf is in use and so must be read again, or
        // a server is reached with the parent's login of the time.
        let same_dns = |previous: &&Self| {
            (&previous.config.dns, &previous.config.tls) == (&config.dns, &config.tls)
                && !config.dns.servers.is_empty()
                && !asks_through_parent(&previous.config)
                && !asks_through_parent(&config)
        };
        let resolver = match previous.filter(same_dns) {
            Some(previous) => previous.resolver.clone(),
            None => Arc::new(connector.resolver(&config.dns)?),
        };
        let environments = &config.policy.environments;
        Ok(Self {
            inspector: Inspector::load(&config, previous.map(|previous| &previous.inspector), ca)?,
            in_force: InForce::of(&config, None),
            serial: previous.map_or(0, |previous| previous.serial + 1),
            stranger_limits: most_generous(environments),
            by_environment: environments.iter().map(|each| (each.name.clone(), OnceLock::new())).collect(),
            globals_only: OnceLock::new(),
            rules_name: OnceLock::new(),
            connector,
            resolver,
            config,
        })
    }

    /// The global keys and one environment, which a reload may have removed.
    pub fn in_force_for(&self, environment: &str) -> &InForce {
        let cell = self.by_environment.get(environment).unwrap_or(&self.globals_only);
        cell.get_or_init(|| InForce::of(&self.config, Some(environment)))
    }

    /// The own run of `serve` has no environment, and any other knows its own.
    pub fn environment_of(&self, Petitioner { run, env, client }: &Petitioner) -> Option<Arc<Environment>> {
        match client {
            Some(_) => self.config.policy.environment(env).cloned(),
            None => run.environment_under(&self.config),
        }
    }

    pub(super) fn limits_of<'a>(&'a self, environment: Option<&'a Arc<Environment>>) -> &'a Limits {
        environment.map_or(&self.stranger_limits, |environment| &environment.limits)
    }

    pub fn run_policy(&self, environment: Arc<str>) -> RunPolicy<'_> {
        let tokens_only = |each: &Arc<Environment>| each.clients.as_ref().is_some_and(Vec::is_empty);
        RunPolicy {
            in_force: self.in_force_for(&environment),
            serves_tokenless: !self.config.policy.environments.iter().all(tokens_only),
            environment,
        }
    }
}

fn asks_through_parent(Config { policy, dns, .. }: &Config) -> bool {
    policy.parent.as_ref().is_some_and(|parent| dns.servers.iter().any(|server| server.is_behind(parent)))
}

fn most_generous(environments: &[Arc<Environment>]) -> Limits {
    let limits = environments.iter().map(|environment| &environment.limits);
    let default = Limits::default();
    Limits {
        connections: limits.clone().map(|each| each.connections).max().unwrap_or(default.connections),
        requests_per_second: limits
            .clone()
            .map(|each| each.requests_per_second)
            .fold(default.requests_per_second, u32::max),
        log: limits.map(|each| each.log).fold(default.log, u64::max),
        ..default
    }
}
