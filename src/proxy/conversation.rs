//! One client connection, request by request, until it closes or becomes a relay.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::attempt::Attempt;
use super::flow::Cleared;
use super::head::{HeadError, await_request, read_until};
use super::held::Held;
use super::line::Phase;
use super::reply::{self, Manner};
use super::visit::Visit;
use crate::net::{self, Link, Upstream};
use crate::policy::Denial;
use crate::runs::Identity;
use crate::wire::http::{Destination, Invalid, RequestHead};
use crate::wire::{Limit, Reason};

/// How long a connection that is over its limit has to ask, and be told so.
const WAITING_TIME: Duration = Duration::from_secs(5);
/// How long a client's further bytes are read and dropped after the last reply.
const LINGER: Duration = Duration::from_secs(2);
/// How many 407s one connection gets.
const MAX_CHALLENGES: u8 = 4;

pub(super) struct Conversation<'a> {
    pub visit: &'a mut Visit,
    pub client: Link,
    /// The tunnel that requests now come through.
    pub enclosure: Option<Enclosure>,
    /// The connection to the last origin, for the next request.
    pub held: Option<Held>,
    challenges: u8,
}

/// A tunnel whose requests outgate reads.
pub(super) struct Enclosure {
    pub destination: Destination,
    pub identity: Identity,
}

pub(super) enum Next {
    Request,
    Close,
    /// Close, though the client may still be sending. Closing on unread bytes would reset the
    /// connection, and the client could lose the reply (RFC 9112 §9.6).
    Linger,
    /// The response was cut short, and a plain close would look like its end.
    Reset,
    Relay(Upstream, Cleared),
    /// Answer the client's TLS, and read the requests inside.
    Inspect(Arc<rustls::ServerConfig>, Cleared),
}

pub(super) async fn serve(mut visit: Visit, stream: TcpStream) {
    let conversation = Conversation {
        visit: &mut visit,
        client: Link::accepted(stream),
        enclosure: None,
        held: None,
        challenges: 0,
    };
    // Boxed, so that an open tunnel keeps none of the room that setting it up took.
    let Some(mut relayed) = Box::pin(conversation.run()).await else { return };
    let (client, upstream, flow) = &mut *relayed;
    let outcome = visit.line.unless_cut(pin!(net::relay(client, upstream, flow))).await;
    // The seat is free before the client can see the close, and so before it can come again.
    relayed.2.close(&outcome);
    drop(visit);
}

