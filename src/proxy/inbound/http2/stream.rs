//! One stream, from its head to its end.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::{Response, StatusCode};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::pool::Pool;
use crate::net::http2::{self, StreamBody, StreamIn, StreamOut};
use crate::net::pieces::{Inflow, Outflow, Piece};
use crate::policy::Denial;
use crate::proxy::conn::ConnectionHandle;
use crate::proxy::inbound::bridge::{self, Answering, Asking};
use crate::proxy::inbound::reply::{self, Manner};
use crate::proxy::inspect::Preview;
use crate::proxy::pipeline::{self, Client, HttpRequest, InterceptedTunnel};
use crate::wire::Reason;
use crate::wire::http::{Framing, Headers, Method, RequestHead, ResponseHead, Version};

/// What the streams of one connection share.
pub(super) struct Shared {
    pub tunnel: InterceptedTunnel,
    pub pool: Pool,
    pub connection: Arc<ConnectionHandle>,
    /// How many hyper has not done with.
    pub streams: watch::Sender<usize>,
}

/// hyper holds it for as long as it serves the stream, so its drop tells the stream's task that the client is gone.
struct Open {
    shared: Arc<Shared>,
    _alive: oneshot::Receiver<()>,
}

struct Request {
    /// `None` once it has ended.
    body: Option<StreamIn>,
    seen: Vec<u8>,
    /// For all that the request rules read.
    deadline: Instant,
    alive: oneshot::Sender<()>,
}

struct Answer {
    /// `None` once the head has gone.
    response: Option<oneshot::Sender<Response<StreamBody>>>,
    body: Option<StreamOut>,
}

/// The stream has a task of its own, since hyper drops this future at a reset, and a request must reach its record.
pub(super) fn start(
    connection: &Client,
    shared: &Arc<Shared>,
    request: hyper::Request<Incoming>,
) -> impl Future<Output = io::Result<Response<StreamBody>>> + use<> {
    let ((respond, response), (alive, watched)) = (oneshot::channel(), oneshot::channel());
    let open = Open::new(shared.clone(), watched);
    if let Some(mut client) =
        Client::accept(&connection.proxy, shared.connection.peer, shared.connection.listener.clone())
    {
        client.via = connection.via;
        let (head, body) = read(request);
        let request =
            Request { body, seen: Vec::new(), deadline: Instant::now() + client.head_time(), alive };
        tokio::spawn(serve(
            client,
            shared.clone(),
            head,
            request,
            Answer { response: Some(respond), body: None },
        ));
    }
    async move {
        let mut response: Response<StreamBody> = response.await.map_err(io::Error::other)?;
        response.body_mut().guard = Some(Box::new(open));
        Ok(response)
    }
}

/// As HTTP/1 would have sent it, with `:authority` in an absolute URL, which must then be the tunnel's.
fn read(request: hyper::Request<Incoming>) -> (RequestHead, Option<StreamIn>) {
    let (parts, body) = request.into_parts();
    let mut headers = http2::fields_of(&parts.headers);
    let path = parts.uri.path_and_query().map_or("", |path| path.as_str());
    let target = parts
        .uri
        .authority()
        .map_or_else(|| path.to_owned(), |authority| format!("https://{authority}{path}"));
    if let Some(authority) = parts.uri.authority().filter(|_| !headers.contains("host")) {
        headers.push("Host", authority.as_str().as_bytes());
    }
    // RFC 9113 §8.2.3.
    if headers.all("cookie").nth(1).is_some() {
        headers.set("Cookie", &Vec::from_iter(headers.all("cookie")).join(&b"; "[..]));
    }
    if !body.is_end_stream() && !headers.contains("content-length") {
        headers.push("Transfer-Encoding", b"chunked");
    }
    let body = (!body.is_end_stream()).then_some(StreamIn { body, broken: Reason::ClientReset });
    (RequestHead { method: parts.method.to_string(), target, version: Version::Http11, headers }, body)
}

