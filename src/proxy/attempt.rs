//! What is learnt about one request on the way to its decision.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::Setup;
use super::inspect::{Canned, Rejected};
use crate::audit::Hold;
use crate::audit::record::{Decision, Grounds, Protocol};
use crate::policy::{Environment, Limits, Refusal};
use crate::runs::{Account, Identity, Run};
use crate::wire::http::{Invalid, Method};
use crate::wire::{Cause, Host, Limit, Reason, Target};

pub(super) struct Attempt {
    /// The one policy that judges it, and the epoch that was read just before.
    pub setup: Arc<Setup>,
    pub epoch: u64,
    pub identity: Identity,
    pub environment: Option<Arc<Environment>>,
    /// If it is in none: the one that its address is in. A bad token is no way round that one's limits.
    pub environment_of_address: Option<Arc<Environment>>,
    pub account: Arc<Account>,
    /// A request that arrives in a live run is that run's, even if the run ends before its decision:
    /// by then its name may have gone to DNS.
    pub hold: Option<Hold>,
    pub method: Option<Method>,
    pub target: Option<Target>,
    pub protocol: Option<Protocol>,
    /// Its name may have gone to DNS, or its address been dialled.
    pub reached_out: bool,
    /// Its decision is queued, and a close record tells of whatever follows.
    pub decided: bool,
    pub ech: bool,
    pub inspected: bool,
    pub brokered: bool,
    /// The request rule that allowed it, which says more than the host's rule.
    pub request_rule: Option<Arc<str>>,
}

/// Why a request goes no further.
pub(super) struct Denial {
    pub cause: Cause,
    pub particulars: Box<Particulars>,
}

#[derive(Default)]
pub(super) struct Particulars {
    pub rule: Option<Arc<str>>,
    pub address: Option<IpAddr>,
    pub offered: Option<Host>,
    /// A sentence for the client. Never its own text.
    pub detail: Cow<'static, str>,
    pub canned: Option<Canned>,
}

impl Attempt {
    pub fn run(&self) -> Option<&Arc<Run>> {
        match &self.identity {
            Identity::Run(run) => Some(run),
            Identity::Ended(_) | Identity::Address => None,
        }
    }

    pub fn limits(&self) -> &Limits {
        let environment = self.environment.as_ref().or(self.environment_of_address.as_ref());
        environment.map_or(&self.setup.stranger_limits, |environment| &environment.limits)
    }

    /// `in_run` says that it goes to a started run's chain, which knows only its part of the policy.
    pub fn decision<'a>(
        &'a self,
        client: SocketAddr,
        reason: Reason,
        grounds: Grounds<'a>,
        in_run: bool,
    ) -> Decision<'a> {
        let env = self.environment.as_ref().map(|environment| &*environment.name);
        let in_force = match in_run {
            true => self.setup.in_force_for(env.unwrap_or_default()),
            false => &self.setup.in_force,
        };
        Decision {
            env,
            client,
            method: self.method,
            host: self.target.as_ref().map(|target| &target.host),
            port: self.target.as_ref().map(|target| target.port),
            verdict: reason.verdict(),
            reason,
            grounds: Grounds { protocol: self.protocol, ech: self.ech, inspected: self.inspected, ..grounds },
            policy: &in_force.name,
        }
    }
}

impl Denial {
    pub fn with(cause: impl Into<Cause>, particulars: Particulars) -> Self {
        Self { cause: cause.into(), particulars: Box::new(particulars) }
    }

    pub fn mismatch(reason: Reason, offered: Option<Host>) -> Self {
        Self::with(reason, Particulars { offered, ..Particulars::default() })
    }
}

impl From<Cause> for Denial {
    fn from(cause: Cause) -> Self {
        Self::with(cause, Particulars::default())
    }
}

impl From<Reason> for Denial {
    fn from(reason: Reason) -> Self {
        Cause::from(reason).into()
    }
}

impl From<Limit> for Denial {
    fn from(limit: Limit) -> Self {
        Cause::from(limit).into()
    }
}

impl From<Refusal> for Denial {
    fn from(Refusal { reason, rule, address }: Refusal) -> Self {
        Self::with(reason, Particulars { rule, address, ..Particulars::default() })
    }
}

impl From<Invalid> for Denial {
    fn from(invalid: Invalid) -> Self {
        let detail = format!("The cause: {invalid}.").into();
        Self::with(invalid.reason(), Particulars { detail, ..Particulars::default() })
    }
}

impl From<Rejected> for Denial {
    fn from(Rejected { refusal, detail, reply }: Rejected) -> Self {
        let mut denial = Self::from(refusal);
        (denial.particulars.detail, denial.particulars.canned) = (detail.into(), reply);
        denial
    }
}
