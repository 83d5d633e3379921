//! Carrying one allowed request and its response, where either side speaks HTTP/2. Both stream at once.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::net::pieces::{Decoded, Encoded, Inflow, Outflow, Piece};
use crate::net::{Carrier, HeadError, Reader, Upstream, read_until};
use crate::proxy::inspect::Reply;
use crate::proxy::pipeline::{Allowed, IdleUpstream, OpenFlow, Origin};
use crate::wire::Reason;
use crate::wire::http::{Decoder, Destination, Encoder, Framing, Headers, RequestHead, ResponseHead};

/// How many 1xx responses an origin may send before its answer.
pub(super) const MAX_INTERIM: usize = 64;

/// The rest of a request's body.
pub(super) trait Asking: Inflow {
    /// Ends when the client has given up. It is called only after the body's end.
    fn left(&mut self) -> impl Future<Output = ()> + Send;
}

/// Where the response goes.
pub(super) trait Answering: Outflow {
    fn head(
        &mut self,
        head: ResponseHead,
        framing: Framing,
    ) -> impl Future<Output = Result<(), Reason>> + Send;
}

struct Exchange<'a, R, A> {
    head: RequestHead,
    destination: Destination,
    framing: Framing,
    /// What the request rules have read of the body.
    seen: Vec<u8>,
    request: &'a mut R,
    answer: &'a mut A,
    reply: Reply,
}

/// Writes the flow's close. Gives the origin's connection, if it can serve again.
pub(super) async fn exchange(
    Allowed { mut flow, mut origin, reply, .. }: Allowed,
    mut head: RequestHead,
    framing: Framing,
    seen: Vec<u8>,
    request: &mut impl Asking,
    answer: &mut impl Answering,
) -> Result<Option<IdleUpstream>, Reason> {
    // No interim response is passed on, so the client has been invited already, or does not wait.
    head.headers.remove("expect");
    let may_repeat = origin.is_reused() && head.is_idempotent() && !framing.has_body();
    let mut exchange =
        Exchange { head, destination: origin.destination().clone(), framing, seen, request, answer, reply };
    let work = async {
        match exchange.run(&mut origin, &flow).await {
            // The origin closed its idle connection just as we wrote to it.
            Err(Reason::UpstreamReset) if may_repeat && !flow.has_heard_from_origin() => {
                origin.reconnect().await?;
                exchange.run(&mut origin, &flow).await
            }
            outcome => outcome,
        }
    };
    let outcome = flow.unless_cut(pin!(work)).await;
    flow.scrubbed = exchange.reply.has_scrubbed();
    flow.close(&outcome);
    outcome.map(|origin_stays| origin_stays.then(|| origin.into_idle()))
}

pub(super) async fn read_response_head(from: &mut Reader<'_>) -> Result<ResponseHead, Reason> {
    let (head, len) = read_until(from, ResponseHead::parse).await.map_err(|error| match error {
        HeadError::Invalid(_) => Reason::UpstreamInvalid,
        HeadError::Ended => Reason::UpstreamReset,
        HeadError::Failed(reason) => reason,
    })?;
    from.consume(len);
    Ok(head)
}

