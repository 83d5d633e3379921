//! The body of a request or a response.

use std::collections::VecDeque;
use std::pin::pin;
use std::task::Poll;

use bytes::Bytes;

use super::codec::{Sink, Source};
use super::kept::Kept;
use super::piece::Piece;
use crate::wire::Reason;
use crate::wire::http::{Framing, Headers};

/// A body is empty, buffered, or streaming from its source behind a buffered start.
pub struct Body<'a> {
    /// `Chunked` stands for any length that is not known yet.
    pub framing: Framing,
    buffered: VecDeque<Bytes>,
    source: Option<Source<'a>>,
    /// This is set once the source has ended.
    trailers: Option<Headers>,
    drops_trailers: bool,
    stages: VecDeque<Stage>,
    kept: Option<Kept>,
}

/// Changes a body as it streams. After an error, nothing more of the body may pass.
pub trait Transform: Send {
    /// Takes some payload off the front of `input`, and gives a bounded amount, which may be none.
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason>;

    /// Gives what it has held back. It is called only for a body that has come whole.
    fn end(&mut self, trailers: &mut Headers) -> Result<Bytes, Reason>;
}

struct Stage {
    transform: Box<dyn Transform>,
    input: Bytes,
}

/// Writes the rest of `body`, each piece as it comes. What is at hand goes out together.
pub async fn carry(body: &mut Body<'_>, sink: &mut Sink<'_>) -> Result<(), Reason> {
    let mut has_data = false;
    loop {
        if body.passes_unread()
            && let (Some(Source::Http1(source)), Sink::Http1(sink)) = (&mut body.source, &mut *sink)
            && source.can_splice_to(sink)
        {
            Box::pin(source.splice_to(sink)).await?;
            body.trailers = Some(Headers::default());
        }
        let piece = {
            let mut next = pin!(body.next());
            match std::future::poll_fn(|cx| Poll::Ready(next.as_mut().poll(cx))).await {
                Poll::Ready(piece) => piece,
                Poll::Pending => {
                    sink.flush().await?;
                    next.await
                }
            }
        };
        match piece {
            Ok(Piece::Data(payload)) => sink.data(payload).await?,
            Ok(Piece::End(trailers)) => return sink.end(&trailers).await,
            // What came before the fault is still the peer's. A head alone is of no use to it.
            Err(reason) if has_data => return sink.flush().await.and(Err(reason)),
            Err(reason) => return Err(reason),
        }
        has_data = true;
    }
}

impl<'a> Body<'a> {
    pub fn buffered(payload: Bytes) -> Self {
        let mut body = Self::new(None, Framing::Length(payload.len() as u64));
        body.put_back(payload);
        body
    }

    pub(super) fn none() -> Self {
        Self::new(None, Framing::None)
    }

    pub fn of_response(source: Source<'a>, framing: Framing) -> Self {
        Self::new(Some(source), framing)
    }

    /// A request's trailers were never judged, so they stay behind.
    pub(super) fn of_request(source: Source<'a>, framing: Framing) -> Self {
        Self { drops_trailers: true, ..Self::new(Some(source), framing) }
    }

    /// After the end it gives the end again.
    pub async fn next(&mut self) -> Result<Piece, Reason> {
        loop {
            if let Some(payload) = self.advance_stages()? {
                return Ok(Piece::Data(payload));
            }
            let Some(payload) = self.next_input().await? else {
                let trailers = self.trailers.get_or_insert_default();
                let Some(mut first) = self.stages.pop_front() else {
                    return Ok(Piece::End(std::mem::take(trailers)));
                };
                let last = first.transform.end(trailers)?;
                self.put_back(last);
                continue;
            };
            match self.stages.front_mut() {
                Some(first) => first.input = payload,
                None => {
                    if let Some(kept) = &self.kept {
                        kept.add(&payload);
                    }
                    return Ok(Piece::Data(payload));
                }
            }
        }
    }

    /// Reads all the rest. `None` if it has more than `most` bytes.
    pub async fn whole(&mut self, most: usize) -> Result<Option<Vec<u8>>, Reason> {
        let mut whole = Vec::new();
        while let Piece::Data(payload) = self.next().await? {
            if whole.len() + payload.len() > most {
                return Ok(None);
            }
            whole.extend_from_slice(&payload);
        }
        Ok(Some(whole))
    }

