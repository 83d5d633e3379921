//! HTTP/2 through hyper: its bodies as [`Piece`]s, its fields as outgate's, and a connection to an origin.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc;

use super::pieces::{Inflow, Metered, Outflow, Piece, pay_whole};
use super::stream::Stream;
use super::{Direction, Meter};
use crate::wire::Reason;
use crate::wire::http::{Destination, Framing, Headers, MAX_HEAD, RequestHead, ResponseHead};

/// What one stream, and one connection, may have received and not passed on.
pub const STREAM_WINDOW: u32 = 1 << 20;
pub const CONNECTION_WINDOW: u32 = 4 << 20;
/// What a status line, or a request line and Host, are counted as beside their text.
const LINE_OVERHEAD: usize = 20;

/// A connection to an origin that carries many requests. It closes once the last clone and stream are gone.
#[derive(Clone)]
pub struct Multiplexed(SendRequest<StreamBody>);

pub struct StreamIn {
    pub body: Incoming,
    /// The blame for a reset.
    pub broken: Reason,
}

pub struct StreamOut {
    /// `None` if there is no body.
    pieces: Option<mpsc::Sender<Piece>>,
    broken: Reason,
}

/// What hyper sends. If its [`StreamOut`] is dropped before the end, the stream is reset.
pub struct StreamBody {
    /// `None` at the end.
    pieces: Option<mpsc::Receiver<Piece>>,
    /// Dropped once hyper has done with the body.
    pub guard: Option<Box<dyn Send + Sync>>,
}

pub fn stream(framing: Framing, broken: Reason) -> (StreamOut, StreamBody) {
    let (sender, receiver) = framing.has_body().then(|| mpsc::channel(1)).unzip();
    (StreamOut { pieces: sender, broken }, StreamBody { pieces: receiver, guard: None })
}

pub fn fields_of(map: &HeaderMap) -> Headers {
    let mut fields = Headers::default();
    map.iter().for_each(|(name, value)| fields.push(name.as_str(), value.as_bytes()));
    fields
}

/// Values are marked as sensitive, so that no table of header compression keeps a secret for a guess to match.
pub fn map_of(fields: &Headers) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in fields.iter() {
        if let (Ok(name), Ok(mut value)) = (HeaderName::from_bytes(name), HeaderValue::from_bytes(value)) {
            value.set_sensitive(true);
            map.append(name, value);
        }
    }
    map
}

impl Multiplexed {
    pub(super) async fn handshake(stream: Stream) -> io::Result<Self> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        builder.max_header_list_size(MAX_HEAD as u32);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// The only way to use it. Gives where the request's body goes, and the response.
    pub async fn request<'a>(
        &mut self,
        head: &RequestHead,
        Destination { target, .. }: &Destination,
        framing: Framing,
        meter: &'a dyn Meter,
    ) -> Result<
        (
            Metered<'a, StreamOut>,
            impl Future<Output = Result<(ResponseHead, Framing, Metered<'a, StreamIn>), Reason>> + use<'a>,
        ),
        Reason,
    > {
        let mut fields = map_of(&head.headers);
        ["host", "content-length"].into_iter().for_each(|name| _ = fields.remove(name));
        if let Framing::Length(length) = framing {
            fields.insert("content-length", length.into());
        }
        // gRPC servers want to hear that every hop passes trailers on.
        if head.headers.all("content-type").any(|media_type| media_type.starts_with(b"application/grpc")) {
            fields.insert("te", HeaderValue::from_static("trailers"));
        }
        let authority = if target.port == 443 { target.host.to_string() } else { target.to_string() };
        let url =
            hyper::Uri::builder().scheme("https").authority(&*authority).path_and_query(&head.target).build();
        let (up, body) = stream(framing, Reason::UpstreamReset);
        let request = hyper::Request::builder()
            .method(&*head.method)
            .uri(url.or(Err(Reason::RequestInvalid))?)
            .body(body);
        let mut request = request.or(Err(Reason::RequestInvalid))?;
        *request.headers_mut() = fields;

        let length = head.method.len()
            + head.target.len()
            + authority.len()
            + head.headers.encoded_len()
            + LINE_OVERHEAD;
        pay_whole(meter, Direction::Up, length).await?;
        let (response, to_head) = (self.0.send_request(request), head.method == "HEAD");
        let response = async move {
            let (parts, body) = response.await.or(Err(Reason::UpstreamReset))?.into_parts();
            let head = ResponseHead::new(
                parts.status.as_u16(),
                parts.status.canonical_reason().unwrap_or_default(),
                fields_of(&parts.headers),
            );
            pay_whole(meter, Direction::Down, head.headers.encoded_len() + LINE_OVERHEAD).await?;
            let framing = match head.framing(to_head).or(Err(Reason::UpstreamInvalid))? {
                Framing::UntilClose if body.is_end_stream() => Framing::Length(0),
                Framing::UntilClose => Framing::Chunked,
                known => known,
            };
            Ok((
                head,
                framing,
                Metered { body: StreamIn { body, broken: Reason::UpstreamReset }, meter, rest: Bytes::new() },
            ))
        };
        Ok((Metered { body: up, meter, rest: Bytes::new() }, response))
    }
}

impl Inflow for StreamIn {
    async fn next(&mut self) -> Result<Piece, Reason> {
        match self.body.frame().await.transpose().or(Err(self.broken))?.map(Frame::into_data) {
            Some(Ok(data)) => Ok(Piece::Data(data)),
            Some(Err(trailers)) => Ok(Piece::End(trailers.trailers_ref().map(fields_of).unwrap_or_default())),
            // hyper takes some resets for an end.
            None if self.body.is_end_stream() => Ok(Piece::End(Headers::default())),
            None => Err(self.broken),
        }
    }
}

impl Outflow for StreamOut {
    async fn send(&mut self, piece: Piece) -> Result<(), Reason> {
        let Some(pieces) = &self.pieces else { return Ok(()) };
        pieces.send(piece).await.or(Err(self.broken))
    }
}

impl Body for StreamBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(pieces) = &mut self.pieces else { return Poll::Ready(None) };
        Poll::Ready(match ready!(pieces.poll_recv(cx)) {
            Some(Piece::Data(data)) => Some(Ok(Frame::data(data))),
            Some(Piece::End(trailers)) => {
                self.pieces = None;
                Some(map_of(&trailers)).filter(|map| !map.is_empty()).map(|map| Ok(Frame::trailers(map)))
            }
            None => Some(Err(io::ErrorKind::ConnectionAborted.into())),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_none()
    }
}