impl<R: Asking, A: Answering> Exchange<'_, R, A> {
    /// Says whether the origin's connection can stay.
    async fn run(&mut self, origin: &mut Origin, flow: &OpenFlow) -> Result<bool, Reason> {
        let connection = match origin.carrier() {
            Carrier::Bytes(upstream) => return self.over_http1(upstream, flow).await,
            Carrier::Http2(connection, _) => connection,
        };
        let (mut up, response) =
            connection.request(&self.head, &self.destination, self.framing, flow).await?;
        let response = async {
            let (head, framing, mut body) = response.await?;
            pass_on(head, framing, &mut body, &mut self.reply, self.answer).await.map(|()| true)
        };
        let sent = AtomicBool::new(false);
        first_of(response, upload(self.framing, &mut self.seen, self.request, &mut up, &sent)).await
    }

    async fn over_http1(&mut self, upstream: &mut Upstream, flow: &OpenFlow) -> Result<bool, Reason> {
        let ((mut from, mut to), mut encoded, sent) =
            (upstream.split(flow), Vec::new(), AtomicBool::new(false));
        self.head.clone().encode(&self.destination, self.framing, &mut encoded);
        to.send(&encoded).await?;
        let response = async {
            for _ in 0..=MAX_INTERIM {
                let head = read_response_head(&mut from).await?;
                if head.status >= 200 {
                    let framing =
                        head.framing(self.head.method == "HEAD").or(Err(Reason::UpstreamInvalid))?;
                    let stays = head.keeps_alive() && framing != Framing::UntilClose;
                    let mut body = Decoded {
                        from: &mut from,
                        decoder: &mut Decoder::new(framing),
                        malformed: Reason::UpstreamInvalid,
                    };
                    pass_on(head, framing, &mut body, &mut self.reply, self.answer).await?;
                    return Ok(stays && sent.load(Ordering::Relaxed));
                }
            }
            Err(Reason::UpstreamInvalid)
        };
        let mut up = Encoded { to: &mut to, encoder: Encoder::new(self.framing) };
        first_of(response, upload(self.framing, &mut self.seen, self.request, &mut up, &sent)).await
    }
}

/// A response that is complete counts, even if the client leaves at that moment.
async fn first_of<T>(
    response: impl Future<Output = Result<T, Reason>>,
    failure: impl Future<Output = Reason>,
) -> Result<T, Reason> {
    tokio::select! {
        biased;
        outcome = response => outcome,
        reason = failure => Err(reason),
    }
}

/// Ends only if the request has failed, or the client has left. Its trailers were never judged, and stay behind.
async fn upload(
    framing: Framing,
    seen: &mut Vec<u8>,
    request: &mut impl Asking,
    to: &mut impl Outflow,
    sent: &AtomicBool,
) -> Reason {
    let send = async {
        if !seen.is_empty() {
            to.send(Piece::Data(std::mem::take(seen).into())).await?;
        }
        while framing.has_body()
            && let piece @ Piece::Data(_) = request.next().await?
        {
            to.send(piece).await?;
        }
        to.send(Piece::End(Headers::default())).await
    };
    match send.await {
        Ok(()) => sent.store(true, Ordering::Relaxed),
        // An origin may answer without reading the rest. Its answer is still the client's.
        Err(Reason::UpstreamReset) => {}
        Err(reason) => return reason,
    }
    request.left().await;
    Reason::ClientReset
}

async fn pass_on(
    mut head: ResponseHead,
    received: Framing,
    body: &mut impl Inflow,
    reply: &mut Reply,
    answer: &mut impl Answering,
) -> Result<(), Reason> {
    head.headers.remove_hop_by_hop(false);
    let given = reply.head(&mut head, received)?;
    answer.head(head, given).await?;
    if !received.has_body() {
        return Ok(());
    }
    let mut trailers = loop {
        match body.next().await? {
            Piece::End(trailers) => break trailers,
            Piece::Data(data) if reply.reads_body() => {
                let mut rest = &data[..];
                while !rest.is_empty() {
                    send_filtered(answer, |out| reply.piece(&mut rest, out)).await?;
                }
            }
            data => answer.send(data).await?,
        }
    };
    send_filtered(answer, |out| reply.end(out)).await?;
    trailers.remove_hop_by_hop(false);
    trailers.remove("content-length");
    reply.trailers(&mut trailers);
    answer.send(Piece::End(trailers)).await
}

async fn send_filtered(
    answer: &mut impl Answering,
    filter: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<(), Reason>,
) -> Result<(), Reason> {
    let mut out = Vec::new();
    filter(&mut |bytes| out.extend_from_slice(bytes))?;
    if out.is_empty() { Ok(()) } else { answer.send(Piece::Data(out.into())).await }
}
