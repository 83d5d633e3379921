//! Asking a loaded policy about a target without serving it, as `explain` and `log replay` do.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::Config;
use crate::policy::{Denial, Environment, Grant, Hop, Local, LookupPermit, Permit, RecordKind};
use crate::wire::{Host, Name, Reason, Target};

/// Takes the steps of a live request, up to the dial.
pub struct Offline<'a> {
    pub config: &'a Config,
    pub grants: &'a [Grant],
    local: Local,
}

pub struct Allowed {
    pub permit: Permit,
    /// The first way that may be taken, unless the addresses are not known.
    pub hop: Option<Hop>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoEnvironment {
    #[error("the policy has several environments, and none is for this folder; give --env one of: {0}")]
    Several(String),
    #[error("the policy has no such environment as {name:?}; it has {known}")]
    Unknown { name: String, known: String },
}

impl Config {
    /// `addresses` are those of the machine that would serve the policy.
    pub fn local(&self, addresses: Vec<IpAddr>) -> Local {
        let own = self.policy.environments.iter().flat_map(|environment| &environment.listen);
        let services = self
            .metrics
            .iter()
            .chain(self.console.iter().map(|console| &console.listen))
            .chain(self.kubernetes.iter().map(|each| &each.listen));
        Local { listeners: self.listen.iter().chain(own).chain(services).copied().collect(), addresses }
    }

    /// A name under `dns.hosts` is kept from DNS.
    pub fn pins(&self, lookup: &LookupPermit) -> bool {
        lookup.host().target().host.name().is_some_and(|host| self.dns.hosts.contains_key(host))
    }

    /// The environment that `--env` names, or else the one for the working folder, or else the only one.
    pub fn environment(&self, name: Option<&str>) -> Result<&Arc<Environment>, NoEnvironment> {
        let all = self.policy.environments.as_slice();
        let known = || all.iter().map(|each| &*each.name).collect::<Vec<_>>().join(", ");
        match (name.or(self.selected.as_deref()), all) {
            (None, [only]) if self.setups.values().all(|setup| setup.projects.is_empty()) => Ok(only),
            (None, _) => Err(NoEnvironment::Several(known())),
            (Some(name), _) => {
                let unknown = || NoEnvironment::Unknown { name: name.into(), known: known() };
                self.policy.environment(name).ok_or_else(unknown)
            }
        }
    }
}

impl<'a> Offline<'a> {
    pub fn new(config: &'a Config, addresses: Vec<IpAddr>) -> Self {
        Self { config, grants: &[], local: config.local(addresses) }
    }

    /// Judges a DNS question. Returns `None` if it would not go to DNS.
    pub fn permit_lookup(
        &self,
        environment: &Environment,
        name: &Name,
        kind: RecordKind,
        now: Timestamp,
    ) -> Option<LookupPermit> {
        let permit = self.config.policy.judge(environment, &self.local, now).permit_lookup(name, kind)?;
        (!self.config.pins(&permit)).then_some(permit)
    }

    /// Judges a target. `resolve` stands in for DNS. It is given an allowed name's entry in `dns.hosts`, if
    /// there is one.
    pub fn judge(
        &self,
        environment: &Environment,
        target: &Target,
        now: Timestamp,
        resolve: impl FnOnce(&Permit, Option<Vec<IpAddr>>) -> Option<Vec<IpAddr>>,
    ) -> Result<Allowed, Denial> {
        let judge = self.config.policy.judge(environment, &self.local, now).with_grants(self.grants);
        let permit = match judge.route_by_name(judge.permit(target)?) {
            Ok(route) => {
                return Ok(Allowed { permit: route.permit().clone(), hop: Some(route.first().clone()) });
            }
            Err(permit) => permit,
        };
        let answers = match &target.host {
            Host::Address(literal) => Some(vec![*literal]),
            Host::Name(name) => resolve(&permit, self.config.dns.hosts.get(name).cloned()),
        };
        let route = answers.map(|answers| judge.route(permit.clone(), &answers)).transpose()?;
        Ok(Allowed { permit, hop: route.and_then(|route| route.hops().first().cloned()) })
    }
}

impl Allowed {
    pub fn reason(&self) -> Reason {
        self.hop.as_ref().map_or(self.permit.reason(), Hop::reason)
    }

    pub fn rule(&self) -> Option<&Arc<str>> {
        self.hop.as_ref().map_or(self.permit.rule(), Hop::rule)
    }
}
