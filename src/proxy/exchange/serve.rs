//! From a request's head to the end of its exchange.

use std::pin::pin;

use async_trait::async_trait;
use tokio::time::timeout;
use url::Url;

use super::forward::{Ending, forward};
use crate::audit::record::Via;
use crate::net::http::{Piece, Requester};
use crate::policy::Denial;
use crate::proxy::inspect::Fetcher;
use crate::proxy::pipeline::{Caller, Claim, Client, Incoming, Pool};
use crate::wire::http::{Destination, Method, RequestHead, ResponseHead};
use crate::wire::{Limit, Reason, Target};

/// The client has had nothing yet, and is still to be told why.
pub struct Refusal {
    pub denial: Denial,
    pub target: Option<Target>,
    /// The connection is where the next request would begin.
    pub can_go_on: bool,
}

/// It makes outgate's own requests as streams of the client's, so that they meet the same rules, limits and log.
struct OwnFetcher<'a> {
    client: &'a Client,
    claim: Claim,
    pool: &'a Pool,
    /// The client's own request goes here.
    target: Option<&'a Target>,
}

/// `tunnel` is where the tunnel around the request leads, if there is one.
pub async fn serve(
    caller: Caller<'_>,
    head: RequestHead,
    requester: &mut Requester<'_>,
    tunnel: Option<&Destination>,
    pool: &Pool,
) -> Result<Ending, Box<Refusal>> {
    let client = caller.client;
    let incoming = Incoming::new(head, tunnel, &client.proxy);
    let target = incoming.target().cloned();
    let fetcher = OwnFetcher { client, claim: caller.claim.clone(), pool, target: target.as_ref() };
    let fetcher = (client.via != Some(Via::Outgate)).then_some(&fetcher as &dyn Fetcher);
    match incoming.judge(caller, requester, pool, fetcher).await {
        Ok((allowed, outgoing)) => forward(client, allowed, outgoing, requester, pool)
            .await
            .map_err(|reason| Box::new(Refusal { denial: reason.into(), target, can_go_on: false })),
        Err(denial) => {
            if denial.reply.is_some() {
                // git reads no answer until it has sent everything. If this fails, the connection does not go on.
                let draining = async { client.switch().unless_cut(pin!(drain(requester))).await };
                let _ = Box::pin(timeout(client.head_time(), draining)).await;
            }
            Err(Box::new(Refusal { denial, target, can_go_on: requester.body.has_arrived() }))
        }
    }
}

#[async_trait]
impl Fetcher for OwnFetcher<'_> {
    async fn get(&self, url: &Url, accept: &str) -> Result<ResponseHead, Denial> {
        let text = format!("GET {url} HTTP/1.1\r\nAccept: {accept}\r\nAccept-Encoding: gzip\r\n\r\n");
        let (head, _) = RequestHead::parse(text.as_bytes())?.ok_or(Reason::InternalError)?;
        let mut client = self.client.accept_stream().ok_or(Limit::Connections)?;
        client.via = Some(Via::Outgate);
        let caller = Caller { client: &client, claim: self.claim.clone(), method: Some(Method::of(&head)) };
        let target = Target::parse(url.authority(), url.port_or_known_default()).ok();
        let pool = if target.as_ref() == self.target { self.pool } else { self.pool.aside() };
        let mut kept = None;
        serve(caller, head, &mut Requester::own(&mut kept), None, pool)
            .await
            .map_err(|refusal| refusal.denial)?;
        Ok(kept.ok_or(Reason::InternalError)?)
    }
}

async fn drain(requester: &mut Requester<'_>) -> Result<(), Reason> {
    requester.responder.invite().await?;
    while let Piece::Data(_) = requester.body.next().await? {}
    Ok(())
}
