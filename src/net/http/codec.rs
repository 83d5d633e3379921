//! The two halves of a message's connection, whichever codec serves them.

use bytes::Bytes;

use super::piece::{Piece, Unanswered};
use super::{http1, http2};
use crate::net::{Carrier, Meter};
use crate::wire::Reason;
use crate::wire::http::{Destination, Framing, Headers, RequestHead, ResponseHead};

pub enum Source<'a> {
    Http1(http1::Source<'a>),
    Http2(http2::Source<'a>),
}

/// If it is dropped before its end, the message does not look complete to the peer.
pub enum Sink<'a> {
    Http1(http1::Sink<'a>),
    Http2(http2::Sink<'a>),
    /// It keeps the head of the response to a request of outgate's own, whose body only the filters read.
    Own(&'a mut Option<ResponseHead>),
}

/// Begins a request to an origin. Gives where the response comes from, and where the request's body goes.
pub async fn begin_request<'a>(
    carrier: &'a mut Carrier,
    head: &RequestHead,
    destination: &Destination,
    framing: Framing,
    meter: &'a dyn Meter,
) -> Result<(Source<'a>, Sink<'a>), Unanswered> {
    match carrier {
        Carrier::Bytes(upstream) => {
            let (from, to) = upstream.split(meter);
            let mut sink = http1::Sink::new(to);
            sink.request_head(head, destination, framing);
            Ok((Source::Http1(http1::Source::of_origin(from)), Sink::Http1(sink)))
        }
        Carrier::Http2(connection, _) => {
            let opening = http2::open(connection, head, destination, framing, meter);
            let (source, sink) = Box::pin(opening).await?;
            Ok((Source::Http2(source), Sink::Http2(sink)))
        }
    }
}

impl Source<'_> {
    /// Reads an origin's next head, which may be an interim one. `to_head` says that the method was HEAD.
    pub async fn response_head(&mut self, to_head: bool) -> Result<(ResponseHead, Framing), Unanswered> {
        match self {
            Self::Http1(source) => Ok(source.response_head(to_head).await?),
            Self::Http2(source) => source.response_head(to_head).await,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Piece, Reason> {
        match self {
            Self::Http1(source) => source.next().await,
            Self::Http2(source) => source.next().await,
        }
    }

    /// Ends when a client has stopped waiting for its decision. What it sends meanwhile is kept.
    pub(super) async fn left(&mut self) {
        match self {
            Self::Http1(source) => source.ended().await,
            Self::Http2(source) => source.broken_off().await,
        }
    }

    /// Ends when a client has broken off an allowed request.
    pub(super) async fn broken_off(&mut self) {
        match self {
            Self::Http1(source) => source.broken_off().await,
            Self::Http2(source) => source.broken_off().await,
        }
    }
}

impl Sink<'_> {
    pub(super) async fn interim(&mut self, head: &ResponseHead) -> Result<(), Reason> {
        match self {
            Self::Http1(sink) => sink.interim(head).await,
            Self::Http2(sink) => sink.interim(head),
            Self::Own(_) => Ok(()),
        }
    }

    pub(super) fn response_head(&mut self, head: &ResponseHead, framing: Framing) -> Result<(), Reason> {
        match self {
            Self::Http1(sink) => sink.response_head(head, framing),
            Self::Http2(sink) => sink.response_head(head, framing)?,
            Self::Own(kept) => **kept = Some(head.clone()),
        }
        Ok(())
    }

    pub(super) async fn data(&mut self, payload: Bytes) -> Result<(), Reason> {
        match self {
            Self::Http1(sink) => sink.data(payload).await,
            Self::Http2(sink) => sink.data(payload).await,
            Self::Own(_) => Ok(()),
        }
    }

    pub(super) async fn end(&mut self, trailers: &Headers) -> Result<(), Reason> {
        match self {
            Self::Http1(sink) => sink.end(trailers).await,
            Self::Http2(sink) => sink.end(trailers),
            Self::Own(_) => Ok(()),
        }
    }

    pub(super) async fn flush(&mut self) -> Result<(), Reason> {
        match self {
            Self::Http1(sink) => sink.flush().await,
            Self::Http2(_) | Self::Own(_) => Ok(()),
        }
    }

    /// Ends this direction of an upgraded connection, which only HTTP/1 has.
    pub async fn shut_down(&mut self) {
        if let Self::Http1(sink) = self {
            sink.shut_down().await;
        }
    }

    /// Whether the peer may have a part of the message.
    pub(super) fn has_begun(&self) -> bool {
        match self {
            Self::Http1(sink) => sink.has_begun(),
            Self::Http2(sink) => sink.has_begun(),
            Self::Own(_) => false,
        }
    }
}