async fn serve(
    client: Client,
    shared: Arc<Shared>,
    mut head: RequestHead,
    mut request: Request,
    mut answer: Answer,
) {
    let Shared { tunnel, pool, streams, .. } = &*shared;
    let (framing, head_only) = (head.framing().unwrap_or(Framing::None), head.method == "HEAD");
    let asked = pipeline::Request { client: &client, claim: tunnel.claim(), method: Some(Method::of(&head)) };
    let turn = pool.turn().await;
    let (_, outcome) =
        HttpRequest::new(&mut head, &mut request, Some(&tunnel.destination)).open(asked, pool.take()).await;
    outcome.iter().for_each(|allowed| pool.reached(allowed.origin.share()));
    drop(turn);

    let denial = match outcome {
        Ok(allowed) => match bridge::exchange(
            allowed,
            head,
            framing,
            std::mem::take(&mut request.seen),
            &mut request,
            &mut answer,
        )
        .await
        {
            Ok(idle) => {
                return idle
                    .filter(|idle| idle.share().is_none())
                    .into_iter()
                    .for_each(|idle| pool.give_back(idle, *streams.borrow()));
            }
            Err(_) if answer.response.is_none() => return,
            Err(reason) => reason.into(),
        },
        Err(denial) => denial,
    };
    let refuse = async {
        // git reads no answer until it has sent everything.
        while denial.reply.is_some() && request.more().await == Ok(true) {
            request.seen.clear();
        }
        answer.refuse(&denial, tunnel, head_only).await
    };
    // If this fails, the stream is reset.
    let _ = timeout(client.head_time(), pin!(refuse)).await;
}

impl Open {
    fn new(shared: Arc<Shared>, alive: oneshot::Receiver<()>) -> Self {
        shared.count(|open| open + 1);
        Self { shared, _alive: alive }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.shared.count(|open| open - 1);
    }
}

impl Shared {
    /// A connection with streams is not idle. Each stream has an idle limit of its own.
    fn count(&self, change: fn(usize) -> usize) {
        self.streams.send_modify(|open| {
            *open = change(*open);
            self.connection.set_judging(*open > 0);
        });
    }
}

impl Inflow for Request {
    async fn next(&mut self) -> Result<Piece, Reason> {
        let Some(body) = &mut self.body else { return Ok(Piece::End(Headers::default())) };
        body.next().await.inspect(|piece| _ = self.body.take_if(|_| matches!(piece, Piece::End(_))))
    }
}

impl Asking for Request {
    async fn left(&mut self) {
        self.alive.closed().await;
    }
}

impl Preview for &mut Request {
    fn seen(&self) -> &[u8] {
        &self.seen
    }

    async fn more(&mut self) -> Result<bool, Reason> {
        Request::more(self).await
    }

    async fn client_left(&mut self) {
        self.left().await;
    }
}

impl Request {
    async fn more(&mut self) -> Result<bool, Reason> {
        let Piece::Data(data) =
            timeout_at(self.deadline, self.next()).await.or(Err(Reason::ClientTimeout))??
        else {
            return Ok(false);
        };
        self.seen.extend_from_slice(&data);
        Ok(true)
    }
}

impl Answer {
    /// The same response as in HTTP/1. With no status line, its code is in `Proxy-Status` and the body.
    async fn refuse(
        &mut self,
        denial: &Denial,
        tunnel: &InterceptedTunnel,
        head_only: bool,
    ) -> Result<(), Reason> {
        let mut whole = reply::refusal(
            denial,
            Some(&tunnel.destination.target),
            Manner { keep_alive: true, head_only, ends_at_close: false },
        );
        let (mut head, length) = ResponseHead::parse(&whole).ok().flatten().ok_or(Reason::InternalError)?;
        let body = whole.split_off(length);
        head.headers.remove_hop_by_hop(false);
        self.head(head, Framing::Length(body.len() as u64)).await?;
        self.send(Piece::Data(body.into())).await?;
        self.send(Piece::End(Headers::default())).await
    }
}

impl Answering for Answer {
    async fn head(&mut self, head: ResponseHead, framing: Framing) -> Result<(), Reason> {
        let (out, body) = http2::stream(framing, Reason::ClientReset);
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(head.status).or(Err(Reason::UpstreamInvalid))?;
        *response.headers_mut() = http2::map_of(&head.headers);
        self.body = Some(out);
        self.response.take().ok_or(Reason::InternalError)?.send(response).or(Err(Reason::ClientReset))
    }
}

impl Outflow for Answer {
    async fn send(&mut self, piece: Piece) -> Result<(), Reason> {
        self.body.as_mut().ok_or(Reason::InternalError)?.send(piece).await
    }
}
