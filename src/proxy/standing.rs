//! Whether a client, and the way that it was given, still stand under the policy of the moment.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::line::Line;
use super::{Proxy, Setup};
use crate::policy::inspect::{Inspection, Request};
use crate::policy::{Denial, Environment, Hop, Judge, Permit};
use crate::runs::Identity;
use crate::wire::http::RequestHead;
use crate::wire::{Reason, Target};

/// All that it takes to judge an open connection again.
#[derive(Clone)]
pub(super) struct Passage {
    pub target: Target,
    address: IpAddr,
    /// When the exception that it leans on ends.
    pub expires: Option<Timestamp>,
    pub is_tunnel: bool,
    scrutiny: Scrutiny,
}

/// How closely the traffic was looked at.
#[derive(Clone)]
enum Scrutiny {
    Raw,
    FirstBytes,
    /// With the request under way, if any.
    Inspected(Option<Arc<Judged>>),
}

/// A request as the client sent it, and the entry that let it through.
pub(super) struct Judged {
    pub by: Arc<Inspection>,
    pub head: RequestHead,
    pub has_body: bool,
}

impl Proxy {
    pub(super) fn environment_of<'a>(
        &self,
        setup: &'a Setup,
        line: &Line,
        identity: &Identity,
        now: Timestamp,
    ) -> Result<&'a Arc<Environment>, Reason> {
        match identity {
            Identity::Run(run) if run.is_live(now) => {
                setup.config.policy.environment(&run.environment()).ok_or(Reason::ClientUnknown)
            }
            Identity::Run(_) | Identity::Ended(_) => Err(Reason::RunEnded),
            Identity::Address
                if !matches!(self.runs.identify(None, line.client.ip()), Ok(Identity::Address)) =>
            {
                Err(Reason::ClientBound)
            }
            Identity::Address => self.environment_of_address(setup, line),
        }
    }

    pub(super) fn environment_of_address<'a>(
        &self,
        setup: &'a Setup,
        line: &Line,
    ) -> Result<&'a Arc<Environment>, Reason> {
        let policy = &setup.config.policy;
        match &self.process.sealed {
            Some(seal) => policy.environment(&seal.environment).ok_or(Reason::ClientUnknown),
            None => policy.identify(line.client.ip(), line.listener.read().as_deref()),
        }
    }

    pub(super) fn check_not_suspended(&self, environment: &Environment) -> Result<(), Reason> {
        if self.runs.is_suspended(&environment.name) { Err(Reason::EnvironmentSuspended) } else { Ok(()) }
    }
}

impl Passage {
    pub fn of_tunnel(permit: &Permit, hop: &Hop) -> Self {
        let scrutiny = match permit.inspection() {
            Some(_) => Scrutiny::Inspected(None),
            None if permit.raw() => Scrutiny::Raw,
            None => Scrutiny::FirstBytes,
        };
        Self { is_tunnel: true, ..Self::new(permit, hop, scrutiny) }
    }

    /// `inspected` is the head that request rules judged.
    pub fn of_request(permit: &Permit, hop: &Hop, inspected: Option<Arc<Judged>>) -> Self {
        Self::new(permit, hop, inspected.map_or(Scrutiny::FirstBytes, |head| Scrutiny::Inspected(Some(head))))
    }

    /// The passage of the tunnel around a request that has ended.
    pub fn forget_request(&mut self) {
        if let Scrutiny::Inspected(request) = &mut self.scrutiny {
            *request = None;
        }
    }

    /// Judges it afresh, with the one address that it has: nothing is resolved.
    pub fn review(&mut self, judge: &Judge<'_>) -> Result<Hop, Denial> {
        let permit = judge.permit(&self.target)?;
        match (&self.scrutiny, permit.inspection()) {
            (Scrutiny::Inspected(Some(judged)), now) => {
                let Judged { by, head: RequestHead { method, target, headers, .. }, has_body } = &**judged;
                by.upheld_by(
                    now.map(Arc::as_ref),
                    &Request { method, target, headers, has_body: *has_body },
                )?;
            }
            (Scrutiny::Raw | Scrutiny::FirstBytes, Some(_)) => return Err(Reason::RequestNotAllowed.into()),
            (Scrutiny::Raw, None) if !permit.raw() => return Err(Reason::ProtocolNotAllowed.into()),
            _ => {}
        }
        let hop = judge.route(permit, &[self.address])?.hops().first().ok_or(Reason::InternalError)?.clone();
        self.expires = hop.expires();
        Ok(hop)
    }

    fn new(permit: &Permit, hop: &Hop, scrutiny: Scrutiny) -> Self {
        Self {
            target: permit.target().clone(),
            address: hop.address().ip(),
            expires: hop.expires(),
            is_tunnel: false,
            scrutiny,
        }
    }
}
