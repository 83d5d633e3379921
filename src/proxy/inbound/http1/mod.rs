//! HTTP/1: a client's connection, request by request, until it closes or becomes a relay.

mod body;
mod exchange;
mod filtered;
mod forward;
mod head;
mod to_http2;

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use self::body::{Body, Peek};
use super::looping;
use super::reply::{self, Manner};
use super::tunnel::{self, Next};
use crate::net::{Link, Upstream};
use crate::policy::Denial;
use crate::proxy::pipeline::{
    self, Claim, Client, HttpRequest, IdleUpstream, InterceptedTunnel, OpenFlow, Request,
};
use crate::state::Credentials;
use crate::wire::http::{Method, RequestHead};
use crate::wire::{Limit, Reason, Target};

/// How long a client's further bytes are read and dropped after the last reply.
const LINGER: Duration = Duration::from_secs(2);
/// How many 407s one connection gets.
const MAX_CHALLENGES: u8 = 4;

pub(super) struct Http1Connection<'a> {
    client: &'a Client,
    link: Link,
    /// The tunnel that requests now come through.
    tunnel: Option<InterceptedTunnel>,
    /// The connection to the last origin, for the next request.
    idle: Option<IdleUpstream>,
    challenges: u8,
}

impl<'a> Http1Connection<'a> {
    pub fn new(client: &'a Client, link: Link) -> Self {
        Self { client, link, tunnel: None, idle: None, challenges: 0 }
    }

    /// Goes on from what the connection's first request came to. Gives the two ends if they are to be
    /// relayed from here on.
    pub async fn run(mut self, mut next: Next) -> Option<Box<(Link, Upstream, OpenFlow)>> {
        loop {
            match next {
                Next::Request => {}
                Next::Relay(upstream, flow) => return Some(Box::new((self.link, upstream, flow))),
                Next::Intercept(intercepted) => {
                    let (tunnel, idle, handshake) = *intercepted;
                    (self.tunnel, self.idle) = (Some(tunnel), Some(idle));
                    if let Some(handshake) = handshake {
                        self.link = Box::pin(handshake.accept(self.link, self.client.head_time())).await?;
                    }
                    if let Some(tunnel) = self.tunnel.take_if(|_| self.link.is_http2()) {
                        Box::pin(super::http2::serve(self.client, self.link, tunnel, self.idle)).await;
                        return None;
                    }
                }
                Next::RefuseInside(refused) => {
                    let (denial, target) = &*refused;
                    self.link = Box::pin(looping::refuse(self.client, self.link, denial, target)).await?;
                    next = Next::Linger;
                    continue;
                }
                Next::Reset => {
                    self.link.reset_on_close();
                    return None;
                }
                Next::Close if !self.link.is_tls() => return None,
                Next::Close | Next::Linger => {
                    self.idle = None;
                    // The connection closes however this ends.
                    let _ = timeout(LINGER, linger(&mut self.link)).await;
                    return None;
                }
            }
            next = self.serve_one(None).await;
        }
    }

    /// The rarer paths are boxed, so that a tunnel's set-up takes no room for them.
    pub async fn serve_one(&mut self, deadline: Option<Instant>) -> Next {
        match head::read(self.client, &mut self.link, deadline).await {
            Ok(None) => Next::Close,
            Ok(Some(head)) => match super::proof::asked_for(self.client, &head) {
                Some(proof) => Box::pin(super::proof::answer(proof, self.client, &mut self.link, head)).await,
                None if head.is_connect() && self.tunnel.is_none() => self.connect(head).await,
                None => Box::pin(self.forward(head)).await,
            },
            Err(fault) => Box::pin(self.reject_unreadable(fault)).await,
        }
    }

