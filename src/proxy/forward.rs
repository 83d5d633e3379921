//! Judging a request that outgate reads: plain HTTP, `GET https://…`, and whatever a tunnel carries
//! as HTTP or under inspection.

use std::pin::pin;
use std::sync::Arc;

use tokio::time::Instant;

use super::attempt::Attempt;
use super::body::{Body, Peek};
use super::conversation::{Conversation, Next};
use super::exchange::{Ending, Exchange};
use super::first_bytes::Checked;
use super::flow::Cleared;
use super::held::Held;
use super::inspect::{Inspector, Order, Scope, Screened};
use super::reply::{self, Manner};
use super::standing::{Judged, Passage};
use super::visit::Visit;
use crate::audit::record::{Action, Protocol};
use crate::net::{self, Upstream};
use crate::policy::Denial;
use crate::policy::inspect::Credential;
use crate::policy::{Hop, Permit};
use crate::wire::Reason;
use crate::wire::http::{Destination, Framing, Headers, Invalid, RequestHead};

/// A request that may go, with the way there.
struct Ready {
    permit: Permit,
    destination: Destination,
    upstream: Upstream,
    reused: bool,
    drop_cookies: bool,
    flow: Cleared,
}

impl Conversation<'_> {
    pub async fn forward(&mut self, mut head: RequestHead) -> Next {
        let url = head.take_destination();
        let enclosed = self.enclosure.as_ref().map(|enclosure| &enclosure.destination);
        let destination = enclosed.or(url.as_ref().ok().and_then(Option::as_ref)).cloned();
        let mut attempt =
            self.visit.attempt(Some(&head), destination.as_ref().map(|known| known.target.clone()));
        attempt.protocol = match &destination {
            Some(Destination { secure: true, .. }) => Some(Protocol::Https),
            _ => enclosed.map(|_| Protocol::Http),
        };
        let manner = Manner { keep_alive: head.keeps_alive(), head_only: head.method == "HEAD" };
        let mut body = Body::of(&head);

        let next = match self.prepare(&mut attempt, &mut head, url, destination, &mut body).await {
            Ok(ready) => self.send(&attempt, head, body, ready, manner).await,
            Err(denial) => {
                self.visit.refuse(&mut attempt, &denial).await;
                if denial.reply.is_some() {
                    // git reads no answer until it has sent everything.
                    let deadline = Instant::now() + attempt.setup.config.timeouts.head;
                    let drained = pin!(Peek { client: &mut self.client, body: &mut body, deadline }.drain());
                    let _then_it_lingers = self.visit.line.unless_cut(drained).await;
                }
                let keep_alive = manner.keep_alive && body.is_read();
                self.reply(&attempt, &denial, Manner { keep_alive, ..manner }).await
            }
        };
        if let Next::Request = next {
            let passage = &mut self.visit.line.state.lock().passage;
            passage.take_if(|_| self.enclosure.is_none());
            passage.iter_mut().for_each(Passage::forget_request);
        }
        next
    }

    async fn prepare(
        &mut self,
        attempt: &mut Attempt,
        head: &mut RequestHead,
        url: Result<Option<Destination>, Invalid>,
        destination: Option<Destination>,
        body: &mut Body,
    ) -> Result<Ready, Denial> {
        self.admit(attempt, Some(head))?;
        let (url, _) = (url?, head.framing()?);
        let destination = destination.ok_or(Invalid::Form)?;
        let checked =
            Checked::request(head, url.as_ref(), self.enclosure.as_ref().map(|_| &destination.target))?;
        let permit = self.visit.permit(attempt, &destination.target)?;

        if self.enclosure.is_none() && !head.take_hop() {
            return Err(reply::not_forwarded(&head.method));
        }
        head.headers.remove_hop_by_hop(may_upgrade(&head.headers));
        let (mut as_judged, mut screened) = (None, None);
        if let Some(inspection) = permit.inspection() {
            let has_body = body.framing.has_body();
            as_judged = Some(Arc::new(Judged { by: inspection.clone(), head: head.clone(), has_body }));
            attempt.inspected = true;
            let deadline = Instant::now() + attempt.setup.config.timeouts.head;
            let mut peek = Peek { client: &mut self.client, body, deadline };
            let screening = Box::pin(Inspector::screen(inspection, head, has_body, &mut peek));
            let found = self.visit.line.unless_cut(pin!(screening)).await?;
            attempt.request_rule = Some(found.rule.clone());
            screened = inspection.credential.as_ref().zip(Some(found));
        }
        let drop_cookies = screened.is_some();

        let held = self.held.take().and_then(|held| held.reuse(self.visit, attempt, &permit, &destination));
        let reused = held.is_some();
        let reach = async {
            let (upstream, hop) = match held {
                Some(held) => held,
                None => Box::pin(self.visit.dial(attempt, &permit)).await.map(|new| {
                    let hop = new.hop().clone();
                    (new, hop)
                })?,
            };
            let upstream = secure(upstream, attempt, &destination).await?;
            if let Some((credential, screened)) = screened.filter(|_| destination.secure) {
                Box::pin(broker(self.visit, attempt, credential, screened, &destination, head)).await?;
                attempt.brokered = true;
            }
            Ok::<_, Denial>((upstream, hop))
        };
        let (upstream, hop) = self.visit.line.unless_cut(pin!(reach)).await?;
        let flow =
            self.visit.open(attempt, Passage::of_request(&permit, &hop, as_judged), &hop, checked).await?;
        Ok(Ready { permit, destination, upstream, reused, drop_cookies, flow })
    }

    async fn send(
        &mut self,
        attempt: &Attempt,
        head: RequestHead,
        body: Body,
        ready: Ready,
        manner: Manner,
    ) -> Next {
        let Ready { permit, destination, mut upstream, reused, drop_cookies, flow } = ready;
        let may_repeat = reused && head.is_idempotent() && !body.framing.has_body();
        let mut exchange = Exchange::new(head, &destination, body, manner, drop_cookies);
        let (visit, client) = (&*self.visit, &mut self.client);
        let work = async {
            match exchange.run(client, &mut upstream, &flow).await {
                // The origin closed its idle connection just as we wrote to it (RFC 9112 §9.3.1).
                Err(Reason::UpstreamReset) if may_repeat && !flow.has_heard_from_origin() => {
                    upstream =
                        Box::pin(redial(visit, attempt, &permit, &destination, upstream.hop())).await?;
                    Box::pin(exchange.run(client, &mut upstream, &flow)).await
                }
                outcome => outcome,
            }
        };
        let outcome = visit.line.unless_cut(pin!(work)).await;
        if let Ok(Ending::Upgraded) = outcome {
            return Next::Relay(upstream, flow);
        }
        flow.close(&outcome);
        match outcome {
            Ok(Ending::Complete { client_stays: true, origin_stays }) => {
                self.held = origin_stays.then(|| Held::new(attempt, destination, upstream));
                Next::Request
            }
            Ok(_) if !manner.keep_alive && exchange.body_is_read() && self.client.unread().is_empty() => {
                Next::Close
            }
            Ok(_) => Next::Linger,
            Err(reason) => match exchange.answer_begun() {
                None => self.reply(attempt, &reason.into(), Manner { keep_alive: false, ..manner }).await,
                Some(Framing::UntilClose) => Next::Reset,
                Some(_) => Next::Linger,
            },
        }
    }
}

