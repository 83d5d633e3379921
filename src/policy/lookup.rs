//! Which questions about records other than addresses may go to DNS.
//!
//! A name can carry data to whoever serves its domain. So a question may spell only what a request could have had
//! resolved anyway, with at most a well-known service in front.

use serde::{Deserialize, Serialize};

use super::{Judge, Permit, Rule};
use crate::wire::{Host, Name, Target};

/// The labels of a service (RFC 2782) are not part of the host that a rule names. Free ones could carry data.
const SERVICES: [&str; 18] = [
    "_caldavs._tcp.",
    "_etcd-client-ssl._tcp.",
    "_etcd-client._tcp.",
    "_http._tcp.",
    "_https._tcp.",
    "_imap._tcp.",
    "_imaps._tcp.",
    "_kerberos._tcp.",
    "_ldap._tcp.",
    "_ldaps._tcp.",
    "_matrix-fed._tcp.",
    "_minecraft._tcp.",
    "_mongodb._tcp.",
    "_mysql._tcp.",
    "_sips._tcp.",
    "_submission._tcp.",
    "_submissions._tcp.",
    "_xmpp-client._tcp.",
];

/// The records by which programs find their servers. None of them holds an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RecordKind {
    Mx,
    Srv,
    Txt,
}

/// Proof that the rules allow a question. No record is asked for without one.
pub struct LookupPermit {
    name: Name,
    kind: RecordKind,
    host: Permit,
}

impl RecordKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mx => "MX",
            Self::Srv => "SRV",
            Self::Txt => "TXT",
        }
    }

    /// The host that a rule must allow for a question about `name`.
    pub fn host_of(self, name: &Name) -> Option<Host> {
        let host = SERVICES.iter().find_map(|service| name.as_str().strip_prefix(service));
        match host {
            Some(host) if self == Self::Srv => host.parse().ok().map(Host::Name),
            _ => Some(Host::Name(name.clone())),
        }
    }
}

impl Judge<'_> {
    pub fn permit_lookup(&self, name: &Name, kind: RecordKind) -> Option<LookupPermit> {
        let whole = Host::Name(name.clone());
        let host = kind.host_of(name)?;
        if host != whole && self.environment.deny.find(&whole).is_some() {
            return None;
        }
        // Only the requests that its entry lists may go to an inspected host.
        let permit = self.permit_on_some_port(&host).filter(|permit| permit.inspection().is_none())?;
        // A name that is left to the parent proxy is kept from DNS.
        let host = self.route_by_name(permit).err()?;
        Some(LookupPermit { name: name.clone(), kind, host })
    }

    /// A question names no port. `log suggest` proposes the one that is found here, so that of HTTPS comes first.
    fn permit_on_some_port(&self, host: &Host) -> Option<Permit> {
        let environment = self.environment;
        let on_any = |ports: &[u16]| {
            let mut ports = ports.iter().filter(|&&port| port == 443).chain(ports);
            ports.find_map(|&port| self.permit(&Target { host: host.clone(), port }).ok())
        };
        let by_rule = |rule: &Rule| on_any(environment.ports_of(rule));
        let listed = environment.allow.best(host, |rule| by_rule(rule).map(drop));
        let excepted = environment.exceptions.iter().map(|exception| &exception.rule);
        let granted = self.grants.iter().map(|grant| &grant.rule);
        let mut rules =
            listed.into_iter().chain(excepted).chain(granted).filter(|rule| rule.matches_host(host));
        // Report mode allows without a rule.
        rules.find_map(by_rule).or_else(|| on_any(&environment.ports))
    }
}

impl LookupPermit {
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn kind(&self) -> RecordKind {
        self.kind
    }

    /// What allows the host that the question is about.
    pub fn host(&self) -> &Permit {
        &self.host
    }
}
