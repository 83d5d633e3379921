//! CONNECT.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::attempt::Attempt;
use super::conversation::{Conversation, Enclosure, Next};
use super::first_bytes::{self, Checked, Opening};
use super::flow::Cleared;
use super::held::Held;
use super::reply::{self, Manner};
use super::standing::Passage;
use super::visit::Visit;
use crate::audit::record::Protocol;
use crate::net::{Link, Upstream};
use crate::policy::Denial;
use crate::policy::Permit;
use crate::wire::http::{Destination, Invalid, RequestHead};
use crate::wire::{Reason, Target};

impl Conversation<'_> {
    pub async fn connect(&mut self, head: RequestHead) -> Next {
        let target = head.connect_target();
        let mut attempt = self.visit.attempt(Some(&head), target.clone().ok());
        let (permit, upstream) = match self.reach(&mut attempt, &head, target).await {
            Ok(reached) => reached,
            Err(denial) => return self.refuse_connect(&mut attempt, &denial, &head).await,
        };
        let passage = Passage::of_tunnel(&permit, upstream.hop());
        if let Some(checked) = Checked::raw(&permit) {
            attempt.protocol = Some(Protocol::Raw);
            return match self.visit.open(&mut attempt, passage, upstream.hop(), checked).await {
                Ok(flow) => self.relay_raw(upstream, flow).await,
                Err(denial) => self.refuse_connect(&mut attempt, &denial, &head).await,
            };
        }
        match self.establish(&mut attempt, &permit, passage, upstream).await {
            Ok(next) => next,
            Err(denial) => {
                self.visit.refuse(&mut attempt, &denial).await;
                self.refuse_in_tunnel(&denial, permit.target()).await
            }
        }
    }

    /// With an alert if the client began with TLS, or else with a response.
    pub async fn refuse_in_tunnel(&mut self, denial: &Denial, target: &Target) -> Next {
        let reply = match self.client.unread() {
            [] => return Next::Close,
            first if first_bytes::is_tls(first) => reply::alert(denial.reason),
            _ => reply::refusal(denial, Some(target), Manner::CLOSING),
        };
        self.say(&reply).await.map_or(Next::Close, |()| Next::Linger)
    }

    /// Says 200, and waits for the client's first bytes.
    pub async fn await_opening(&mut self, time: Duration) -> Result<Opening, Denial> {
        let (mut from, mut to) = self.client.split();
        let opening = async {
            to.send(reply::ESTABLISHED).await?;
            first_bytes::read(&mut from).await
        };
        let opening = async { timeout(time, opening).await.map_err(|_| Reason::ClientTimeout)? };
        self.visit.line.unless_cut(pin!(opening)).await
    }

    async fn reach(
        &mut self,
        attempt: &mut Attempt,
        head: &RequestHead,
        target: Result<Target, Invalid>,
    ) -> Result<(Permit, Upstream), Denial> {
        self.held = None;
        self.admit(attempt, Some(head))?;
        head.framing()?;
        let permit = self.visit.permit(attempt, &target?)?;
        let upstream = self.visit.line.unless_cut(pin!(self.visit.dial(attempt, &permit))).await?;
        Ok((permit, upstream))
    }

    async fn refuse_connect(&mut self, attempt: &mut Attempt, denial: &Denial, head: &RequestHead) -> Next {
        // git and Maven answer a challenge on the same socket. But bytes that were sent early for the
        // tunnel must never be taken for that answer.
        let nothing_follows = self.client.unread().is_empty() && head.framing().is_ok();
        let keep_alive = denial.reason.status() == 407 && head.keeps_alive() && nothing_follows;
        match self.turn_away(attempt, denial, Manner { keep_alive, head_only: false }).await {
            Next::Linger if nothing_follows => Next::Close,
            next => next,
        }
    }

    async fn relay_raw(&mut self, upstream: Upstream, flow: Cleared) -> Next {
        let said = self.visit.line.unless_cut(pin!(self.client.split().1.send(reply::ESTABLISHED))).await;
        if said.is_err() {
            flow.close(&said);
            return Next::Close;
        }
        Next::Relay(upstream, flow)
    }

    async fn establish(
        &mut self,
        attempt: &mut Attempt,
        permit: &Permit,
        passage: Passage,
        upstream: Upstream,
    ) -> Result<Next, Denial> {
        self.visit.line.watch(passage.clone(), attempt.epoch);
        let Opening::Tls(hello) = self.await_opening(attempt.setup.config.timeouts.head).await? else {
            // Its name has been resolved and dialled, so it is on record whatever its requests come to.
            attempt.protocol = Some(Protocol::Http);
            let flow = self.visit.open(attempt, passage, upstream.hop(), Checked::by_each_request()).await?;
            flow.close(&Ok(()));
            self.enclose(attempt, permit, upstream, false);
            return Ok(Next::Request);
        };
        (attempt.protocol, attempt.ech) = (Some(Protocol::Tls), hello.ech);
        let host = &permit.target().host;
        let checked = Checked::hello(hello, host)?;
        if permit.inspection().is_none() {
            let flow = self.visit.open(attempt, passage, upstream.hop(), checked).await?;
            #[cfg(debug_assertions)]
            panic_if_asked(permit.target());
            return Ok(Next::Relay(upstream, flow));
        }
        attempt.inspected = true;
        let config = attempt.setup.inspector.server_config(host).map_err(|error| {
            tracing::error!("cannot make a certificate for {host}: {error}");
            Reason::InternalError
        })?;
        let flow = self.visit.open(attempt, passage, upstream.hop(), checked).await?;
        self.enclose(attempt, permit, upstream, true);
        Ok(Next::Inspect(config, flow))
    }

    /// From here on, outgate reads the tunnel's requests and judges each.
    fn enclose(&mut self, attempt: &Attempt, permit: &Permit, upstream: Upstream, secure: bool) {
        let destination = Destination { target: permit.target().clone(), secure };
        self.held = Some(Held::new(attempt, destination.clone(), upstream));
        self.enclosure = Some(Enclosure { destination, identity: attempt.identity.clone() });
    }
}

/// Answers the client's handshake. The CONNECT's `flow` lasts until the first request, since some
/// clients check the certificate only after the handshake, and then just leave.
pub(super) async fn open_tls(
    visit: &Visit,
    client: Link,
    config: Arc<rustls::ServerConfig>,
    flow: Cleared,
    time: Duration,
) -> Option<Link> {
    let failed = Reason::ClientTlsFailed;
    let handshake = async {
        let mut client =
            timeout(time, client.accept_tls(config)).await.map_err(|_| failed)?.map_err(|_| failed)?;
        let spoke = client.split().0.fill().await;
        if spoke == Ok(true) { Ok(client) } else { Err(failed) }
    };
    let outcome = visit.line.unless_cut(pin!(handshake)).await;
    flow.close(&outcome);
    outcome.ok()
}

/// No input is known to cause a panic, so this is how tests show that one ends only its own connection.
#[cfg(debug_assertions)]
fn panic_if_asked(target: &Target) {
    let asked = std::env::var("OUTGATE_DEBUG_PANIC_PORT").is_ok_and(|port| port == target.port.to_string());
    assert!(!asked, "OUTGATE_DEBUG_PANIC_PORT");
}
