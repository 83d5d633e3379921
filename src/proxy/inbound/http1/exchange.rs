//! Carrying one allowed request to its origin, and the response back. Both stream at once, so an
//! early answer is never lost behind a body.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::select;

use super::body::{Body, carry};
use super::filtered;
use crate::net::{Forwarding, Link, Reader, Upstream, Writer};
use crate::proxy::inbound::bridge::{MAX_INTERIM, read_response_head};
use crate::proxy::inbound::reply::{self, Manner};
use crate::proxy::inspect::Reply;
use crate::proxy::pipeline::{OpenFlow, Origin};
use crate::wire::Reason;
use crate::wire::http::{Decoder, Encoder, Framing, RequestHead, ResponseHead, Version};

/// How long an origin has to answer `Expect: 100-continue` before outgate does, since many never do.
/// It is below the second after which curl sends its body unasked.
const CONTINUE_WAIT: Duration = Duration::from_millis(750);

pub(super) struct Exchange {
    /// The request's head, as the origin gets it.
    head: Vec<u8>,
    body: Body,
    answer: Answer,
}

pub(super) enum Ending {
    Complete {
        client_stays: bool,
        origin_stays: bool,
    },
    /// The origin said 101: what follows is no longer HTTP.
    Upgraded,
}

/// How the response is to be passed on.
struct Answer {
    manner: Manner,
    version: Version,
    may_upgrade: bool,
    awaits_continue: bool,
    reply: Reply,
    /// Set if it comes from the parent proxy.
    forwarding: Option<Arc<Forwarding>>,
    /// Set once the client may have bytes of it.
    begun: Option<Framing>,
}

impl Exchange {
    pub fn new(mut head: RequestHead, origin: &Origin, body: Body, manner: Manner, reply: Reply) -> Self {
        let may_upgrade = head.headers.upgrades();
        if !manner.keep_alive && !may_upgrade {
            head.headers.push("Connection", b"close");
        }
        let forwarding = origin.forwarding().cloned();
        if let Some(forwarding) = &forwarding {
            forwarding.address(&mut head);
        }
        let awaits_continue = body.awaits_continue;
        let answer = Answer {
            manner,
            version: head.version,
            may_upgrade,
            awaits_continue,
            reply,
            forwarding,
            begun: None,
        };
        let mut encoded = Vec::with_capacity(512);
        head.encode(origin.destination(), body.framing, &mut encoded);
        Self { head: encoded, body, answer }
    }

    pub fn body_is_read(&self) -> bool {
        self.body.is_read()
    }

    pub fn reply(&mut self) -> &mut Reply {
        &mut self.answer.reply
    }

    /// The framing that the client was given, once it is too late for a reply of outgate's own.
    pub fn answer_begun(&self) -> Option<Framing> {
        self.answer.begun
    }

    pub async fn run(
        &mut self,
        client: &mut Link,
        upstream: &mut Upstream,
        flow: &OpenFlow,
    ) -> Result<Ending, Reason> {
        let (mut from_client, mut to_client) = client.split();
        let (mut from_origin, mut to_origin) = upstream.split(flow);
        let sent = AtomicBool::new(false);
        let request = async {
            match self.body.send(&self.head, &mut from_client, &mut to_origin).await {
                Ok(()) => sent.store(true, Ordering::Relaxed),
                // An origin may answer and close without reading the rest. Its answer is still the client's.
                Err(Reason::UpstreamReset) => {}
                Err(reason) => return Err(reason),
            }
            // A client that resets has left. One that only ends its side, or sends more, is still waiting.
            from_client.fill().await?;
            std::future::pending().await
        };
        let response = self.answer.pass_on(&mut from_origin, &mut to_client, &sent);
        select(pin!(request), pin!(response)).await.factor_first().0
    }
}

impl Answer {
    /// `sent` tells whether the whole request has gone. If not, neither connection can carry another.
    async fn pass_on(
        &mut self,
        from: &mut Reader<'_>,
        to: &mut Writer<'_>,
        sent: &AtomicBool,
    ) -> Result<Ending, Reason> {
        let mut head = self.final_head(from, to).await?;
        if let Some(forwarding) = &self.forwarding {
            forwarding.screen(&mut head)?;
        }
        let sent = sent.load(Ordering::Relaxed);
        let mut out = Vec::with_capacity(512 + from.unread().len());
        if head.status == 101 {
            if !self.may_upgrade || !sent {
                return Err(Reason::UpstreamInvalid);
            }
            head.headers.remove_hop_by_hop(true);
            self.reply.head(&mut head, Framing::None)?;
            head.encode(*self.begun.insert(Framing::None), &mut out);
            return to.send(&out).await.map(|()| Ending::Upgraded);
        }
        let received = head.framing(self.manner.head_only).map_err(|_| Reason::UpstreamInvalid)?;
        let origin_stays = sent && head.keeps_alive() && received != Framing::UntilClose;
        head.headers.remove_hop_by_hop(false);
        let offered = self.reply.head(&mut head, received)?;
        let (given, client_stays) =
            frame_for(self.version, sent && self.manner.keep_alive, offered, &mut head);
        head.encode(*self.begun.insert(given), &mut out);
        let encoder = Encoder::new(given);
        if self.reply.reads_body() {
            filtered::carry(from, received, &mut self.reply, encoder, out, to).await?;
        } else {
            carry(from, &mut Decoder::new(received), encoder, out, to, Reason::UpstreamInvalid).await?;
        }
        Ok(Ending::Complete { client_stays, origin_stays })
    }

    /// Passes on interim responses, such as 103, and gives the first that is not one.
    async fn final_head(
        &mut self,
        from: &mut Reader<'_>,
        to: &mut Writer<'_>,
    ) -> Result<ResponseHead, Reason> {
        for _ in 0..=MAX_INTERIM {
            if self.awaits_continue && from.unread().is_empty() {
                match tokio::time::timeout(CONTINUE_WAIT, from.fill()).await {
                    Ok(filled) => drop(filled?),
                    Err(_) => self.invite_body(to).await?,
                }
            }
            let mut head = read_response_head(from).await?;
            match (head.status, self.version) {
                (101 | 200.., _) => return Ok(head),
                (100, _) => self.invite_body(to).await?,
                (_, Version::Http10) => {}
                _ => {
                    let mut out = Vec::new();
                    head.headers.remove_hop_by_hop(false);
                    self.reply.interim(&mut head);
                    head.encode(*self.begun.insert(Framing::None), &mut out);
                    to.send(&out).await?;
                    self.begun = None;
                }
            }
        }
        Err(Reason::UpstreamInvalid)
    }

    async fn invite_body(&mut self, to: &mut Writer<'_>) -> Result<(), Reason> {
        if std::mem::take(&mut self.awaits_continue) { to.send(reply::CONTINUE).await } else { Ok(()) }
    }
}

/// Gives the framing that a client of `version` can read, and whether its connection can stay. `head` says which.
pub(super) fn frame_for(
    version: Version,
    may_stay: bool,
    offered: Framing,
    head: &mut ResponseHead,
) -> (Framing, bool) {
    let given =
        if (offered, version) == (Framing::Chunked, Version::Http10) { Framing::UntilClose } else { offered };
    let stays = may_stay && given != Framing::UntilClose;
    match (stays, version) {
        (false, _) => head.headers.push("Connection", b"close"),
        (true, Version::Http10) => head.headers.push("Connection", b"keep-alive"),
        (true, Version::Http11) => {}
    }
    (given, stays)
}
