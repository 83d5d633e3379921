//! A download on a strict host: what it costs, and what its reply teaches.

use std::sync::Arc;

use async_trait::async_trait;
use http::Uri;

use super::case::{Case, RequestJudge};
use crate::net::http::Response;
use crate::policy::Denial;
use crate::policy::inspect::{Strictly, VALIDATORS};
use crate::proxy::inspect::filters::Filter;
use crate::state::{Account, Budgets, PossibleMiss};
use crate::wire::http::Headers;
use crate::wire::{Reason, path};

const MAX_LINKS: usize = 8;

/// What an account remembers of a host.
#[derive(Hash)]
enum Fact<'a> {
    /// The account has sent this target before, so sending it again tells the origin nothing new.
    Sent(&'a str),
    /// A reply has led here.
    Link(&'a str),
    Validator {
        path: &'a str,
        field: &'a str,
        value: &'a [u8],
    },
}

/// It waits for the reply's head.
struct PendingDownload {
    account: Arc<Account>,
    host: String,
    target: String,
    cost: Option<Cost>,
}

/// What the request would cost as a miss is held back meanwhile.
struct Cost {
    of_path: PossibleMiss,
    of_query: PossibleMiss,
}

pub struct Download;

#[async_trait]
impl RequestJudge for Download {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Some(Strictly::Download(download)) = case.strictly else { return Ok(()) };
        let account = case.asker.account;
        let host = case.asker.host.to_string();
        let head = &mut *case.head;
        let is_linked = account.issued.knows((&host, Fact::Link(&head.target)));
        let target = if is_linked { head.target.clone() } else { download.target(&head.target)? };
        let (path, query) = path::split(&target);
        head.headers = download.fields(head, |field, value| {
            account.issued.knows((&host, Fact::Validator { path, field, value }))
        });

        let mut cost = None;
        if !is_linked && !account.issued.knows((&host, Fact::Sent(&target))) {
            // There is one reservation for both, since two could wait for each other.
            let misses = Budgets::of_misses(case.asker.limits);
            let mut whole = account.quota.risk_miss(&misses, (path.len() + query.len()) as u64).await?;
            cost = Some(Cost { of_path: whole.split_off(path.len() as u64), of_query: whole });
        }
        head.target.clone_from(&target);
        case.filters.push(PendingDownload { account: account.clone(), host, target, cost });
        Ok(())
    }
}

#[async_trait]
impl Filter for PendingDownload {
    async fn apply(mut self: Box<Self>, Response { head, .. }: &mut Response<'_>) -> Result<(), Reason> {
        // An origin answers whatever a query holds, so only a path can be a hit.
        if let Some(cost) = self.cost.take()
            && head.status < 400
        {
            cost.of_path.refund();
        }
        self.learn_from(&head.headers);
        // A range is a number of the client's choice, so none is sent, and no client should count on one.
        head.headers.remove("accept-ranges");
        Ok(())
    }

    fn unsent(self: Box<Self>) {
        if let Some(cost) = self.cost {
            cost.of_path.refund();
            cost.of_query.refund();
        }
    }
}

impl PendingDownload {
    fn learn_from(&self, fields: &Headers) {
        let issued = &self.account.issued;
        issued.remember((&self.host, Fact::Sent(&self.target)));
        let path = path::split(&self.target).0;
        for (field, _) in VALIDATORS {
            if let Some(value) = fields.all(field).next() {
                issued.remember((&self.host, Fact::Validator { path, field, value }));
            }
        }

        let next_pages = fields
            .list("link")
            .filter_map(|link| link.strip_prefix(b"<")?.split(|&byte| byte == b'>').next());
        let links = fields.all("location").chain(next_pages).take(MAX_LINKS);
        for url in links.filter_map(|url| Uri::try_from(url).ok()) {
            let host = url.host().unwrap_or(&self.host).to_ascii_lowercase();
            if let Some(target) = url.path_and_query() {
                issued.remember((&host, Fact::Link(target.as_str())));
            }
        }
    }
}
