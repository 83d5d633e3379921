//! The codec for HTTP/2.
//!
//! A connection to an origin carries many flows, so each is metered here and not at the socket. A head counts as much
//! as it would in HTTP/1.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue, TE};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::multiplexed::Multiplexed;
use super::piece::{Piece, Unanswered};
use crate::net::{Direction, Meter};
use crate::wire::Reason;
use crate::wire::http::{Destination, Framing, Headers, RequestHead, ResponseHead};

/// A status line, or a request line and Host, count as this much beside their text.
const LINE_OVERHEAD: usize = 20;

pub struct Source<'a> {
    receiving: Receiving,
    /// `h2` tells of a reset on the sending half.
    sending: Arc<Mutex<Sending>>,
    /// This has come from the origin, and is not paid for yet.
    unpaid: Bytes,
    peer: Remote<'a>,
}

pub struct Sink<'a> {
    sending: Arc<Mutex<Sending>>,
    has_ended: bool,
    peer: Remote<'a>,
    /// This is the stream's place among those that the origin allows.
    _place: Option<OwnedSemaphorePermit>,
}

enum Receiving {
    Head(ResponseFuture),
    Body(RecvStream),
}

enum Sending {
    Head(SendResponse<Bytes>),
    Body(SendStream<Bytes>),
}

#[derive(Clone, Copy)]
enum Remote<'a> {
    Client,
    Origin(&'a dyn Meter),
}

/// Takes up a stream that a client has opened.
pub fn accept(
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
) -> (RequestHead, Source<'static>, Sink<'static>) {
    let (parts, body) = request.into_parts();
    let mut headers = fields_of(&parts.headers);
    // A client may split its cookies, and an origin of HTTP/1 reads only one field (RFC 9113 §8.2.3).
    if headers.all("cookie").nth(1).is_some() {
        headers.set("Cookie", &Vec::from_iter(headers.all("cookie")).join(&b"; "[..]));
    }
    let authority = parts.uri.authority().map(|authority| authority.as_str());
    let path = parts.uri.path_and_query().map_or("", |path| path.as_str());
    let head = RequestHead::of_http2(parts.method.as_str(), authority, path, headers, !body.is_end_stream());
    let (source, sink) = halves(Receiving::Body(body), Sending::Head(respond), Remote::Client);
    (head, source, sink)
}

/// Opens a stream to an origin. It waits while the origin has as many as it allows.
pub async fn open<'a>(
    connection: &mut Multiplexed,
    head: &RequestHead,
    destination: &Destination,
    framing: Framing,
    meter: &'a dyn Meter,
) -> Result<(Source<'a>, Sink<'a>), Unanswered> {
    let authority = destination.authority().to_string();
    let scheme = if destination.secure { "https" } else { "http" };
    let url = http::Uri::builder().scheme(scheme).authority(&*authority).path_and_query(&*head.target);
    let request =
        http::Request::builder().method(&*head.method).uri(url.build().or(Err(Reason::RequestInvalid))?);
    let mut request = request.body(()).or(Err(Reason::RequestInvalid))?;
    *request.headers_mut() = request_fields(&head.headers, framing);

    let (mut sender, place) = connection.next_stream().await.ok_or(Unanswered::Unprocessed)?;
    let peer = Remote::Origin(meter);
    let text = head.method.len() + head.target.len() + authority.len() + head.headers.encoded_len();
    peer.pay_whole(Direction::Up, text + LINE_OVERHEAD).await?;
    let has_ended = !framing.has_body();
    let (response, body) = sender.send_request(request, has_ended).or(Err(Unanswered::Unprocessed))?;
    let (source, sink) = halves(Receiving::Head(response), Sending::Body(body), peer);
    Ok((source, Sink { has_ended, _place: Some(place), ..sink }))
}