async fn broker(
    visit: &Visit,
    attempt: &Attempt,
    credential: &Credential,
    Screened { repository, writes, .. }: Screened,
    Destination { target, .. }: &Destination,
    head: &mut RequestHead,
) -> Result<(), Reason> {
    let process = &visit.proxy.process;
    let (run, run_expires, chain) = match attempt.run() {
        Some(run) => (run.id(), Some(run.terms.expires), &run.chain),
        None => (&process.id, process.sealed.as_ref().and_then(|seal| seal.expires), &process.chain),
    };
    let name_len = repository.as_ref().map_or(0, String::len) as u64;
    let scope = Scope { run: run.clone(), host: target.host.clone(), repository, writes };
    let mint = Action::Mint { client: visit.line.client, host: &target.host, access: scope.access() };
    let record = Box::pin(async {
        // The command may send the repository's name, which the client chose, so that counts as upload.
        let ledger = &attempt.account.ledger;
        ledger.upload_whole(&crate::runs::Allowance::of(attempt.limits(), target), name_len)?;
        let receipt = chain.append("control", &mint).map_err(|_| Reason::RunEnded)?;
        ledger.add_log(receipt.len);
        chain.commit(receipt).await.map(drop).map_err(|_| Reason::LogUnavailable)
    });
    let order = Order { scope, run_expires, share: &attempt.account.mints, record };
    attempt.setup.inspector.add_credential(credential, order, &mut head.headers).await
}

/// After a change to HTTP/2 or TLS, the connection could ask for any host unseen. Such an offer is
/// dropped, not refused, since Java's client makes one unasked.
fn may_upgrade(headers: &Headers) -> bool {
    let carries_requests = |protocol: &[u8]| {
        let starts = |prefix: &str| {
            protocol.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        ["h2", "http", "tls"].into_iter().any(starts)
    };
    headers.upgrades() && !headers.list("upgrade").any(carries_requests)
}

async fn secure(
    upstream: Upstream,
    attempt: &Attempt,
    destination: &Destination,
) -> Result<Upstream, Reason> {
    if !destination.secure || upstream.is_tls() {
        return Ok(upstream);
    }
    let setup = &attempt.setup;
    Box::pin(upstream.secure(&destination.target.host, &setup.trust, setup.config.timeouts.connect)).await
}

/// To the same address, which is the one that the decision names.
async fn redial(
    visit: &Visit,
    attempt: &Attempt,
    permit: &Permit,
    destination: &Destination,
    hop: &Hop,
) -> Result<Upstream, Reason> {
    let route = visit.route(attempt, permit, &[hop.address().ip()]).map_err(|denial| denial.reason)?;
    secure(net::dial(&route, attempt.setup.config.timeouts.connect).await?, attempt, destination).await
}
