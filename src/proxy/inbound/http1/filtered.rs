//! Carrying a response's body, or a WebSocket's messages, through a [`Reply`] that reads them.

use std::pin::pin;

use futures_util::future::try_join;

use crate::net::{self, Link, Reader, Upstream, Writer};
use crate::proxy::inspect::Reply;
use crate::proxy::pipeline::OpenFlow;
use crate::wire::Reason;
use crate::wire::http::{Decoder, Encoder, Framing};

/// How much may gather for the client before it is sent, though more input is at hand.
const SEND_AT: usize = 64 * 1024;

/// Sends `out` and then the body, each piece as soon as `reply` lets it go.
pub(super) async fn carry(
    from: &mut Reader<'_>,
    received: Framing,
    reply: &mut Reply,
    encoder: Encoder,
    mut out: Vec<u8>,
    to: &mut Writer<'_>,
) -> Result<(), Reason> {
    let mut decoder = Decoder::new(received);
    loop {
        let mut rest = from.unread();
        while let Some(mut piece) = decoder.next_piece(&mut rest).map_err(|_| Reason::UpstreamInvalid)? {
            while !piece.is_empty() {
                reply.piece(&mut piece, &mut |bytes| encoder.piece(bytes, &mut out))?;
                if out.len() >= SEND_AT {
                    to.send(&out).await?;
                    out.clear();
                }
            }
        }
        from.consume(from.unread().len() - rest.len());
        if decoder.is_done() {
            break;
        }
        to.send(&std::mem::take(&mut out)).await?;
        match from.fill().await? {
            true => {}
            false if received == Framing::UntilClose => break,
            false => return Err(from.broken()),
        }
    }
    reply.end(&mut |bytes| encoder.piece(bytes, &mut out))?;
    encoder.end(&mut out);
    to.send(&out).await
}

/// Relays what follows a 101 until both directions have ended.
pub(super) async fn relay(
    client: &mut Link,
    upstream: &mut Upstream,
    flow: &OpenFlow,
    reply: &mut Reply,
) -> Result<(), Reason> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_origin, mut to_origin) = upstream.split(flow);
    // Ending a direction fails only if its peer has left.
    let up = async {
        match net::pump(&mut from_client, &mut to_origin, None).await {
            Ok(()) => to_origin.finish().await.unwrap_or_default(),
            // An origin may say its last and then reset. That is still the client's.
            Err(Reason::UpstreamReset) => {}
            Err(reason) => return Err(reason),
        }
        Ok(())
    };
    let down = async {
        let unframed = Framing::UntilClose;
        carry(&mut from_origin, unframed, reply, Encoder::new(unframed), Vec::new(), &mut to_client).await?;
        let _ = to_client.finish().await;
        Ok(())
    };
    flow.set_relayed();
    flow.unless_cut(pin!(try_join(up, down))).await.map(drop)
}
