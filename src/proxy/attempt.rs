//! What is learnt about one request on the way to its decision.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Setup;
use crate::audit::Hold;
use crate::audit::record::{Decision, Grounds, Protocol};
use crate::policy::{Environment, Limits};
use crate::runs::{Account, Identity, Run};
use crate::wire::http::Method;
use crate::wire::{Reason, Target};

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
