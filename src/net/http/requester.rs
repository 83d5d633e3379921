//! The client's end of one exchange.

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;

use super::body::{Body, carry};
use super::codec::{Sink, Source};
use super::{http1, http2};
use crate::net::Link;
use crate::wire::Reason;
use crate::wire::http::{Framing, Headers, RequestHead, ResponseHead, Version};

pub struct Requester<'a> {
    pub body: Body<'a>,
    pub responder: Responder<'a>,
}

/// Where the response goes.
pub struct Responder<'a> {
    sink: Sink<'a>,
    version: Version,
    keeps_alive: bool,
    awaits_continue: bool,
    ends_at_close: bool,
}

pub struct Response<'a> {
    pub head: ResponseHead,
    pub body: Body<'a>,
}

impl<'a> Requester<'a> {
    /// `head` has just been read from `link`.
    pub fn of_http1(link: &'a mut Link, head: &RequestHead) -> Self {
        // A head whose framing is invalid is refused before its body matters, and that body never ends.
        let framing = head.framing().unwrap_or(Framing::UntilClose);
        let (from, to) = link.split();
        let source = Source::Http1(http1::Source::of_client(from, framing));
        Self::new(head, framing, source, Sink::Http1(http1::Sink::new(to)))
    }

    pub fn of_http2(request: http::Request<RecvStream>, respond: SendResponse<Bytes>) -> (RequestHead, Self) {
        let (head, source, sink) = http2::accept(request, respond);
        let framing = head.framing().unwrap_or(Framing::Chunked);
        let requester = Self::new(&head, framing, Source::Http2(source), Sink::Http2(sink));
        (head, requester)
    }

    /// outgate itself asks, and the response's head goes to `kept`.
    pub fn own(kept: &'a mut Option<ResponseHead>) -> Self {
        let responder = Responder {
            sink: Sink::Own(kept),
            version: Version::Http11,
            keeps_alive: true,
            awaits_continue: false,
            ends_at_close: false,
        };
        Self { body: Body::none(), responder }
    }

    fn new(head: &RequestHead, framing: Framing, source: Source<'a>, sink: Sink<'a>) -> Self {
        let responder = Responder {
            sink,
            version: head.version,
            keeps_alive: head.keeps_alive(),
            awaits_continue: framing.has_body() && head.expects_continue(),
            ends_at_close: false,
        };
        Self { body: Body::of_request(source, framing), responder }
    }
}

impl Responder<'_> {
    pub fn awaits_continue(&self) -> bool {
        self.awaits_continue
    }

    /// Tells a client that waits for it to send its body.
    pub async fn invite(&mut self) -> Result<(), Reason> {
        if !std::mem::take(&mut self.awaits_continue) {
            return Ok(());
        }
        self.interim(ResponseHead::new(100, "Continue", Headers::default())).await
    }

    pub async fn interim(&mut self, head: ResponseHead) -> Result<(), Reason> {
        if self.version == Version::Http10 { Ok(()) } else { Box::pin(self.sink.interim(&head)).await }
    }

    /// Has the client's connection close after the response, if it speaks HTTP/1.
    pub fn close_afterwards(&mut self) {
        self.keeps_alive = false;
    }

    /// Sends the final response, in a framing that the client can read.
    pub async fn respond(&mut self, mut head: ResponseHead, body: &mut Body<'_>) -> Result<(), Reason> {
        let framing = match (body.framing, self.version) {
            (Framing::Chunked, Version::Http10) => Framing::UntilClose,
            (framing, _) => framing,
        };
        self.ends_at_close = framing == Framing::UntilClose;
        self.keeps_alive &= !self.ends_at_close;
        match (self.version, self.keeps_alive) {
            (Version::Http2, _) | (Version::Http11, true) => {}
            (Version::Http10, true) => head.headers.push("Connection", b"keep-alive"),
            (_, false) => head.headers.push("Connection", b"close"),
        }
        self.sink.response_head(&head, framing)?;
        carry(body, &mut self.sink).await
    }

    /// Sends a 101, after which the connection no longer speaks HTTP.
    pub async fn switch(&mut self, head: ResponseHead) -> Result<(), Reason> {
        self.sink.response_head(&head, Framing::None)?;
        self.sink.flush().await
    }

    /// Passes on what the origin sends after a 101, and then its end.
    pub async fn relay(&mut self, body: &mut Body<'_>) -> Result<(), Reason> {
        carry(body, &mut self.sink).await?;
        self.sink.shut_down().await;
        Ok(())
    }

    /// Breaks off the response. In HTTP/1 it is the caller that must close the connection.
    pub fn abort(&mut self) {
        if let Sink::Http2(sink) = &mut self.sink {
            sink.abort();
        }
    }

    /// Whether it is too late for a reply of outgate's own.
    pub fn has_begun(&self) -> bool {
        self.sink.has_begun()
    }

    pub fn keeps_alive(&self) -> bool {
        self.keeps_alive
    }

    /// Whether the client would take a close for the response's end.
    pub fn ends_at_close(&self) -> bool {
        self.ends_at_close
    }
}
