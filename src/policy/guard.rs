//! The address guard: `Permit -> Route`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;

use super::judge::Grounds;
use super::parent::Parent;
use super::{Denial, Judge, Permit, address, networks};
use crate::wire::{Host, Reason, Target};

/// Proof that some addresses of a permitted target passed the guard, or that the policy leaves its name
/// to the parent proxy. Nothing is dialled without one.
#[derive(Clone, Debug)]
pub struct Route {
    permit: Permit,
    hops: Vec<Hop>,
}

/// One way that may be taken to a target. All the hops of a route are of the same kind.
#[derive(Clone, Debug)]
pub struct Hop {
    way: Way,
    grounds: Grounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// outgate dials an address that passed the guard.
    Direct(SocketAddr),
    /// The parent proxy is asked for an address that passed the guard.
    ParentByAddress(SocketAddr),
    /// The parent proxy is given the name, so the guard never sees the address.
    ParentByName,
}

impl Judge<'_> {
    /// The route of a name that the policy leaves to the parent. Any other permit comes back, to be resolved.
    pub fn route_by_name(&self, permit: Permit) -> Result<Route, Permit> {
        if !self.parent_for(permit.target()).is_some_and(|parent| parent.resolves(permit.target())) {
            return Err(permit);
        }
        Ok(Route { hops: vec![Hop { way: Way::ParentByName, grounds: permit.grounds().clone() }], permit })
    }

    /// Judges the way of an open connection afresh, so nothing is resolved.
    pub fn route_again(&self, permit: Permit, way: Way) -> Result<Route, Denial> {
        let route = match way.address() {
            Some(address) => Some(self.route(permit, &[address.ip()])?),
            None => self.route_by_name(permit).ok(),
        };
        route.filter(|route| route.first().way == way).ok_or(Reason::ParentChanged.into())
    }

    /// Keeps those of the `answers` that pass the guard, in their order. A literal is its own answer.
    pub fn route(&self, permit: Permit, answers: &[IpAddr]) -> Result<Route, Denial> {
        let target = permit.target();
        let answers = match &target.host {
            Host::Address(literal) => std::slice::from_ref(literal),
            Host::Name(_) => answers,
        };
        let through_parent = self.parent_for(target).is_some_and(|parent| parent.carries(target));
        let way_to = if through_parent { Way::ParentByAddress } else { Way::Direct };
        let mut hops: Vec<Hop> = Vec::new();
        let mut refused: Option<Denial> = None;
        for &answer in answers {
            // A NAT64 address is judged as IPv4 but must be dialled as it is.
            let way = way_to(SocketAddr::new(answer.to_canonical(), target.port));
            match self.guard(target, answer) {
                Ok(_) if hops.iter().any(|hop| hop.way == way) => {}
                Ok(excepted) => {
                    hops.push(Hop { way, grounds: excepted.unwrap_or_else(|| permit.grounds().clone()) });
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

    /// A host port is on this machine, and a parent would take `localhost` for itself.
    fn parent_for(&self, target: &Target) -> Option<&Parent> {
        self.policy.parent.as_deref().filter(|_| !self.is_host_port(target))
    }

    /// Judges one address. If it passes only by an exception, that is returned.
    pub(super) fn guard(&self, target: &Target, answer: IpAddr) -> Result<Option<Grounds>, Denial> {
        let refuse = |denial: Denial| Denial { address: Some(answer), ..denial };
        let address = address::unwrap(answer);
        let class = address::classify(address);

        if class == Some(Reason::AddressMetadata) {
            return Err(refuse(Reason::AddressMetadata.into()));
        }
        if self.local.listens_on(address, target.port) || self.is_parent(target, address) {
            return Err(refuse(Reason::AddressSelf.into()));
        }
        if [address, answer].into_iter().any(|each| self.policy.blocked.most_specific(each).is_some()) {
            return Err(refuse(Reason::AddressBlocked.into()));
        }
        if answer.is_loopback() && self.is_host_port(target) {
            return Ok(None);
        }
        let Some(closed) = class.or_else(|| self.is_ours(address).then_some(Reason::AddressSelf)) else {
            return Ok(None);
        };
        let covering = self.exceptions(target).filter(|each| networks::contain(&each.addresses, address));
        self.excepted(covering).unwrap_or(Err(closed.into())).map(Some).map_err(refuse)
    }

    /// A client that reached the parent could ask it for anything. A parent on this host may listen on all
    /// its addresses, and one elsewhere would take a loopback address for its own.
    fn is_parent(&self, target: &Target, address: IpAddr) -> bool {
        let Some(parent) =
            self.policy.parent.as_ref().filter(|parent| parent.url.address.port == target.port)
        else {
            return false;
        };
        let known = match &parent.url.address.host {
            Host::Address(literal) => std::slice::from_ref(literal),
            Host::Name(_) => self.parent_addresses,
        };
        let is_loopback = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        let is_here = |address: IpAddr| is_loopback(address) || self.local.owns(address);
        let mut known = known.iter().map(|&each| address::unwrap(each));
        (is_loopback(address) && parent.carries(target) && !self.is_host_port(target))
            || known.any(|each| each == address || (is_here(each) && is_here(address)))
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

    /// Gives the hops, of which there is at least one.
    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }

    pub fn first(&self) -> &Hop {
        &self.hops[0]
    }

    /// Drops every hop but the one that answered.
    pub fn narrow_to(&mut self, way: Way) {
        let answered = self.hops.iter().position(|hop| hop.way == way).unwrap_or_default();
        self.hops.swap(0, answered);
        self.hops.truncate(1);
    }
}

impl Way {
    /// The address that passed the guard.
    pub fn address(self) -> Option<SocketAddr> {
        match self {
            Self::Direct(address) | Self::ParentByAddress(address) => Some(address),
            Self::ParentByName => None,
        }
    }
}

impl Hop {
    pub fn way(&self) -> Way {
        self.way
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.way.address()
    }

    /// The reason for the decision's record, if this is the address that answers.
    pub fn reason(&self) -> Reason {
        self.grounds.reason
    }

    pub fn rule(&self) -> Option<&Arc<str>> {
        self.grounds.rule.as_ref()
    }

    /// Gives what enforcement would have said, in report mode.
    pub fn would_deny(&self) -> Option<Reason> {
        self.grounds.would_deny()
    }

    /// When the exception or the grant that this leans on ends.
    pub fn expires(&self) -> Option<Timestamp> {
        self.grounds.expires
    }
}
