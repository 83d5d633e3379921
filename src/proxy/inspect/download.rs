//! A download on a strict host: what it costs, and what its reply teaches.

use std::sync::Arc;

use hyper::Uri;

use crate::policy::Denial;
use crate::policy::inspect::{Download, VALIDATORS};
use crate::state::{Account, Budgets, PossibleMiss};
use crate::wire::http::{RequestHead, ResponseHead};
use crate::wire::{Host, path};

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
pub struct PendingDownload {
    account: Arc<Account>,
    host: String,
    target: String,
    /// The path's, and the query's.
    costs: [Option<PossibleMiss>; 2],
}

impl PendingDownload {
    /// Rewrites `head`, and holds back what it would cost as a miss.
    pub async fn begin(
        download: &Download<'_>,
        head: &mut RequestHead,
        host: &Host,
        account: &Arc<Account>,
        misses: &Budgets,
    ) -> Result<Self, Denial> {
        let host = host.to_string();
        let knows = |fact| account.issued.knows((&host, fact));
        let is_linked = knows(Fact::Link(&head.target));
        let target = if is_linked { head.target.clone() } else { download.target(&head.target)? };
        let (path, query) = path::split(&target);
        head.headers = download.fields(head, |field, value| {
            account.issued.knows((&host, Fact::Validator { path, field, value }))
        });

        let mut costs = [None, None];
        if !is_linked && !knows(Fact::Sent(&target)) {
            // One reservation for both, since two could wait for each other.
            let mut whole = account.quota.risk_miss(misses, (path.len() + query.len()) as u64).await?;
            costs = [Some(whole.split_off(path.len() as u64)), Some(whole)];
        }
        head.target.clone_from(&target);
        Ok(Self { account: account.clone(), host, target, costs })
    }

    /// For a request that never left.
    pub fn refund(self) {
        self.costs.into_iter().flatten().for_each(PossibleMiss::refund);
    }

    /// An origin answers whatever a query holds, so only a path can be a hit.
    pub fn finish(self, reply: &mut ResponseHead) {
        let Self { account, host, target, costs: [of_path, _of_query] } = self;
        of_path.filter(|_| reply.status < 400).into_iter().for_each(PossibleMiss::refund);
        let (remember, path) =
            (|host: &str, fact| account.issued.remember((host, fact)), path::split(&target).0);
        remember(&host, Fact::Sent(&target));
        for (field, _) in VALIDATORS {
            reply
                .headers
                .all(field)
                .take(1)
                .for_each(|value| remember(&host, Fact::Validator { path, field, value }));
        }

        let next_pages = reply
            .headers
            .list("link")
            .filter_map(|link| link.strip_prefix(b"<")?.split(|&byte| byte == b'>').next());
        for url in
            reply.headers.all("location").chain(next_pages).take(8).filter_map(|url| Uri::try_from(url).ok())
        {
            let (there, target) = (url.host().unwrap_or(&host).to_ascii_lowercase(), url.path_and_query());
            target
                .into_iter()
                .for_each(|target| account.issued.remember((&there, Fact::Link(target.as_str()))));
        }
        // A range is a number of the client's choice, so none is sent, and no client should count on one.
        reply.headers.remove("accept-ranges");
    }
}
