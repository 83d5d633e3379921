//! Carrying a body, and looking at the start of a request's.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::net::{self, Link, Reader, Writer};
use crate::proxy::inbound::reply;
use crate::proxy::inspect::Preview;
use crate::wire::Reason;
use crate::wire::http::{Decoder, Encoder, Framing, RequestHead};

/// A request's body on its way.
pub(super) struct Body {
    pub framing: Framing,
    /// Payload that was read for the request rules, and has yet to be sent.
    pub seen: Vec<u8>,
    pub awaits_continue: bool,
    pub decoder: Decoder,
}

/// A request's body, for request rules that must see its start.
pub(super) struct Peek<'a> {
    client: &'a mut Link,
    body: &'a mut Body,
    /// For all the reads together.
    deadline: Instant,
}

impl Body {
    /// A head whose framing is invalid is refused before its body matters.
    pub fn of(head: &RequestHead) -> Self {
        let framing = head.framing().unwrap_or(Framing::UntilClose);
        let awaits_continue = framing.has_body() && head.expects_continue();
        Self { framing, seen: Vec::new(), awaits_continue, decoder: Decoder::new(framing) }
    }

    pub fn is_read(&self) -> bool {
        self.decoder.is_done()
    }

    /// Request rules need the body before the origin may be asked, so outgate says 100 itself.
    pub async fn invite(&mut self, client: &mut Writer<'_>) -> Result<(), Reason> {
        if std::mem::take(&mut self.awaits_continue) { client.send(reply::CONTINUE).await } else { Ok(()) }
    }

    /// Adds some payload to `seen`. False at the body's end.
    async fn read_more(&mut self, from: &mut Reader<'_>) -> Result<bool, Reason> {
        let before = self.seen.len();
        loop {
            let used = self.decoder.decode(from.unread(), |piece| self.seen.extend_from_slice(piece));
            from.consume(used.map_err(|invalid| invalid.reason())?);
            if self.seen.len() > before || self.is_read() {
                return Ok(self.seen.len() > before);
            }
            if !from.fill().await? {
                return Err(from.broken());
            }
        }
    }

    pub async fn send(
        &mut self,
        head: &[u8],
        from: &mut Reader<'_>,
        to: &mut Writer<'_>,
    ) -> Result<(), Reason> {
        if !self.framing.has_body() {
            return to.send(head).await;
        }
        let (encoder, mut out) = (Encoder::new(self.framing), head.to_vec());
        let seen = std::mem::take(&mut self.seen);
        if matches!(self.framing, Framing::Length(_)) && !seen.is_empty() {
            // It needs no framing, and may be a whole prompt, which is not worth copying.
            to.send(&std::mem::take(&mut out)).await?;
            to.send(&seen).await?;
        } else {
            encoder.piece(&seen, &mut out);
        }
        drop(seen);
        Box::pin(carry(from, &mut self.decoder, encoder, out, to, Reason::RequestInvalid)).await
    }
}

impl<'a> Peek<'a> {
    pub fn new(client: &'a mut Link, body: &'a mut Body, time: Duration) -> Self {
        Self { client, body, deadline: Instant::now() + time }
    }

    /// Reads the rest, and drops it.
    pub async fn drain(mut self) -> Result<(), Reason> {
        while self.more().await? {
            self.body.seen.clear();
        }
        Ok(())
    }
}

impl Preview for Peek<'_> {
    fn seen(&self) -> &[u8] {
        &self.body.seen
    }

    async fn client_left(&mut self) {
        self.client.split().0.ended().await
    }

    async fn more(&mut self) -> Result<bool, Reason> {
        let (mut from, mut to) = self.client.split();
        let read = async {
            self.body.invite(&mut to).await?;
            self.body.read_more(&mut from).await
        };
        timeout_at(self.deadline, read).await.map_err(|_| Reason::ClientTimeout)?
    }
}

/// Sends `out` and then a body, each piece as it comes. `malformed` is the blame for bad framing.
pub(super) async fn carry(
    from: &mut Reader<'_>,
    decoder: &mut Decoder,
    encoder: Encoder,
    mut out: Vec<u8>,
    to: &mut Writer<'_>,
    malformed: Reason,
) -> Result<(), Reason> {
    loop {
        let used =
            decoder.decode(from.unread(), |piece| encoder.piece(piece, &mut out)).map_err(|_| malformed)?;
        from.consume(used);
        if decoder.is_done() {
            encoder.end(&mut out);
            return to.send(&out).await;
        }
        to.send(&std::mem::take(&mut out)).await?;
        let length = match decoder.plain_rest() {
            Some(Framing::Length(left)) => Some(left),
            Some(_) => None,
            None if from.fill().await? => continue,
            None => return Err(from.broken()),
        };
        Box::pin(net::pump(from, to, length)).await?;
        *decoder = Decoder::new(Framing::None);
        return Ok(());
    }
}