impl Source<'_> {
    pub async fn response_head(&mut self, to_head: bool) -> Result<(ResponseHead, Framing), Unanswered> {
        let Receiving::Head(response) = &mut self.receiving else { return Err(Reason::InternalError.into()) };
        let mut has_ended = false;
        let parts = match poll_fn(|cx| response.poll_informational(cx)).await {
            Some(interim) => interim.map_err(unanswered)?.into_parts().0,
            None => {
                let (parts, body) = response.await.map_err(unanswered)?.into_parts();
                has_ended = body.is_end_stream();
                self.receiving = Receiving::Body(body);
                parts
            }
        };
        let phrase = parts.status.canonical_reason().unwrap_or_default();
        let head = ResponseHead::new(parts.status.as_u16(), phrase, fields_of(&parts.headers));
        self.peer.pay_whole(Direction::Down, head.headers.encoded_len() + LINE_OVERHEAD).await?;
        let framing = match head.framing(to_head).or(Err(Reason::UpstreamInvalid))? {
            Framing::UntilClose if has_ended => Framing::Length(0),
            Framing::UntilClose => Framing::Chunked,
            known => known,
        };
        Ok((head, framing))
    }

    pub async fn next(&mut self) -> Result<Piece, Reason> {
        let Receiving::Body(body) = &mut self.receiving else { return Err(Reason::InternalError) };
        let broken = self.peer.broken();
        while self.unpaid.is_empty() {
            let Some(data) = body.data().await else {
                let trailers = body.trailers().await.or(Err(broken))?;
                let trailers = trailers.as_ref().map(fields_of).unwrap_or_default();
                self.peer.pay_whole(Direction::Down, trailers.encoded_len()).await?;
                return Ok(Piece::End(trailers));
            };
            self.unpaid = data.or(Err(broken))?;
            body.flow_control().release_capacity(self.unpaid.len()).or(Err(broken))?;
        }
        let paid = self.peer.pay(Direction::Down, self.unpaid.len()).await?;
        Ok(Piece::Data(self.unpaid.split_to(paid)))
    }

    pub async fn broken_off(&mut self) {
        let poll_reset = |cx: &mut Context<'_>| match &mut *self.sending.lock() {
            Sending::Head(respond) => respond.poll_reset(cx).map(drop),
            Sending::Body(body) => body.poll_reset(cx).map(drop),
        };
        poll_fn(poll_reset).await;
    }
}

impl Sink<'_> {
    pub fn interim(&mut self, head: &ResponseHead) -> Result<(), Reason> {
        let Sending::Head(respond) = &mut *self.sending.lock() else { return Err(Reason::InternalError) };
        respond.send_informational(response_of(head)?).or(Err(self.peer.broken()))
    }

    pub fn response_head(&mut self, head: &ResponseHead, framing: Framing) -> Result<(), Reason> {
        let mut response = response_of(head)?;
        match framing {
            // A gRPC reply that has only a head must not gain a length.
            Framing::Length(0) if !head.headers.contains("content-length") => {}
            Framing::Length(length) => drop(response.headers_mut().insert(CONTENT_LENGTH, length.into())),
            Framing::Chunked | Framing::UntilClose => drop(response.headers_mut().remove(CONTENT_LENGTH)),
            Framing::None => {}
        }
        let sending = &mut *self.sending.lock();
        let Sending::Head(respond) = sending else { return Err(Reason::InternalError) };
        self.has_ended = !framing.has_body();
        *sending =
            Sending::Body(respond.send_response(response, self.has_ended).or(Err(self.peer.broken()))?);
        Ok(())
    }

    /// It hands over only what the peer's window has room for, so nothing piles up in the connection.
    pub async fn data(&mut self, mut payload: Bytes) -> Result<(), Reason> {
        while !payload.is_empty() {
            let room = poll_fn(|cx| self.poll_room(cx, payload.len())).await?;
            let paid = self.peer.pay(Direction::Up, room).await?;
            self.send(|body| body.send_data(payload.split_to(paid), false))?;
        }
        Ok(())
    }

    pub fn end(&mut self, trailers: &Headers) -> Result<(), Reason> {
        if std::mem::replace(&mut self.has_ended, true) {
            Ok(())
        } else if trailers.is_empty() {
            self.send(|body| body.send_data(Bytes::new(), true))
        } else {
            self.send(|body| body.send_trailers(map_of(trailers)))
        }
    }

    /// A stream that is only dropped is reset with CANCEL, which gRPC reports as the caller's own doing.
    pub fn abort(&mut self) {
        if let Sending::Body(body) = &mut *self.sending.lock() {
            body.send_reset(h2::Reason::INTERNAL_ERROR);
        }
    }

    pub fn has_begun(&self) -> bool {
        matches!(*self.sending.lock(), Sending::Body(_))
    }

    fn poll_room(&self, cx: &mut Context<'_>, wanted: usize) -> Poll<Result<usize, Reason>> {
        let Sending::Body(body) = &mut *self.sending.lock() else {
            return Poll::Ready(Err(Reason::InternalError));
        };
        body.reserve_capacity(wanted);
        let room = match body.capacity() {
            0 => ready!(body.poll_capacity(cx)).and_then(Result::ok).ok_or(self.peer.broken())?,
            room => room,
        };
        Poll::Ready(Ok(room.min(wanted)))
    }

    fn send(
        &self,
        frame: impl FnOnce(&mut SendStream<Bytes>) -> Result<(), h2::Error>,
    ) -> Result<(), Reason> {
        let Sending::Body(body) = &mut *self.sending.lock() else { return Err(Reason::InternalError) };
        frame(body).or(Err(self.peer.broken()))
    }
}

