//! The policy for the proof that `exec` runs from inside its sandbox.
//!
//! A proof's requests meet the same parsers, rules and first-bytes check as any other, under a policy
//! that allows one made-up host. They are never resolved, dialled, logged or counted, so they work
//! with any list and on a spent budget. The command does not know their password.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use crate::policy::{Denial, Environment, Local, Policy, Rule, RuleSet};
use crate::state::{Account, ConnectionSlot};
use crate::store::{Credentials, Token, TokenHash};
use crate::wire::http::{Invalid, RequestHead};
use crate::wire::{Reason, Target};

pub const PROOF_HOST: &str = "proof.outgate.invalid";
/// The proof connects from here, so that it is told from the command's connections before anything is read.
pub const PROOF_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 255, 31, 28));
/// A proof makes four connections, one after the other, and the last proof's may still be closing.
const MAX_CONNECTIONS: u32 = 16;

pub struct Proof {
    /// It only counts the connections.
    account: Arc<Account>,
    token: Token,
    hash: TokenHash,
    policy: Policy,
}

impl Proof {
    pub fn generate() -> Self {
        let (rule, _) = Rule::parse(PROOF_HOST, Arc::from("proof")).expect("a plain name is a rule");
        let allow = RuleSet::new(vec![rule]).expect("one name is a rule set");
        let environment = Environment { allow, ports: vec![443], ..Environment::new("proof") };
        let token = Token::generate();
        Self {
            account: Account::unstored(),
            hash: token.hash(),
            token,
            policy: Policy::new(vec![environment], Vec::new()),
        }
    }

    /// `user:password`, for the Basic scheme.
    pub fn credentials(&self) -> String {
        format!("proof:{}", self.token.reveal())
    }

    /// A place that the command's own connections cannot fill. A command that takes one gains nothing, since any
    /// request but the proof's must find a place in the run's account as well.
    pub(super) fn slot_for(&self, client: IpAddr) -> Option<ConnectionSlot> {
        if client == PROOF_CLIENT { self.account.slot(MAX_CONNECTIONS) } else { None }
    }

    pub(super) fn is_asked_for(&self, head: &RequestHead) -> bool {
        head.headers
            .all("proxy-authorization")
            .filter_map(Credentials::parse)
            .any(|given| given.prove(&self.hash))
    }

    pub(super) fn judge(&self, head: &RequestHead) -> Result<Target, Denial> {
        if !head.is_connect() {
            return Err(Invalid::Form.into());
        }
        let environment = self.policy.environments.first().ok_or(Reason::InternalError)?;
        let local = Local::default();
        let permit =
            self.policy.judge(environment, &local, crate::audit::now()).permit(&head.connect_target()?)?;
        Ok(permit.target().clone())
    }
}