impl Conversation<'_> {
    /// Gives the two ends if they are to be relayed from here on.
    async fn run(mut self) -> Option<Box<(Link, Upstream, Cleared)>> {
        let head_time = self.visit.proxy.setup.load().config.timeouts.head;
        let first_time = if self.visit.is_waiting() { head_time.min(WAITING_TIME) } else { head_time };
        let mut deadline = Some(Instant::now() + first_time);
        loop {
            let next = match self.next_head(deadline.take(), head_time).await {
                Ok(None) => Next::Close,
                Ok(Some(head)) if self.is_proof(&head) => Box::pin(self.answer_proof(head)).await,
                Ok(Some(head)) if head.is_connect() && self.enclosure.is_none() => self.connect(head).await,
                Ok(Some(head)) => Box::pin(self.forward(head)).await,
                Err(denial) => Box::pin(self.refuse_unreadable(denial)).await,
            };
            match next {
                Next::Request => {}
                Next::Relay(upstream, flow) => return Some(Box::new((self.client, upstream, flow))),
                Next::Inspect(config, flow) => {
                    self.client =
                        Box::pin(super::tunnel::open_tls(self.visit, self.client, config, flow, head_time))
                            .await?;
                }
                Next::Reset => {
                    self.client.reset_on_close();
                    return None;
                }
                Next::Close if !self.client.is_tls() => return None,
                Next::Close | Next::Linger => {
                    self.held = None;
                    let _gone_either_way = timeout(LINGER, linger(&mut self.client)).await;
                    return None;
                }
            }
        }
    }

    /// `None` if the client asks nothing more. The first head has a `deadline` that runs from the
    /// accept. A later one has `head_time` from its first byte, and the idle limit before that.
    async fn next_head(
        &mut self,
        deadline: Option<Instant>,
        head_time: Duration,
    ) -> Result<Option<RequestHead>, Denial> {
        let (line, (mut from, _)) = (&self.visit.line, self.client.split());
        line.enter(Phase::Resting);
        let arrival = async {
            let arrival = await_request(&mut from);
            match deadline {
                Some(deadline) => timeout_at(deadline, arrival).await.unwrap_or(Err(Reason::ClientTimeout)),
                None => arrival.await,
            }
        };
        let arrived = line.unless_cut(pin!(arrival)).await;
        line.enter(Phase::Judging);
        match arrived {
            Ok(true) => {}
            Err(Reason::ClientTimeout) if self.visit.is_waiting() => {
                return Err(Reason::ClientTimeout.into());
            }
            Err(Reason::RequestInvalid) => return Err(Invalid::Syntax.into()),
            Ok(false) | Err(_) => return Ok(None),
        }
        let deadline = deadline.unwrap_or_else(|| Instant::now() + head_time);
        let rest = async {
            match timeout_at(deadline, read_until(&mut from, RequestHead::parse)).await {
                Ok(Ok(parsed)) => Ok(parsed),
                Ok(Err(HeadError::Invalid(invalid))) => Err(Denial::from(invalid)),
                Ok(Err(HeadError::Ended)) => Err(Invalid::Syntax.into()),
                Ok(Err(HeadError::Failed(reason))) => Err(reason.into()),
                Err(_) => Err(Reason::ClientTimeout.into()),
            }
        };
        let (head, len) = line.unless_cut(pin!(rest)).await?;
        from.consume(len);
        Ok(Some(head))
    }

    /// Inside a tunnel, a request is the tunnel's, whatever its head says.
    pub fn admit(&mut self, attempt: &mut Attempt, head: Option<&RequestHead>) -> Result<(), Denial> {
        let identity = match &self.enclosure {
            Some(enclosure) => Ok(enclosure.identity.clone()),
            None => self.visit.identify(head),
        };
        self.visit.admit(attempt, identity)
    }

    /// Records a refusal and replies. `wanted` says whether the connection could go on afterwards.
    pub async fn turn_away(&mut self, attempt: &mut Attempt, denial: &Denial, wanted: Manner) -> Next {
        self.visit.refuse(attempt, denial).await;
        self.reply(attempt, denial, wanted).await
    }

    /// Tells the client of a refusal that is on record.
    pub async fn reply(&mut self, attempt: &Attempt, denial: &Denial, wanted: Manner) -> Next {
        let status = denial.reason.status();
        self.challenges += u8::from(status == 407);
        let keep_alive = wanted.keep_alive
            && !matches!(status, 400 | 408 | 431)
            && denial.reason != Reason::HostMismatch
            && denial.reason.limit() != Some(Limit::Connections)
            && self.challenges < MAX_CHALLENGES
            && !self.visit.is_waiting()
            && !self.visit.line.is_cut();
        let reply = reply::refusal(denial, attempt.target.as_ref(), Manner { keep_alive, ..wanted });
        match self.say(&reply).await {
            Ok(()) if keep_alive => Next::Request,
            Ok(()) => Next::Linger,
            Err(_) => Next::Close,
        }
    }

    /// Sends something short of outgate's own.
    pub async fn say(&mut self, bytes: &[u8]) -> Result<(), Reason> {
        let time = self.visit.proxy.setup.load().config.timeouts.head;
        timeout(time, self.client.split().1.send(bytes)).await.unwrap_or(Err(Reason::ClientTimeout))
    }

    async fn refuse_unreadable(&mut self, denial: Denial) -> Next {
        let target = self.enclosure.as_ref().map(|enclosure| enclosure.destination.target.clone());
        let mut attempt = self.visit.attempt(None, target);
        // Without a head there is no token to ask for, so only a limit says more than the fault does.
        let limited = self.admit(&mut attempt, None).err().filter(|other| other.reason.status() > 407);
        self.turn_away(&mut attempt, &limited.unwrap_or(denial), Manner::CLOSING).await
    }
}

async fn linger(client: &mut Link) -> Result<(), Reason> {
    let (mut from, mut to) = client.split();
    to.finish().await?;
    while from.fill().await? {
        from.consume(from.unread().len());
    }
    Ok(())
}
