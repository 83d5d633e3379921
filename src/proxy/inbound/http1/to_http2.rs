//! An allowed request of an HTTP/1 client, to an origin that speaks HTTP/2.

use std::sync::atomic::{AtomicBool, Ordering};

use super::body::Body;
use super::exchange::frame_for;
use crate::net::pieces::{Decoded, Encoded, Inflow, Outflow, Piece};
use crate::net::{Link, Writer};
use crate::proxy::inbound::bridge::{self, Answering, Asking};
use crate::proxy::inbound::reply::Manner;
use crate::proxy::inbound::tunnel::Next;
use crate::proxy::pipeline::{Allowed, IdleUpstream};
use crate::wire::Reason;
use crate::wire::http::{Encoder, Framing, RequestHead, ResponseHead, Version};

struct Request<'a, 'b> {
    body: Decoded<'a, 'b>,
    is_read: &'a AtomicBool,
}

struct Answer<'a, 'b> {
    to: &'a mut Writer<'b>,
    version: Version,
    keep_alive: bool,
    request_is_read: &'a AtomicBool,
    /// Once the client may have bytes of it: its framing, and whether the connection can stay.
    begun: Option<(Framing, bool)>,
}

/// As [`forward::send`](super::forward::send).
pub(super) async fn send(
    link: &mut Link,
    allowed: Allowed,
    head: RequestHead,
    mut body: Body,
    manner: Manner,
    idle: &mut Option<IdleUpstream>,
) -> Result<Next, Reason> {
    let ((mut from, mut to), is_read) = (link.split(), AtomicBool::new(body.is_read()));
    // If this fails, so does the next read.
    let _ = body.invite(&mut to).await;
    let rest = Decoded { from: &mut from, decoder: &mut body.decoder, malformed: Reason::RequestInvalid };
    let mut request = Request { body: rest, is_read: &is_read };
    let mut answer = Answer {
        to: &mut to,
        version: head.version,
        keep_alive: manner.keep_alive,
        request_is_read: &is_read,
        begun: None,
    };

    let outcome = bridge::exchange(allowed, head, body.framing, body.seen, &mut request, &mut answer).await;
    Ok(match (outcome, answer.begun) {
        (Ok(origin), Some((_, true))) => {
            *idle = origin;
            Next::Request
        }
        (Err(reason), None) => return Err(reason),
        (Err(_), Some((Framing::UntilClose, _))) => Next::Reset,
        _ => Next::Linger,
    })
}

impl Inflow for Request<'_, '_> {
    async fn next(&mut self) -> Result<Piece, Reason> {
        let piece = self.body.next().await;
        self.is_read.store(self.body.decoder.is_done(), Ordering::Relaxed);
        piece
    }
}

impl Asking for Request<'_, '_> {
    /// A client that resets has left. One that only ends its side, or sends more, is still waiting.
    async fn left(&mut self) {
        if self.body.from.fill().await.is_ok() {
            std::future::pending().await
        }
    }
}

impl Answering for Answer<'_, '_> {
    async fn head(&mut self, mut head: ResponseHead, framing: Framing) -> Result<(), Reason> {
        let may_stay = self.keep_alive && self.request_is_read.load(Ordering::Relaxed);
        let (given, _) = *self.begun.insert(frame_for(self.version, may_stay, framing, &mut head));
        let mut out = Vec::new();
        head.encode(given, &mut out);
        self.to.send(&out).await
    }
}

impl Outflow for Answer<'_, '_> {
    async fn send(&mut self, piece: Piece) -> Result<(), Reason> {
        let encoder = Encoder::new(self.begun.map_or(Framing::None, |(framing, _)| framing));
        Encoded { to: self.to, encoder }.send(piece).await
    }
}