    async fn connect(&mut self, head: RequestHead) -> Next {
        self.idle = None;
        let request = self.request(Some(&head));
        let target = head.connect_target().map(|target| self.client.proxy.behind_stand_in(target));
        let denial = match head.framing().and(target.as_ref().map_err(|invalid| *invalid)) {
            Ok(target) => match tunnel::open(request, target, &mut self.link, reply::ESTABLISHED).await {
                Ok(next) => return next,
                Err(denial) => denial,
            },
            Err(invalid) => Box::pin(pipeline::reject(request, target.as_ref().ok(), invalid.into())).await,
        };
        if denial.is_repeated
            && looping::is_prone(&head)
            && let Ok(target) = target
        {
            return Next::RefuseInside(Box::new((denial, target)));
        }
        // git and Maven answer a challenge on the same socket. But bytes that were sent early for the
        // tunnel must never be taken for that answer.
        let nothing_follows = self.link.unread().is_empty() && head.framing().is_ok();
        let keep_alive = denial.reason.status() == 407 && head.keeps_alive() && nothing_follows;
        let manner = Manner { keep_alive, head_only: false, ends_at_close: looping::is_prone(&head) };
        match self.refuse(&denial, target.as_ref().ok(), manner).await {
            Next::Linger if nothing_follows => Next::Close,
            next => next,
        }
    }

    async fn forward(&mut self, mut head: RequestHead) -> Next {
        let (request, mut body) = (self.request(Some(&head)), Body::of(&head));
        let manner =
            Manner { keep_alive: head.keeps_alive(), head_only: head.method == "HEAD", ends_at_close: false };
        let peek = Peek::new(&mut self.link, &mut body, self.client.head_time());
        let tunnel = self.tunnel.as_ref().map(|tunnel| &tunnel.destination);
        let (destination, outcome) =
            HttpRequest::new(&mut head, peek, tunnel).open(request, self.idle.take()).await;

        let (denial, keep_alive) = match outcome {
            Ok(allowed) => {
                match forward::send(&mut self.link, allowed, head, body, manner, &mut self.idle).await {
                    Ok(next) => return next,
                    Err(reason) => (reason.into(), false),
                }
            }
            Err(denial) => {
                if denial.reply.is_some() {
                    // git reads no answer until it has sent everything. If this fails, the connection lingers.
                    let rest = Peek::new(&mut self.link, &mut body, self.client.head_time()).drain();
                    let _ = self.client.connection.switch.unless_cut(pin!(rest)).await;
                }
                (denial, manner.keep_alive && body.is_read())
            }
        };
        let target = destination.map(|destination| destination.target);
        self.refuse(&denial, target.as_ref(), Manner { keep_alive, ..manner }).await
    }

    pub async fn reject_unreadable(&mut self, fault: Denial) -> Next {
        let target = self.tunnel.as_ref().map(|tunnel| tunnel.destination.target.clone());
        let denial = pipeline::reject(self.request(None), target.as_ref(), fault).await;
        self.refuse(&denial, target.as_ref(), Manner::CLOSING).await
    }

    fn request(&self, head: Option<&RequestHead>) -> Request<'a> {
        let claim = match &self.tunnel {
            Some(tunnel) => tunnel.claim(),
            None => head.map_or(Claim::Unread, claim_of),
        };
        Request { client: self.client, claim, method: head.map(Method::of) }
    }

    /// `wanted` says whether the connection could go on afterwards.
    async fn refuse(&mut self, denial: &Denial, target: Option<&Target>, wanted: Manner) -> Next {
        let status = denial.reason.status();
        self.challenges += u8::from(status == 407);
        let keep_alive = wanted.keep_alive
            && !matches!(status, 400 | 408 | 431)
            && !matches!(denial.reason, Reason::HostMismatch | Reason::OverLimit(Limit::Connections))
            && self.challenges < MAX_CHALLENGES
            && !self.client.is_waiting()
            && self.client.connection.switch.reason().is_none();
        let reply = reply::refusal(denial, target, Manner { keep_alive, ..wanted });
        match tunnel::say(self.client, &mut self.link, &reply).await {
            Ok(()) if keep_alive => Next::Request,
            Ok(()) => Next::Linger,
            Err(_) => Next::Close,
        }
    }
}

fn claim_of(head: &RequestHead) -> Claim {
    let mut fields = head.headers.all("proxy-authorization");
    match (fields.next(), fields.next()) {
        (None, _) => Claim::Nothing,
        (Some(field), None) => Credentials::parse(field).map_or(Claim::Malformed, Claim::Token),
        (Some(_), Some(_)) => Claim::Malformed,
    }
}

async fn linger(link: &mut Link) -> Result<(), Reason> {
    let (mut from, mut to) = link.split();
    to.finish().await?;
    while from.fill().await? {
        from.consume(from.unread().len());
    }
    Ok(())
}
