//! The requests of a client that speaks HTTP/1.

use std::ops::ControlFlow;

use tokio::time::Instant;

use super::reply::{self, Manner};
use super::tunnel::{self, Next};
use super::{head, looping, proof};
use crate::net::Link;
use crate::net::http::Requester;
use crate::policy::Denial;
use crate::proxy::exchange::{self, Ending, Refusal};
use crate::proxy::pipeline::{self, Caller, Claim, Client, InterceptedTunnel, Pool};
use crate::store::Credentials;
use crate::wire::http::{Method, RequestHead};
use crate::wire::{Limit, Reason, Target};

/// One connection gets this many 407s.
const MAX_CHALLENGES: u8 = 4;

/// What lasts from one request on a connection to the next.
pub(super) struct Http1<'a> {
    client: &'a Client,
    /// This is the tunnel that requests now come through.
    tunnel: Option<InterceptedTunnel>,
    pool: Pool,
    challenges: u8,
}

impl<'a> Http1<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, tunnel: None, pool: Pool::default(), challenges: 0 }
    }

    pub fn enter(&mut self, tunnel: InterceptedTunnel, pool: Pool) {
        self.tunnel = Some(tunnel);
        self.pool = pool;
    }

    /// The paths other than CONNECT are boxed, so that a tunnel's set-up takes no room for them.
    pub async fn serve(&mut self, link: &mut Link, deadline: Option<Instant>) -> Next {
        let mut read = head::read(self.client, link, deadline).await;
        loop {
            let head = match read {
                Ok(Some(head)) => head,
                Ok(None) => return Next::Close,
                Err(fault) => return Box::pin(self.reject_unreadable(link, fault)).await,
            };
            if let Some(asked) = proof::asked_for(self.client, &head) {
                return Box::pin(proof::answer(asked, self.client, link, head)).await;
            }
            if self.opens_tunnel(&head) {
                return self.connect(link, head).await;
            }
            match Box::pin(self.forward_each(link, head)).await {
                ControlFlow::Continue(other) => read = other,
                ControlFlow::Break(next) => return next,
            }
        }
    }

    pub async fn reject_unreadable(&mut self, link: &mut Link, fault: Denial) -> Next {
        let target = self.tunnel.as_ref().map(|tunnel| tunnel.destination.target.clone());
        let denial = pipeline::reject(self.caller(None), target.as_ref(), fault).await;
        self.refuse(link, &denial, target.as_ref(), Manner::CLOSING).await
    }

    async fn connect(&mut self, link: &mut Link, head: RequestHead) -> Next {
        self.pool = Pool::default();
        let caller = self.caller(Some(&head));
        let target = head.connect_target().map(|target| self.client.proxy.behind_stand_in(target));
        let denial = match head.framing().and(target.as_ref().map_err(|invalid| *invalid)) {
            Ok(target) => match tunnel::open(caller, target, link, reply::ESTABLISHED).await {
                Ok(next) => return next,
                Err(denial) => denial,
            },
            Err(invalid) => Box::pin(pipeline::reject(caller, target.as_ref().ok(), invalid.into())).await,
        };
        if denial.is_repeated
            && looping::is_prone(&head)
            && let Ok(target) = target
        {
            return Next::RefuseInside(Box::new((denial, target)));
        }
        // git and Maven answer a challenge on the same socket. But bytes that were sent early for the
        // tunnel must never be taken for that answer.
        let nothing_follows = link.unread().is_empty() && head.framing().is_ok();
        let keep_alive = denial.reason.status() == 407 && head.keeps_alive() && nothing_follows;
        let manner = Manner { keep_alive, head_only: false, ends_at_close: looping::is_prone(&head) };
        match self.refuse(link, &denial, target.as_ref().ok(), manner).await {
            Next::Linger if nothing_follows => Next::Close,
            next => next,
        }
    }

    /// Forwards one request after another, so that the room for them is set aside once. It goes on to give the first
    /// thing that it reads and cannot forward.
    async fn forward_each(
        &mut self,
        link: &mut Link,
        mut head: RequestHead,
    ) -> ControlFlow<Next, Result<Option<RequestHead>, Denial>> {
        loop {
            match self.forward(link, head).await {
                Next::Request => {}
                next => return ControlFlow::Break(next),
            }
            head = match head::read(self.client, link, None).await {
                Ok(Some(head))
                    if !self.opens_tunnel(&head) && proof::asked_for(self.client, &head).is_none() =>
                {
                    head
                }
                other => return ControlFlow::Continue(other),
            };
        }
    }

    fn opens_tunnel(&self, head: &RequestHead) -> bool {
        head.is_connect() && self.tunnel.is_none()
    }

    async fn forward(&mut self, link: &mut Link, head: RequestHead) -> Next {
        let caller = self.caller(Some(&head));
        let tunnel = self.tunnel.as_ref().map(|tunnel| &tunnel.destination);
        let head_only = head.method == "HEAD";
        let mut requester = Requester::of_http1(link, &head);
        let wants_to_stay = requester.responder.keeps_alive();
        let outcome = exchange::serve(caller, head, &mut requester, tunnel, &self.pool).await;

        let stays = requester.responder.keeps_alive();
        let ends_at_close = requester.responder.ends_at_close();
        let has_said_all = !wants_to_stay && requester.body.has_arrived();
        drop(requester);
        match outcome {
            Ok(Ending::Complete) if stays => Next::Request,
            Ok(Ending::Complete) if has_said_all && link.unread().is_empty() => Next::Close,
            Ok(Ending::Broken) if ends_at_close => Next::Reset,
            Ok(Ending::Complete | Ending::Broken) => Next::Linger,
            Ok(Ending::Upgraded(upstream, flow)) => Next::Relay(upstream, flow),
            Err(refusal) => {
                let Refusal { denial, target, can_go_on } = *refusal;
                let manner =
                    Manner { keep_alive: wants_to_stay && can_go_on, head_only, ends_at_close: false };
                self.refuse(link, &denial, target.as_ref(), manner).await
            }
        }
    }

    fn caller(&self, head: Option<&RequestHead>) -> Caller<'a> {
        let claim = match &self.tunnel {
            Some(tunnel) => tunnel.claim(),
            None => head.map_or(Claim::Unread, claim_of),
        };
        Caller { client: self.client, claim, method: head.map(Method::of) }
    }

    /// `wanted` says whether the connection could go on afterwards.
    async fn refuse(
        &mut self,
        link: &mut Link,
        denial: &Denial,
        target: Option<&Target>,
        wanted: Manner,
    ) -> Next {
        let status = denial.reason.status();
        self.challenges += u8::from(status == 407);
        let keep_alive = wanted.keep_alive
            && !matches!(status, 400 | 408 | 431)
            && !matches!(denial.reason, Reason::HostMismatch | Reason::OverLimit(Limit::Connections))
            && self.challenges < MAX_CHALLENGES
            && !self.client.is_waiting()
            && self.client.switch().reason().is_none();
        let reply = reply::http1_refusal(denial, target, Manner { keep_alive, ..wanted });
        match tunnel::say(self.client, link, &reply).await {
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
