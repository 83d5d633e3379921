//! What every protocol that opens a tunnel shares.

use tokio::time::timeout;

use super::reply::{self, Manner};
use crate::net::{Link, Upstream};
use crate::policy::Denial;
use crate::proxy::pipeline::{Caller, Client, Intercepted, OpenFlow, Opened, Tunnel, is_tls};
use crate::wire::{Reason, Target};

/// What becomes of a client's connection after a request.
pub(super) enum Next {
    Request,
    Close,
    /// Close, though the client may still be sending. Closing on unread bytes would reset the
    /// connection, and the client could lose the reply (RFC 9112 §9.6).
    Linger,
    /// The response was cut short, and a plain close would look like its end.
    Reset,
    Relay(Upstream, OpenFlow),
    /// The client is in a loop that only a refusal inside its tunnel ends.
    RefuseInside(Box<(Denial, Target)>),
    Intercept(Box<Intercepted>),
}

/// `go_ahead` is the protocol's way to say that the client may send. A denial that comes before it is
/// returned, for the protocol to tell in its own way.
pub(super) async fn open(
    caller: Caller<'_>,
    target: &Target,
    link: &mut Link,
    go_ahead: &[u8],
) -> Result<Next, Denial> {
    let client = caller.client;
    let mut tunnel = Tunnel::new(link, go_ahead);
    match tunnel.open(caller, target.clone()).await {
        Ok(Opened::Relay(upstream, flow)) => Ok(Next::Relay(upstream, flow)),
        Ok(Opened::Intercepted(intercepted)) => Ok(Next::Intercept(intercepted)),
        Ok(Opened::Closed) => Ok(Next::Close),
        Err(denial) if tunnel.is_established() => {
            Ok(refuse_inside(client, link, &denial, Some(target)).await)
        }
        Err(denial) => Err(denial),
    }
}

/// Refuses in TLS or SSH if the client began with that, or else with a response.
pub(super) async fn refuse_inside(
    client: &Client,
    link: &mut Link,
    denial: &Denial,
    target: Option<&Target>,
) -> Next {
    let reply = match (link.unread(), target) {
        ([], Some(target)) if denial.reason == Reason::ProtocolNotAllowed => {
            reply::greeting(denial.reason, target)
        }
        ([], _) => return Next::Close,
        (first, _) if is_tls(first) => reply::alert(denial.reason),
        (first, Some(target)) if first.starts_with(b"SSH-") => reply::ssh_disconnect(denial.reason, target),
        _ => reply::http1_refusal(denial, target, Manner::CLOSING),
    };
    say(client, link, &reply).await.map_or(Next::Close, |()| Next::Linger)
}

/// Sends something short of outgate's own.
pub(super) async fn say(client: &Client, link: &mut Link, bytes: &[u8]) -> Result<(), Reason> {
    timeout(client.head_time(), link.split().1.send(bytes)).await.unwrap_or(Err(Reason::ClientTimeout))
}
