//! Answering the proof that `exec` runs from inside its sandbox.
//!
//! A proof's requests meet the same parsers, rules and first-bytes check as any other, under a policy
//! that allows one made-up host. They are never resolved, dialled, logged or counted, so they work
//! with any list and on a spent budget. The command does not know their password.

use std::sync::Arc;

use super::conversation::{Conversation, Next};
use super::first_bytes::{Checked, Opening};
use super::reply::{self, Manner};
use crate::policy::Denial;
use crate::policy::{Environment, Local, Policy, Rule, RuleSet};
use crate::runs::{Credentials, Token, TokenHash};
use crate::wire::http::{Invalid, RequestHead};
use crate::wire::{Reason, Target};

pub const PROOF_HOST: &str = "proof.outgate.invalid";

/// A handshake record with a HelloRequest, the shortest message that a TLS server can send.
const HANDSHAKE_REPLY: &[u8] = &[22, 3, 3, 0, 4, 0, 0, 0, 0];

pub struct Proof {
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
        Self { hash: token.hash(), token, policy: Policy::new(vec![environment], Vec::new()) }
    }

    /// `user:password`, for the Basic scheme.
    pub fn credentials(&self) -> String {
        format!("proof:{}", self.token.reveal())
    }

    fn judge(&self, head: &RequestHead) -> Result<Target, Denial> {
        if !head.is_connect() {
            return Err(Invalid::Form.into());
        }
        let (environment, local) =
            (self.policy.environments.first().ok_or(Reason::InternalError)?, Local::default());
        let permit =
            self.policy.judge(environment, &local, crate::audit::now()).permit(&head.connect_target()?)?;
        Ok(permit.target().clone())
    }
}

impl Conversation<'_> {
    pub fn is_proof(&self, head: &RequestHead) -> bool {
        let mut credentials = head.headers.all("proxy-authorization").filter_map(Credentials::parse);
        self.proof().is_some_and(|proof| credentials.any(|given| given.prove(&proof.hash)))
    }

    pub async fn answer_proof(&mut self, head: RequestHead) -> Next {
        let reply = match self.proof().map_or(Err(Reason::AuthFailed.into()), |proof| proof.judge(&head)) {
            Err(denial) => reply::refusal(&denial, None, Manner::CLOSING),
            Ok(target) => match self.check_proof_hello(&target).await {
                Ok(_) => HANDSHAKE_REPLY.to_vec(),
                Err(denial) => return self.refuse_in_tunnel(&denial, &target).await,
            },
        };
        self.say(&reply).await.map_or(Next::Close, |()| Next::Linger)
    }

    async fn check_proof_hello(&mut self, target: &Target) -> Result<Checked, Denial> {
        match self.await_opening(self.visit.proxy.setup().config.timeouts.head).await? {
            Opening::Tls(hello) => Checked::hello(hello, &target.host),
            Opening::Http => Err(Reason::ProtocolNotAllowed.into()),
        }
    }

    fn proof(&self) -> Option<&Proof> {
        self.visit.proxy.process.sealed.as_ref().map(|seal| &seal.proof)
    }
}
