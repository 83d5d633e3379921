//! An allowed request, from its first byte upstream to what becomes of both connections.

use std::pin::pin;

use super::body::Body;
use super::exchange::{Ending, Exchange};
use super::{filtered, to_http2};
use crate::net::{Carrier, Link, Upstream};
use crate::proxy::inbound::reply::Manner;
use crate::proxy::inbound::tunnel::Next;
use crate::proxy::pipeline::{Allowed, IdleUpstream, Origin};
use crate::wire::Reason;
use crate::wire::http::{Framing, RequestHead};

/// Leaves the origin's connection in `idle` if it can serve again. An error means that the client has
/// had nothing yet, and can still be told why.
pub(super) async fn send(
    link: &mut Link,
    allowed: Allowed,
    head: RequestHead,
    body: Body,
    manner: Manner,
    idle: &mut Option<IdleUpstream>,
) -> Result<Next, Reason> {
    if allowed.origin.share().is_some() {
        return Box::pin(to_http2::send(link, allowed, head, body, manner, idle)).await;
    }
    let Allowed { mut flow, mut origin, reply, .. } = allowed;
    let may_repeat = origin.is_reused() && head.is_idempotent() && !body.framing.has_body();
    let mut exchange = Exchange::new(head, &origin, body, manner, reply);
    let work = async {
        match exchange.run(link, bytes_of(&mut origin)?, &flow).await {
            // The origin closed its idle connection just as we wrote to it (RFC 9112 §9.3.1).
            Err(Reason::UpstreamReset) if may_repeat && !flow.has_heard_from_origin() => {
                Box::pin(origin.reconnect()).await?;
                Box::pin(exchange.run(link, bytes_of(&mut origin)?, &flow)).await
            }
            outcome => outcome,
        }
    };
    let outcome = flow.unless_cut(pin!(work)).await;
    flow.scrubbed = exchange.reply().has_scrubbed();

    if let Ok(Ending::Upgraded) = outcome {
        let mut upstream = origin.into_upstream().ok_or(Reason::InternalError)?;
        if !exchange.reply().reads_body() {
            return Ok(Next::Relay(upstream, flow));
        }
        let outcome = Box::pin(filtered::relay(link, &mut upstream, &flow, exchange.reply())).await;
        flow.scrubbed = exchange.reply().has_scrubbed();
        flow.close(&outcome);
        return Ok(Next::Close);
    }
    flow.close(&outcome);
    Ok(match outcome {
        Ok(Ending::Complete { client_stays: true, origin_stays }) => {
            *idle = origin_stays.then(|| origin.into_idle());
            Next::Request
        }
        Ok(_) if !manner.keep_alive && exchange.body_is_read() && link.unread().is_empty() => Next::Close,
        Ok(_) => Next::Linger,
        Err(reason) => match exchange.answer_begun() {
            None => return Err(reason),
            Some(Framing::UntilClose) => Next::Reset,
            Some(_) => Next::Linger,
        },
    })
}

fn bytes_of(origin: &mut Origin) -> Result<&mut Upstream, Reason> {
    if let Carrier::Bytes(upstream) = origin.carrier() { Ok(upstream) } else { Err(Reason::InternalError) }
}
