//! Ending the loop in which Node's https-proxy-agent, and so npm, repeats a refused CONNECT.
//!
//! That agent answers any status but 200 with a socket that cannot be written to. Node's pool will not give such
//! a socket to a request that waits in its queue, and connects again at once, for ever. The queue moves only
//! for a handshake that fails or one that succeeds. After a failure npm tries twice more, over 70 seconds. After
//! a 403 inside TLS it stops, and prints the reason.
//!
//! So the client is told that its tunnel is open, though nothing is resolved or dialled, and is refused inside.
//!
//! The agent then replays each earlier refusal of the waiting request into that tunnel's socket. If the first is
//! a complete message, an assertion fails on the second, and npm exits without a word. That is why this client's
//! refusals have no Content-Length.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::reply::{self, Manner};
use crate::net::{Link, read_until};
use crate::policy::Denial;
use crate::proxy::pipeline::{Client, FirstBytes, check_hello, read_first_bytes};
use crate::wire::http::RequestHead;
use crate::wire::{Reason, Target};

/// After this long or this many replies the client must connect again, and so is judged, counted and slowed again.
const REUSE_TIME: Duration = Duration::from_secs(1);
const MAX_REPLIES: usize = 256;
/// A silent client is left after this long, since a grant or a reload may have overtaken its refusal.
const MAX_TIME: Duration = Duration::from_secs(5);

/// curl, git, Go, Java and browsers name themselves in a CONNECT, and Python sends no `Proxy-Connection`.
pub(super) fn is_prone(connect: &RequestHead) -> bool {
    connect.headers.contains("proxy-connection") && !connect.headers.contains("user-agent")
}

/// Tells a denial that is on record already. Gives the link back if the client may still be reading.
pub(super) async fn refuse(client: &Client, link: Link, denial: &Denial, target: &Target) -> Option<Link> {
    let telling = async { tell(client, link, denial, target).await.ok_or(Reason::ClientReset) };
    timeout(MAX_TIME, client.switch().unless_cut(pin!(telling))).await.ok()?.ok()
}

async fn tell(client: &Client, mut link: Link, denial: &Denial, target: &Target) -> Option<Link> {
    link.split().1.send(reply::ESTABLISHED).await.ok()?;
    if let FirstBytes::Tls(hello) = read_first_bytes(&mut link.split().0).await.ok()? {
        let authority = client.connection.listener.refusal_ca.as_ref();
        let Some(authority) = authority.filter(|_| check_hello(hello, &target.host).is_ok()) else {
            link.split().1.send(&reply::alert(denial.reason)).await.ok()?;
            return Some(link);
        };
        link =
            link.accept_tls(authority.server_config(&target.host, &client.home.leaves).ok()?).await.ok()?;
    }
    let started = Instant::now();
    for replies in 1.. {
        let (mut from, mut to) = link.split();
        let (head, len) = read_until(&mut from, RequestHead::parse).await.ok()?;
        from.consume(len);
        let keep_alive = head.keeps_alive()
            && head.framing().is_ok_and(|framing| !framing.has_body())
            && replies < MAX_REPLIES
            && started.elapsed() < REUSE_TIME;
        let manner = Manner { keep_alive, head_only: head.method == "HEAD", ends_at_close: false };
        to.send(&reply::http1_refusal(denial, Some(target), manner)).await.ok()?;
        if !keep_alive {
            break;
        }
    }
    Some(link)
}
