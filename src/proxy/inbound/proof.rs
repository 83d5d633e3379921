//! Answering the proof that `exec` runs from inside its sandbox.

use tokio::time::timeout;

use super::reply::{self, Manner};
use super::tunnel::{Next, refuse_inside, say};
use crate::net::Link;
use crate::policy::Denial;
use crate::proxy::Proof;
use crate::proxy::pipeline::{Client, FirstBytes, check_hello, read_first_bytes};
use crate::wire::http::RequestHead;
use crate::wire::{Reason, Target};

/// A handshake record with a HelloRequest, the shortest message that a TLS server can send.
const HANDSHAKE_REPLY: &[u8] = &[22, 3, 3, 0, 4, 0, 0, 0, 0];

pub(super) fn asked_for<'a>(client: &'a Client, head: &RequestHead) -> Option<&'a Proof> {
    client.connection.listener.proof.as_ref().filter(|proof| proof.is_asked_for(head))
}

pub(super) async fn answer(proof: &Proof, client: &Client, link: &mut Link, head: RequestHead) -> Next {
    let reply = match proof.judge(&head) {
        Err(denial) => reply::http1_refusal(&denial, None, Manner::CLOSING),
        Ok(target) => match check_first_bytes(client, link, &target).await {
            Ok(()) => HANDSHAKE_REPLY.to_vec(),
            Err(denial) => return refuse_inside(client, link, &denial, Some(&target)).await,
        },
    };
    say(client, link, &reply).await.map_or(Next::Close, |()| Next::Linger)
}

async fn check_first_bytes(client: &Client, link: &mut Link, target: &Target) -> Result<(), Denial> {
    say(client, link, reply::ESTABLISHED).await?;
    let opening = timeout(client.head_time(), read_first_bytes(&mut link.split().0)).await;
    match opening.map_err(|_| Reason::ClientTimeout)?? {
        FirstBytes::Tls(hello) => check_hello(hello, &target.host),
        FirstBytes::Http1 | FirstBytes::Http2 => Err(Reason::ProtocolNotAllowed.into()),
    }
}