impl Remote<'_> {
    fn broken(self) -> Reason {
        match self {
            Self::Client => Reason::ClientReset,
            Self::Origin(_) => Reason::UpstreamReset,
        }
    }

    /// Gives how many of the `wanted` bytes may pass.
    async fn pay(self, direction: Direction, wanted: usize) -> Result<usize, Reason> {
        let Self::Origin(meter) = self else { return Ok(wanted) };
        poll_fn(|cx| meter.pass(cx.waker(), direction, wanted, &mut |allowed| Poll::Ready(Ok(allowed)))).await
    }

    /// A head cannot pass in part. One that does not fit uses up the budget, as it would in HTTP/1.
    async fn pay_whole(self, direction: Direction, mut bytes: usize) -> Result<(), Reason> {
        while bytes > 0 {
            bytes -= self.pay(direction, bytes).await?;
        }
        Ok(())
    }
}

fn halves(receiving: Receiving, sending: Sending, peer: Remote<'_>) -> (Source<'_>, Sink<'_>) {
    let sending = Arc::new(Mutex::new(sending));
    let source = Source { receiving, sending: sending.clone(), unpaid: Bytes::new(), peer };
    (source, Sink { sending, has_ended: false, peer, _place: None })
}

/// `h2` gives a peer's GOAWAY only to the streams above the last one that it names.
fn unanswered(error: h2::Error) -> Unanswered {
    let is_refused = error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
    if is_refused && error.is_remote() { Unanswered::Unprocessed } else { Reason::UpstreamReset.into() }
}

fn request_fields(headers: &Headers, framing: Framing) -> HeaderMap {
    let mut fields = map_of(headers);
    fields.remove(CONNECTION);
    fields.remove(HOST);
    fields.remove(CONTENT_LENGTH);
    if let Framing::Length(length) = framing {
        fields.insert(CONTENT_LENGTH, length.into());
    }
    // gRPC servers want to hear that every hop passes trailers on.
    if headers.all("content-type").any(|media_type| media_type.starts_with(b"application/grpc")) {
        fields.insert(TE, HeaderValue::from_static("trailers"));
    }
    fields
}

fn response_of(head: &ResponseHead) -> Result<http::Response<()>, Reason> {
    let mut response = http::Response::new(());
    *response.status_mut() = http::StatusCode::from_u16(head.status).or(Err(Reason::UpstreamInvalid))?;
    *response.headers_mut() = map_of(&head.headers);
    Ok(response)
}

fn fields_of(map: &HeaderMap) -> Headers {
    let text = map.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let mut fields = Headers::with_capacity(map.len(), text);
    for (name, value) in map {
        fields.push(name.as_str(), value.as_bytes());
    }
    fields
}

/// Values are marked as sensitive, so that no table of header compression keeps a secret for a guess to match.
fn map_of(fields: &Headers) -> HeaderMap {
    let mut map = HeaderMap::with_capacity(fields.len() + 1);
    for (name, value) in fields.iter() {
        if let (Ok(name), Ok(mut value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
            value.set_sensitive(true);
            map.append(name, value);
        }
    }
    map
}
