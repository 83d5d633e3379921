//! Whose a request is: its run, its environment and its account.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Client;
use crate::audit::{self, Chain, ChainEnded, ChainGuard};
use crate::policy::{Environment, Grant, Judge};
use crate::proxy::PolicySnapshot;
use crate::state::{Account, Identity, Run};
use crate::store::Credentials;
use crate::wire::Reason;

/// Who a client says that it is.
#[derive(Clone)]
pub enum Claim {
    /// It is known by its address.
    Nothing,
    Token(Credentials),
    /// A wrong token never falls back to the address.
    Malformed,
    /// The request could not be read far enough to tell.
    Unread,
    /// Inside a tunnel, a request is the tunnel's, whatever it says.
    Tunnel(Identity, Option<Arc<Grant>>),
}

pub(super) struct RequestContext<'a> {
    pub client: &'a Client,
    /// The one policy that judges the request, and the epoch that was read just before.
    pub snapshot: Arc<PolicySnapshot>,
    pub epoch: u64,
    pub identity: Identity,
    pub environment: Result<Arc<Environment>, Reason>,
    pub account: Arc<Account>,
    /// A request that arrives in a live run is that run's, even if the run ends before its decision:
    /// by then its name may have gone to DNS.
    pub hold: Option<ChainGuard>,
    /// A single yes that this request, or the tunnel around it, was given.
    pub approval: Option<Arc<Grant>>,
    /// Set once the name is on its way to the parent proxy, so that the record says so however the request ends.
    pub left_to_parent: AtomicBool,
}

impl<'a> RequestContext<'a> {
    pub fn identify(client: &'a Client, claim: Claim) -> Self {
        let Client { proxy, connection, .. } = client;
        let epoch = proxy.epoch();
        let snapshot = proxy.snapshot();
        let mut approval = None;
        let identity = match claim {
            Claim::Nothing | Claim::Unread => match connection.listener.run() {
                Some(run) => Ok(Identity::Run(run)),
                None => proxy.runs.identify(None, connection.peer.ip()),
            },
            Claim::Token(credentials) => proxy.runs.identify(Some(&credentials), connection.peer.ip()),
            Claim::Malformed => Err(Reason::AuthFailed),
            Claim::Tunnel(identity, given) => {
                approval = given;
                Ok(identity)
            }
        };
        let mut environment = (identity.as_ref().map_err(|reason| *reason))
            .and_then(|identity| proxy.environment_of(&snapshot, connection, identity, audit::now()));
        let identity = identity.unwrap_or(Identity::Address);
        let mut account = &client.home;
        let mut hold = None;
        if let Identity::Run(run) = &identity
            && !matches!(environment, Err(Reason::RunEnded))
        {
            match run.chain.keep_open() {
                Ok(held) => {
                    account = &run.account;
                    hold = Some(held);
                }
                Err(ChainEnded) => environment = Err(Reason::RunEnded),
            }
        }
        Self {
            left_to_parent: AtomicBool::new(false),
            account: account.clone(),
            client,
            snapshot,
            epoch,
            identity,
            environment,
            hold,
            approval,
        }
    }

    /// Takes up the policy of the moment.
    pub fn refresh(&mut self) -> Result<(), Reason> {
        let Client { proxy, connection, .. } = self.client;
        self.epoch = proxy.epoch();
        self.snapshot = proxy.snapshot();
        let environment = proxy.environment_of(&self.snapshot, connection, &self.identity, audit::now())?;
        self.environment = Ok(environment);
        Ok(())
    }

    pub fn judge<T>(&self, environment: &Environment, ask: impl FnOnce(Judge<'_>) -> T) -> T {
        let proxy = &self.client.proxy;
        let policy = &self.snapshot.config.policy;
        let local = proxy.local.load();
        let judge = policy.judge(environment, &local, audit::now()).with_approval(self.approval.as_ref());
        let judge = judge.for_client(self.client.connection.peer.ip());
        proxy.run_of(&self.identity).with_grants(|grants| ask(judge.with_grants(grants)))
    }

    /// The run that the request's records go to.
    pub fn run(&self) -> &Run {
        match (&self.identity, &self.hold) {
            (Identity::Run(run), Some(_)) => run,
            _ => &self.client.proxy.process,
        }
    }

    pub fn chain(&self) -> &Arc<Chain> {
        &self.run().chain
    }

    /// The environment, if it is open for requests.
    pub fn open_environment(&self) -> Result<&Arc<Environment>, Reason> {
        let environment = self.environment.as_ref().map_err(|reason| *reason)?;
        self.client.proxy.check_not_suspended(environment).map(|()| environment)
    }
}