    /// Makes `payload` the next piece.
    pub fn put_back(&mut self, payload: Bytes) {
        if !payload.is_empty() {
            self.buffered.push_front(payload);
        }
    }

    /// Puts `payload` in the place of a body that has been read whole.
    pub fn replace(&mut self, payload: Bytes) {
        self.framing = Framing::Length(payload.len() as u64);
        self.buffered.clear();
        self.put_back(payload);
    }

    /// Has the payload pass through `transform`, after any earlier one. If that changes the length, set `framing`.
    pub fn transform(&mut self, transform: impl Transform + 'static) {
        self.stages.push_back(Stage { transform: Box::new(transform), input: Bytes::new() });
    }

    pub fn is_transformed(&self) -> bool {
        !self.stages.is_empty()
    }

    /// Whether all of it has come from the source.
    pub fn has_arrived(&self) -> bool {
        self.trailers.is_some() || matches!(&self.source, Some(Source::Http1(source)) if source.is_done())
    }

    /// Keeps the pieces that it gives out from here on, for [`rewind`](Self::rewind): all that is buffered, and up to
    /// `more` bytes of the rest.
    pub fn keep(&mut self, more: usize) -> Kept {
        let buffered: usize = self.buffered.iter().map(Bytes::len).sum();
        self.kept.insert(Kept::new(buffered + more)).clone()
    }

    /// Goes back to its start. False if that has not been kept.
    pub fn rewind(&mut self) -> bool {
        let Some(pieces) = self.kept.take().and_then(|kept| kept.take()) else {
            return !self.framing.has_body();
        };
        pieces.into_iter().rev().for_each(|piece| self.put_back(piece));
        true
    }

    /// After an upgrade, all that follows on the connection is the body.
    pub fn leave_http(&mut self) {
        if let Some(Source::Http1(source)) = &mut self.source {
            source.leave_http();
            self.framing = Framing::UntilClose;
            self.trailers = None;
        }
    }

    /// Ends when the client has stopped waiting for its decision.
    pub async fn sender_left(&mut self) {
        match &mut self.source {
            Some(source) => source.left().await,
            None => std::future::pending().await,
        }
    }

    /// Ends when the client has broken off an allowed request.
    pub async fn sender_broke_off(&mut self) {
        match &mut self.source {
            Some(source) => source.broken_off().await,
            None => std::future::pending().await,
        }
    }

    fn new(source: Option<Source<'a>>, framing: Framing) -> Self {
        Self {
            framing,
            buffered: VecDeque::new(),
            trailers: (source.is_none() || !framing.has_body()).then(Headers::default),
            source,
            drops_trailers: false,
            stages: VecDeque::new(),
            kept: None,
        }
    }

    fn passes_unread(&self) -> bool {
        self.trailers.is_none() && self.buffered.is_empty() && self.stages.is_empty() && self.kept.is_none()
    }

    /// The last stage that has input goes first, so that no stage's output piles up. Gives what leaves them all.
    fn advance_stages(&mut self) -> Result<Option<Bytes>, Reason> {
        while let Some(index) = self.stages.iter().rposition(|stage| !stage.input.is_empty()) {
            let Stage { transform, input } = &mut self.stages[index];
            let output = transform.piece(input)?;
            match self.stages.get_mut(index + 1) {
                Some(next) => next.input = output,
                None if output.is_empty() => {}
                None => return Ok(Some(output)),
            }
        }
        Ok(None)
    }

    async fn next_input(&mut self) -> Result<Option<Bytes>, Reason> {
        if let Some(payload) = self.buffered.pop_front() {
            return Ok(Some(payload));
        }
        let Some(source) = self.source.as_mut().filter(|_| self.trailers.is_none()) else { return Ok(None) };
        match source.next().await? {
            Piece::Data(payload) => return Ok(Some(payload)),
            Piece::End(_) if self.drops_trailers => self.trailers = Some(Headers::default()),
            Piece::End(mut trailers) => {
                trailers.remove_unfit_for_trailers();
                self.trailers = Some(trailers);
            }
        }
        Ok(None)
    }
}
