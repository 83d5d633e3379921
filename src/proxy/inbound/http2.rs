//! The streams of a client that speaks HTTP/2 inside a tunnel.
//!
//! They all run in the connection's task. Each has its own place in the run's `connections`, its own decision and its
//! own flow.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use h2::RecvStream;
use h2::server::{Connection, SendResponse};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::reply;
use crate::net::Link;
use crate::net::http::{Body, Piece, Requester, accept_http2};
use crate::proxy::exchange::{self, Refusal};
use crate::proxy::pipeline::{Caller, Client, InterceptedTunnel, Pool};
use crate::wire::Reason;
use crate::wire::http::Method;

/// A connection that is to close has this long to send what its last streams have left.
const LINGER: Duration = Duration::from_secs(2);
const STREAM_LINGER: Duration = Duration::from_secs(1);
const MAX_DISCARDED: usize = 1 << 20;

struct Streams<'a> {
    client: &'a Client,
    tunnel: &'a InterceptedTunnel,
    pool: &'a Pool,
    open: FuturesUnordered<BoxFuture<'a, ()>>,
}

pub(super) async fn serve(client: &Client, link: Link, tunnel: InterceptedTunnel, pool: Pool) {
    client.connection.state.lock().is_multiplexed = true;
    let accepting =
        async { timeout(client.head_time(), accept_http2(link)).await.or(Err(Reason::ClientTimeout)) };
    let Ok(Some(mut connection)) = client.switch().unless_cut(pin!(accepting)).await else { return };
    let pool = pool.shared_by_streams();
    let mut streams = Streams { client, tunnel: &tunnel, pool: &pool, open: FuturesUnordered::new() };

    let serving = poll_fn(|cx| streams.poll(&mut connection, cx).map(Ok::<_, Reason>));
    let outcome = client.switch().unless_cut(pin!(serving)).await;
    if let Err(reason) = outcome {
        streams.wind_down(&mut connection, reason).await;
    }
    // This tells each stream that its client has gone. It must still reach its record.
    drop(connection);
    while streams.open.next().await.is_some() {}
}

impl Streams<'_> {
    /// It is ready once the connection has ended.
    fn poll(
        &mut self,
        connection: &mut Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        while let Poll::Ready(accepted) = connection.poll_accept(cx) {
            // A connection that breaks concerns only its streams, and each of them records that.
            let Some(Ok((request, mut respond))) = accepted else { return Poll::Ready(()) };
            match self.client.accept_stream() {
                Some(client) => {
                    self.open.push(Box::pin(serve_stream(client, request, respond, self.tunnel, self.pool)))
                }
                None => respond.send_reset(h2::Reason::ENHANCE_YOUR_CALM),
            }
        }
        while let Poll::Ready(Some(())) = self.open.poll_next_unpin(cx) {}
        Poll::Pending
    }

    /// In a drain the streams may finish. After any other cut they have been cut as well.
    async fn wind_down(
        &mut self,
        connection: &mut Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
        reason: Reason,
    ) {
        connection.graceful_shutdown();
        let has_ended = poll_fn(|cx| match self.poll(connection, cx) {
            Poll::Pending if reason == Reason::Shutdown && !self.open.is_empty() => Poll::Pending,
            polled => Poll::Ready(polled.is_ready()),
        });
        if !has_ended.await {
            // The connection closes however this ends.
            let _ = timeout(LINGER, poll_fn(|cx| self.poll(connection, cx))).await;
        }
    }
}

async fn serve_stream(
    client: Client,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
    tunnel: &InterceptedTunnel,
    pool: &Pool,
) {
    let (head, mut requester) = Requester::of_http2(request, respond);
    let head_only = head.method == "HEAD";
    let caller = Caller { client: &client, claim: tunnel.claim(), method: Some(Method::of(&head)) };
    let outcome = exchange::serve(caller, head, &mut requester, Some(&tunnel.destination), pool).await;
    if let Err(refusal) = outcome {
        Box::pin(refuse(&client, &mut requester, &refusal, head_only)).await;
    }
    if !requester.body.has_arrived() {
        // The stream is reset if the request goes on.
        let _ = Box::pin(timeout(STREAM_LINGER, discard_rest(&mut requester.body))).await;
    }
    pool.trim(client.requests_at_once());
}

/// A stream whose response is complete before its request is reset with NO_ERROR (RFC 9113 §8.1). curl takes that for
/// a failure and drops the response, so the end of a short request is waited for.
async fn discard_rest(body: &mut Body<'_>) {
    let mut discarded = 0;
    while discarded < MAX_DISCARDED
        && let Ok(Piece::Data(payload)) = body.next().await
    {
        discarded += payload.len();
    }
}

async fn refuse(client: &Client, requester: &mut Requester<'_>, refusal: &Refusal, head_only: bool) {
    let (head, text) = reply::refusal(&refusal.denial, refusal.target.as_ref());
    let mut body = Body::buffered(if head_only { Bytes::new() } else { text.into() });
    // If this fails, the stream is reset.
    let _ = timeout(client.head_time(), requester.responder.respond(head, &mut body)).await;
}
