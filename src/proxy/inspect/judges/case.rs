//! What a judge is given, and what it may do.

use std::sync::Arc;

use async_trait::async_trait;
use url::Url;

use crate::net::http::Requester;
use crate::policy::inspect::{Inspection, Request, Ruling, Strictly};
use crate::policy::{Denial, Environment};
use crate::proxy::inspect::filters::{Filters, PackageRequest};
use crate::proxy::inspect::links::IssuedLink;
use crate::proxy::inspect::tokens::IssuedToken;
use crate::state::{Account, BodyMemory, Stake};
use crate::store::Budgets;
use crate::wire::http::{Destination, RequestHead, ResponseHead};
use crate::wire::{Host, Reason, RunId};

#[async_trait]
pub trait RequestJudge: Sync {
    /// It can refuse the request, read its body, change its head, and add filters for its reply. Every judge sees
    /// every request, and leaves alone those that do not concern it.
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial>;
}

/// Makes a request of outgate's own, through the pipeline and on the record.
#[async_trait]
pub trait Fetcher: Sync {
    /// The response's body has passed its filters when this returns.
    async fn get(&self, url: &Url, accept: &str) -> Result<ResponseHead, Denial>;
}

pub struct Case<'c, 'a> {
    pub inspection: &'c Arc<Inspection>,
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
    /// This is set for a download that package rules are about.
    pub package: Option<PackageRequest>,
    pub filters: Filters,
}

/// Who asks which host.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub run: &'a RunId,
    pub account: &'a Arc<Account>,
    pub environment: &'a Arc<Environment>,
    pub host: &'a Host,
    pub destination: &'a Destination,
    /// `None` if the request is outgate's own.
    pub fetcher: Option<&'a dyn Fetcher>,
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
    pub(super) fn url_of(&self, target: &str) -> Result<Url, Reason> {
        let scheme = if self.destination.secure { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{}{target}", self.destination.authority()))
            .or(Err(Reason::RequestInvalid))
    }

    /// Holds `bytes` of the account's `limits.misses` back for a request.
    pub(super) async fn stake(&self, bytes: u64) -> Result<Stake, Reason> {
        let limit = Budgets::of_misses(&self.environment.limits);
        self.account.misses.stake(&self.account.quota, &limit, bytes).await
    }
}
