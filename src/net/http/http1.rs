//! The codec for HTTP/1.

use bytes::Bytes;

use super::piece::Piece;
use crate::net::{HeadError, Reader, Writer, pump, read_until};
use crate::wire::Reason;
use crate::wire::http::{Decoder, Destination, Encoder, Framing, Headers, RequestHead, ResponseHead};

/// A smaller piece is copied, so that it goes out in one write with its neighbours.
const LARGE_PIECE: usize = 16 << 10;
/// This is enough for most heads with a short body.
const FIRST_CAPACITY: usize = 1024;

pub struct Source<'a> {
    from: Reader<'a>,
    decoder: Decoder,
    /// Bad framing ends the exchange with this reason.
    malformed: Reason,
}

/// It gathers what it is given until it is flushed.
pub struct Sink<'a> {
    to: Writer<'a>,
    gathered: Vec<u8>,
    encoder: Encoder,
    has_begun: bool,
}

impl<'a> Source<'a> {
    pub fn of_client(from: Reader<'a>, framing: Framing) -> Self {
        Self { from, decoder: Decoder::new(framing), malformed: Reason::RequestInvalid }
    }

    pub fn of_origin(from: Reader<'a>) -> Self {
        Self { from, decoder: Decoder::new(Framing::None), malformed: Reason::UpstreamInvalid }
    }

    pub async fn response_head(&mut self, to_head: bool) -> Result<(ResponseHead, Framing), Reason> {
        let (head, len) =
            read_until(&mut self.from, ResponseHead::parse).await.map_err(|error| match error {
                HeadError::Invalid(_) => Reason::UpstreamInvalid,
                HeadError::Ended => Reason::UpstreamReset,
                HeadError::Failed(reason) => reason,
            })?;
        self.from.consume(len);
        let framing = head.framing(to_head).or(Err(Reason::UpstreamInvalid))?;
        self.decoder = Decoder::new(framing);
        Ok((head, framing))
    }

    pub async fn next(&mut self) -> Result<Piece, Reason> {
        loop {
            let payload = self.take_payload()?;
            if !payload.is_empty() {
                return Ok(Piece::Data(payload.into()));
            }
            if self.decoder.is_done() {
                return Ok(Piece::End(self.decoder.trailers()));
            }
            if !self.from.fill().await? {
                let is_whole = self.decoder.plain_rest() == Some(Framing::UntilClose);
                return if is_whole { Ok(Piece::End(Headers::default())) } else { Err(self.from.broken()) };
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.decoder.is_done()
    }

    /// After an upgrade, all that follows is payload.
    pub fn leave_http(&mut self) {
        self.decoder = Decoder::new(Framing::UntilClose);
    }

    pub async fn ended(&mut self) {
        self.from.ended().await;
    }

    /// A client that sends its next request is still waiting for the response. So is one that only ends its side, as
    /// `nc` does, unless it speaks TLS, where clients do that only to leave.
    pub async fn broken_off(&mut self) {
        // Nothing is read behind a request that waits, or a client could fill the memory with them.
        let is_waiting = !self.from.unread().is_empty()
            || self.from.fill().await.is_ok_and(|has_more| has_more || !self.from.is_tls());
        if is_waiting {
            std::future::pending().await
        }
    }

    /// Whether the rest of the body can go to `sink` without being looked at.
    pub fn can_splice_to(&self, sink: &Sink<'_>) -> bool {
        self.from.unread().is_empty() && self.decoder.plain_rest().is_some() && !sink.encoder.is_chunked()
    }

    pub async fn splice_to(&mut self, sink: &mut Sink<'_>) -> Result<(), Reason> {
        let length = match self.decoder.plain_rest() {
            Some(Framing::Length(left)) => Some(left),
            _ => None,
        };
        sink.flush().await?;
        pump(&mut self.from, &mut sink.to, length).await?;
        self.decoder = Decoder::new(Framing::None);
        Ok(())
    }

    fn take_payload(&mut self) -> Result<Vec<u8>, Reason> {
        let unread = self.from.unread();
        if unread.len() >= LARGE_PIECE && self.decoder.skip_payload(unread.len()) {
            return Ok(self.from.take_unread());
        }
        let mut payload = Vec::new();
        let used = self.decoder.decode(unread, |piece| payload.extend_from_slice(piece));
        self.from.consume(used.or(Err(self.malformed))?);
        Ok(payload)
    }
}

impl<'a> Sink<'a> {
    pub fn new(to: Writer<'a>) -> Self {
        Self { to, gathered: Vec::new(), encoder: Encoder::new(Framing::None), has_begun: false }
    }

    pub fn request_head(&mut self, head: &RequestHead, destination: &Destination, framing: Framing) {
        self.gathered.reserve(FIRST_CAPACITY);
        head.encode(destination, framing, &mut self.gathered);
        self.encoder = Encoder::new(framing);
    }

    pub fn response_head(&mut self, head: &ResponseHead, framing: Framing) {
        self.gathered.reserve(FIRST_CAPACITY);
        head.encode(framing, &mut self.gathered);
        self.encoder = Encoder::new(framing);
    }

    pub async fn interim(&mut self, head: &ResponseHead) -> Result<(), Reason> {
        self.response_head(head, Framing::None);
        self.flush().await?;
        self.has_begun = false;
        Ok(())
    }

    pub async fn data(&mut self, payload: Bytes) -> Result<(), Reason> {
        if payload.len() >= LARGE_PIECE && !self.encoder.is_chunked() {
            self.flush().await?;
            return self.to.send(&payload).await;
        }
        self.encoder.piece(&payload, &mut self.gathered);
        if self.gathered.len() >= LARGE_PIECE { self.flush().await } else { Ok(()) }
    }

    pub async fn end(&mut self, trailers: &Headers) -> Result<(), Reason> {
        self.encoder.end(trailers, &mut self.gathered);
        self.encoder = Encoder::new(Framing::None);
        self.flush().await
    }

    /// It keeps no buffer, since the next piece may be hours away.
    pub async fn flush(&mut self) -> Result<(), Reason> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        self.has_begun = true;
        self.to.send(&std::mem::take(&mut self.gathered)).await
    }

    /// Ends this direction of an upgraded connection.
    pub async fn shut_down(&mut self) {
        // This fails only if the peer has left.
        let _ = self.to.finish().await;
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }
}
