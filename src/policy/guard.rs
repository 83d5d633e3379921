//! The address guard: `Permit -> Route`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;

use super::judge::Grounds;
use super::{Denial, Judge, Permit, address, networks};
use crate::wire::{Host, Reason, Target};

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

impl Route {
    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    /// Never empty.
    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }

    pub fn first(&self) -> &Hop {
        &self.hops[0]
    }

    /// Drops every hop but the one that answered.
    pub fn narrow_to(&mut self, address: SocketAddr) {
        let answered = self.hops.iter().position(|hop| hop.address == address).unwrap_or_default();
        self.hops.swap(0, answered);
        self.hops.truncate(1);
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
