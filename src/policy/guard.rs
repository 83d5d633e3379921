//! The address guard: `Permit -> Route`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;

use super::judge::Grounds;
use super::{Denial, Judge, Permit, address, networks};
use crate::wire::{Host, Reason, Target};

/// What the guard must know about the machine that outgate runs on.
#[derive(Clone, Debug, Default)]
pub struct Local {
    /// Where outgate listens, for the proxy and for metrics. An address may be a wildcard.
    pub listeners: Vec<SocketAddr>,
    /// The addresses of the host's interfaces.
    pub addresses: Vec<IpAddr>,
}

/// Proof that some addresses of a permitted target passed the guard. Nothing is dialled without one.
#[derive(Clone, Debug)]
pub struct Route {
    permit: Permit,
    hops: Vec<Hop>,
}

/// One address that may be dialled.
#[derive(Clone, Debug)]
pub struct Hop {
    address: SocketAddr,
    grounds: Grounds,
}

impl Judge<'_> {
    /// Keeps those of the `answers` that pass the guard, in their order. A literal is its own answer.
    pub fn route(&self, permit: Permit, answers: &[IpAddr]) -> Result<Route, Denial> {
        let target = permit.target();
        let answers = match &target.host {
            Host::Address(literal) => std::slice::from_ref(literal),
            Host::Name(_) => answers,
        };
        let mut hops: Vec<Hop> = Vec::new();
        let mut refused: Option<Denial> = None;
        for &answer in answers {
            // A NAT64 address is judged as IPv4 but must be dialled as it is.
            let address = SocketAddr::new(answer.to_canonical(), target.port);
            match self.guard(target, answer) {
                Ok(_) if hops.iter().any(|hop| hop.address == address) => {}
                Ok(excepted) => {
                    hops.push(Hop { address, grounds: excepted.unwrap_or_else(|| permit.grounds().clone()) });
                }
                // The log takes one address, and a metadata address must not hide behind another.
                Err(denial) if denial.reason == Reason::AddressMetadata => refused = Some(denial),
                Err(denial) => refused = refused.or(Some(denial)),
            }
        }
        if hops.is_empty() {
            return Err(refused.unwrap_or(Reason::DnsFailed.into()));
        }
        Ok(Route { permit, hops })
    }

    /// Judges one address. If it passes only by an exception, that is returned.
    pub(super) fn guard(&self, target: &Target, answer: IpAddr) -> Result<Option<Grounds>, Denial> {
        let refuse = |denial: Denial| Denial { address: Some(answer), ..denial };
        let address = address::unwrap(answer);
        let class = address::classify(address);

        if class == Some(Reason::AddressMetadata) {
            return Err(refuse(Reason::AddressMetadata.into()));
        }
        if self.local.listens_on(address, target.port) {
            return Err(refuse(Reason::AddressSelf.into()));
        }
        if [address, answer].into_iter().any(|each| self.policy.blocked.most_specific(each).is_some()) {
            return Err(refuse(Reason::AddressBlocked.into()));
        }
        let Some(closed) = class.or_else(|| self.is_ours(address).then_some(Reason::AddressSelf)) else {
            return Ok(None);
        };
        let covering = self.exceptions(target).filter(|each| networks::contain(&each.addresses, address));
        self.excepted(covering).unwrap_or(Err(closed.into())).map(Some).map_err(refuse)
    }

    /// Whether `address` is this host's or a sandbox's. `clients: [0.0.0.0/0]` means "anyone" and names no sandbox.
    fn is_ours(&self, address: IpAddr) -> bool {
        self.local.owns(address)
            || self.policy.clients.most_specific(address).is_some_and(|(length, _)| length > 0)
    }
}

impl Local {
    fn owns(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.to_canonical() == address)
    }

    fn listens_on(&self, address: IpAddr, port: u16) -> bool {
        self.listeners.iter().filter(|listener| listener.port() == port).any(|listener| {
            let bound = listener.ip().to_canonical();
            // The kernel sends a connection for 0.0.0.0 or `::` to the local host.
            bound == address
                || address.is_unspecified()
                || (bound.is_unspecified() && (address.is_loopback() || self.owns(address)))
        })
    }
}

impl Route {
    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    /// Never empty.
    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }
}

impl Hop {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The reason for the decision's record, if this is the address that answers.
    pub fn reason(&self) -> Reason {
        self.grounds.reason
    }

    pub fn rule(&self) -> Option<&Arc<str>> {
        self.grounds.rule.as_ref()
    }

    /// In report mode, what enforcement would have said.
    pub fn would_deny(&self) -> Option<Reason> {
        self.grounds.would_deny()
    }

    /// When the exception that this leans on ends.
    pub fn expires(&self) -> Option<Timestamp> {
        self.grounds.expires
    }
}
