//! What a judge is given, and what it may do.

use std::sync::Arc;

use async_trait::async_trait;

use crate::net::http::Requester;
use crate::policy::inspect::{Inspection, Request, Ruling, Strictly};
use crate::policy::{Denial, Environment};
use crate::proxy::inspect::filters::Filters;
use crate::proxy::inspect::links::IssuedLink;
use crate::proxy::inspect::tokens::IssuedToken;
use crate::state::{Account, BodyMemory, Budgets, Stake};
use crate::wire::http::RequestHead;
use crate::wire::{Host, Reason, RunId};

#[async_trait]
pub trait RequestJudge: Sync {
    /// It can refuse the request, read its body, change its head, and add filters for its reply. Every judge sees
    /// every request, and leaves alone those that do not concern it.
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial>;
}

pub struct Case<'c, 'a> {
    pub inspection: &'c Inspection,
    /// This is the request as the client sent it.
    pub sent: &'c Request<'c>,
    pub ruling: &'c Ruling<'c>,
    pub strictly: Option<&'c Strictly>,
    /// This is set if a reply has led the client to the request's target.
    pub link: Option<&'c IssuedLink>,
    pub asker: Asker<'c>,
    /// This becomes what the origin gets, without a credential.
    pub head: &'c mut RequestHead,
    pub requester: &'c mut Requester<'a>,
    pub finding: Option<Finding>,
    /// A token that the origin issued, and that the request brings back sealed.
    pub token: Option<IssuedToken>,
    pub filters: Filters,
}

/// Who asks which host.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub run: &'a RunId,
    pub account: &'a Arc<Account>,
    pub environment: &'a Arc<Environment>,
    pub host: &'a Host,
    pub memory: &'a Arc<BodyMemory>,
    /// The client may be silent for this long while its body is read.
    pub patience: std::time::Duration,
}

/// The rule that allows a request, and what a token for it must be good for.
pub struct Finding {
    pub rule: Arc<str>,
    pub repository: Option<String>,
    pub writes: bool,
}

impl Asker<'_> {
    /// Holds `bytes` of the account's `limits.misses` back for a request.
    pub(super) async fn stake(&self, bytes: u64) -> Result<Stake, Reason> {
        let limit = Budgets::of_misses(&self.environment.limits);
        self.account.misses.stake(&self.account.quota, &limit, bytes).await
    }
}
