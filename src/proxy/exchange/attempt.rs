//! Sending a request once, and passing on what comes back. Both stream at once, so an early answer is never lost behind
//! a body.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::timeout;

use super::resend::Resend;
use crate::net::Forwarding;
use crate::net::http::{self, Body, Requester, Responder, Response, Sink, Source, Unanswered, carry};
use crate::proxy::inspect::filters::Filters;
use crate::proxy::pipeline::{OpenFlow, Origin};
use crate::wire::Reason;
use crate::wire::http::{Framing, RequestHead, ResponseHead};

/// An origin may send this many 1xx responses before its answer.
const MAX_INTERIM: usize = 64;
/// An origin has this long to answer `Expect: 100-continue` before outgate does, since many never do. It is below the
/// second after which curl sends its body unasked.
const CONTINUE_WAIT: Duration = Duration::from_millis(750);

pub(super) struct Attempt<'a> {
    pub head: &'a RequestHead,
    pub filters: &'a mut Filters,
    pub flow: &'a OpenFlow,
}

pub(super) enum Completed {
    OriginStays,
    OriginCloses,
    /// The origin said 101, and the two connections are still to be relayed.
    Upgraded,
}

/// How far the response has got.
enum Answered<'a> {
    Wholly(Completed),
    /// What follows a 101 must pass through the filters, as this body.
    Filtered(Box<Body<'a>>),
}

impl Attempt<'_> {
    pub async fn run(
        mut self,
        requester: &mut Requester<'_>,
        origin: &mut Origin,
    ) -> Result<Completed, Unanswered> {
        let Requester { body, responder } = requester;
        let forwarding = origin.forwarding().cloned();
        let may_be_refused = origin.is_multiplexed() && body.framing.has_body();
        let resend = may_be_refused.then(|| Resend::prepare(body, self.flow.account()));
        let (carrier, destination) = origin.carrier_and_destination();
        let (source, mut sink) =
            http::begin_request(carrier, self.head, destination, body.framing, self.flow).await?;
        let is_sent = AtomicBool::new(false);
        let answered = {
            let mut uploading = pin!(upload(body, &mut sink, &is_sent));
            let mut answering = pin!(async {
                let mut source = source;
                let head = self.final_head(&mut source, responder);
                let head = match &resend {
                    Some(resend) => Box::pin(while_kept(head, resend)).await?,
                    None => head.await?,
                };
                self.answer(head, source, responder, forwarding.as_deref(), is_sent.load(Ordering::Relaxed))
                    .await
            });
            poll_fn(|cx| match uploading.as_mut().poll(cx) {
                Poll::Pending => answering.as_mut().poll(cx),
                Poll::Ready(reason) => Poll::Ready(Err(reason.into())),
            })
            .await?
        };
        match answered {
            Answered::Wholly(completed) => Ok(completed),
            Answered::Filtered(mut messages) => {
                self.flow.set_relayed();
                responder.close_afterwards();
                Box::pin(try_join(relay_up(body, &mut sink), responder.relay(&mut messages))).await?;
                Ok(Completed::OriginCloses)
            }
        }
    }

    /// `is_sent` tells whether the whole request has gone. If not, neither connection can carry another.
    async fn answer<'s>(
        &mut self,
        (mut head, framing): (ResponseHead, Framing),
        source: Source<'s>,
        responder: &mut Responder<'_>,
        forwarding: Option<&Forwarding>,
        is_sent: bool,
    ) -> Result<Answered<'s>, Unanswered> {
        if let Some(forwarding) = forwarding {
            forwarding.screen(&mut head)?;
        }
        let origin_stays = is_sent && head.keeps_alive() && framing != Framing::UntilClose;
        let switches = head.status == 101;
        if switches && !(is_sent && self.head.headers.upgrades()) {
            return Err(Reason::UpstreamInvalid.into());
        }
        head.headers.remove_hop_by_hop(switches);
        let mut response = Response { head, body: Body::of_response(source, framing) };
        if switches {
            response.body.leave_http();
        }
        self.filters.apply(&mut response).await?;

        let Response { head, mut body } = response;
        if switches {
            responder.switch(head).await?;
            return Ok(match body.is_transformed() {
                true => Answered::Filtered(Box::new(body)),
                false => Answered::Wholly(Completed::Upgraded),
            });
        }
        if !is_sent {
            responder.close_afterwards();
        }
        responder.respond(head, &mut body).await?;
        Ok(Answered::Wholly(if origin_stays { Completed::OriginStays } else { Completed::OriginCloses }))
    }

    /// Passes on interim responses, such as 103, and gives the first that is not one.
    async fn final_head(
        &mut self,
        source: &mut Source<'_>,
        responder: &mut Responder<'_>,
    ) -> Result<(ResponseHead, Framing), Unanswered> {
        for _ in 0..=MAX_INTERIM {
            let mut reading = pin!(source.response_head(self.head.method == "HEAD"));
            let mut in_time = None;
            if responder.awaits_continue() {
                in_time = Box::pin(timeout(CONTINUE_WAIT, reading.as_mut())).await.ok();
            }
            let (mut head, framing) = match in_time {
                Some(read) => read?,
                None => {
                    responder.invite().await?;
                    reading.await?
                }
            };
            match head.status {
                101 | 200.. => return Ok((head, framing)),
                100 => responder.invite().await?,
                _ => {
                    head.headers.remove_hop_by_hop(false);
                    self.filters.interim(&mut head);
                    responder.interim(head).await?;
                }
            }
        }
        Err(Reason::UpstreamInvalid.into())
    }
}

/// Waits for the response's head, after which the body need not be kept.
async fn while_kept<T>(
    head: impl Future<Output = Result<T, Unanswered>>,
    resend: &Resend,
) -> Result<T, Unanswered> {
    let mut head = pin!(head);
    let head = tokio::select! {
        biased;
        head = head.as_mut() => head,
        () = resend.expire() => head.await,
    };
    head.inspect(|_| resend.give_up())
}

/// Ends only if the request has failed, or the client has left.
async fn upload(body: &mut Body<'_>, sink: &mut Sink<'_>, is_sent: &AtomicBool) -> Reason {
    match carry(body, sink).await {
        Ok(()) => is_sent.store(true, Ordering::Relaxed),
        // An origin may answer and close without reading the rest. Its answer is still the client's.
        Err(Reason::UpstreamReset) => {}
        Err(reason) => return reason,
    }
    body.sender_broke_off().await;
    Reason::ClientReset
}

/// Passes on what the client sends after a 101, and then its end.
async fn relay_up(body: &mut Body<'_>, sink: &mut Sink<'_>) -> Result<(), Reason> {
    body.leave_http();
    match carry(body, sink).await {
        Ok(()) => sink.shut_down().await,
        // An origin may send its last messages and then reset. The client must still get those.
        Err(Reason::UpstreamReset) => {}
        Err(reason) => return Err(reason),
    }
    Ok(())
}
