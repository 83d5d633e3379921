//! From a request's head to the end of its exchange.

use std::pin::pin;

use tokio::time::timeout;

use super::forward::{Ending, forward};
use crate::net::http::{Piece, Requester};
use crate::policy::Denial;
use crate::proxy::pipeline::{Caller, Incoming, Pool};
use crate::wire::http::{Destination, RequestHead};
use crate::wire::{Reason, Target};

/// The client has had nothing yet, and is still to be told why.
pub struct Refusal {
    pub denial: Denial,
    pub target: Option<Target>,
    /// The connection is where the next request would begin.
    pub can_go_on: bool,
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
    match incoming.judge(caller, requester, pool).await {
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

async fn drain(requester: &mut Requester<'_>) -> Result<(), Reason> {
    requester.responder.invite().await?;
    while let Piece::Data(_) = requester.body.next().await? {}
    Ok(())
}
