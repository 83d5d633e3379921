//! An allowed request, from its first byte upstream to its close record.

use std::pin::pin;
use std::time::Duration;

use super::attempt::{Attempt, Completed};
use crate::net::Upstream;
use crate::net::http::{Requester, Unanswered};
use crate::proxy::inspect::Outgoing;
use crate::proxy::inspect::filters::Filters;
use crate::proxy::pipeline::{Allowed, Client, OpenFlow, Origin, Pool};
use crate::wire::Reason;
use crate::wire::http::RequestHead;

/// An origin that ends each connection after a few streams can turn the same request away many times.
const MAX_ATTEMPTS: u32 = 32;
/// From the third attempt on, each waits this much longer than the last.
const BACK_OFF: Duration = Duration::from_millis(5);

/// What became of a response that the client has had at least a part of.
pub enum Ending {
    Complete,
    /// It was cut short.
    Broken,
    /// The origin said 101, and what follows need not be looked at.
    Upgraded(Upstream, OpenFlow),
}

/// An error means that the client has had nothing yet, and can still be told why.
pub(super) async fn forward(
    client: &Client,
    Allowed { mut flow, mut origin, .. }: Allowed,
    outgoing: Outgoing,
    requester: &mut Requester<'_>,
    pool: &Pool,
) -> Result<Ending, Reason> {
    let (mut head, mut filters) = outgoing.send();
    if !requester.responder.keeps_alive() && !head.headers.upgrades() {
        head.headers.push("Connection", b"close");
    }
    if let Some(forwarding) = origin.forwarding() {
        forwarding.address(&mut head);
    }
    flow.packages = filters.package_note.take();
    let outcome = flow.unless_cut(pin!(send(&head, &mut filters, requester, &mut origin, &flow, pool))).await;
    flow.scrubbed = filters.has_scrubbed();

    if let Ok(Completed::Upgraded) = outcome {
        return Ok(Ending::Upgraded(origin.into_upstream().ok_or(Reason::InternalError)?, flow));
    }
    flow.close(&outcome);
    match outcome {
        Ok(Completed::OriginStays) => origin.give_back(pool, client.requests_at_once()),
        Ok(_) => {}
        Err(reason) if !requester.responder.has_begun() => return Err(reason),
        Err(_) => {
            requester.responder.abort();
            return Ok(Ending::Broken);
        }
    }
    Ok(Ending::Complete)
}

/// Sends the request again if the origin has not processed it, or if doing it twice does no harm.
async fn send(
    head: &RequestHead,
    filters: &mut Filters,
    requester: &mut Requester<'_>,
    origin: &mut Origin,
    flow: &OpenFlow,
    pool: &Pool,
) -> Result<Completed, Reason> {
    let mut attempts = 1;
    loop {
        let failure = match (Attempt { head, filters, flow }).run(requester, origin).await {
            Ok(completed) => return Ok(completed),
            Err(failure) => failure,
        };
        let may_repeat = match failure {
            Unanswered::Unprocessed => true,
            // The origin closed its idle connection just as the request was written (RFC 9112 §9.3.1).
            Unanswered::Failed(Reason::UpstreamReset) => {
                let is_harmless = head.is_idempotent() && !requester.body.framing.has_body();
                is_harmless && origin.is_reused() && !flow.has_heard_from_origin()
            }
            Unanswered::Failed(_) => false,
        };
        if !may_repeat || attempts == MAX_ATTEMPTS || !requester.body.rewind() {
            return Err(failure.reason());
        }
        let reconnecting = async {
            if attempts > 1 {
                tokio::time::sleep(BACK_OFF * (attempts - 1)).await;
            }
            origin.reconnect(pool).await
        };
        Box::pin(reconnecting).await?;
        attempts += 1;
    }
}
