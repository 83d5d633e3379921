//! From a request as it came to one that its rules allow, and that is fit to send.

use std::sync::Arc;

use super::filters::Filters;
use super::judges::{self, Asker, Case, Finding};
use super::links::IssuedLink;
use super::tokens::IssuedToken;
use crate::net::http::Requester;
use crate::policy::inspect::Request;
use crate::policy::{Denial, Permit};
use crate::proxy::conn::InspectedRequest;
use crate::wire::http::{Headers, RequestHead};

/// A request that has passed its request rules, if its host has any. Only [`screen`] makes one.
pub struct Screened {
    pub(super) head: RequestHead,
    pub(super) inspected: Option<Inspected>,
}

/// What the judges have left.
pub(super) struct Inspected {
    pub as_sent: Box<InspectedRequest>,
    pub finding: Finding,
    /// It goes up in place of the entry's credential.
    pub token: Option<IssuedToken>,
    pub filters: Filters,
}

/// Judges a request with as much of its body as that takes. What was read stays in the body.
pub async fn screen(
    mut head: RequestHead,
    requester: &mut Requester<'_>,
    permit: &Permit,
    asker: Asker<'_>,
) -> Result<Screened, Denial> {
    head.headers.remove_hop_by_hop(may_upgrade(&head.headers));
    let Some(of_host) = permit.inspection() else { return Ok(Screened { head, inspected: None }) };
    let link = IssuedLink::find(asker.account, asker.host, &head.target);
    let has_body = requester.body.framing.has_body();
    let is_own_link = link.as_ref().is_some_and(|link| link.is_own);
    let RequestHead { method, target, headers, .. } = &head;
    let request = Request { method, target, headers, has_body, is_own_link };
    let inspection = of_host.sharer_for(asker.environment, &request);
    let as_sent =
        Box::new(InspectedRequest { by: inspection.clone(), head: head.clone(), has_body, is_own_link });

    let sent = as_sent.request();
    let explain = |denial| inspection.explain(denial, asker.host);
    let tripping = |denial| inspection.denial_that_trips(&sent, &asker.environment.stop_on).unwrap_or(denial);
    let ruling = inspection.judge(&sent).map_err(tripping).map_err(explain)?;
    let strictly = inspection.strictly(&sent, &ruling);
    let mut case = Case {
        inspection,
        sent: &sent,
        strictly: strictly.as_ref(),
        ruling: &ruling,
        link: link.as_ref(),
        asker,
        head: &mut head,
        requester,
        finding: None,
        token: None,
        package: None,
        filters: Filters::default(),
    };
    let finding = judges::judge(&mut case).await.map_err(explain)?;
    let Case { token, filters, .. } = case;
    Ok(Screened { head, inspected: Some(Inspected { as_sent, finding, token, filters }) })
}

impl Screened {
    pub fn head(&self) -> &RequestHead {
        &self.head
    }

    /// The request rule that allowed it.
    pub fn rule(&self) -> Option<&Arc<str>> {
        self.inspected.as_ref().map(|inspected| &inspected.finding.rule)
    }
}

/// After a change to HTTP/2 or TLS, the connection could ask for any host unseen. Such an offer is
/// dropped, not refused, since Java's client makes one unasked.
fn may_upgrade(headers: &Headers) -> bool {
    let carries_requests = |protocol: &[u8]| {
        let starts = |prefix: &str| {
            protocol.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        ["h2", "http", "tls"].into_iter().any(starts)
    };
    headers.upgrades() && !headers.list("upgrade").any(carries_requests)
}
