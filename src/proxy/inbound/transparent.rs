//! A client that takes outgate for the origin. The name comes from its SNI or Host, and the port is the
//! one that it came to.

use std::pin::pin;

use tokio::time::{Instant, timeout_at};

use super::tunnel::{self, Next};
use crate::net::{HeadError, Link, Reader, read_until};
use crate::policy::Denial;
use crate::proxy::pipeline::{self, Caller, Claim, Client, FirstBytes, read_first_bytes};
use crate::wire::hello::ServerName;
use crate::wire::http::{Invalid, Method, RequestHead};
use crate::wire::{Host, Reason, Target};

pub(super) async fn serve(client: &Client, link: &mut Link, deadline: Instant) -> Next {
    // A health check connects and leaves, and asks for nothing.
    if link.unread().is_empty() {
        return Next::Close;
    }
    let named =
        async { timeout_at(deadline, host(link.split().0)).await.map_err(|_| Reason::ClientTimeout)? };
    let named = client.switch().unless_cut(pin!(named)).await;
    let caller = Caller { client, claim: Claim::Nothing, method: Some(Method::CONNECT) };
    let port = client.connection.listener.address.port();
    let (denial, target) = match named.map(|host| Target { host, port }) {
        Ok(target) => match tunnel::open(caller, &target, link, b"").await {
            Ok(next) => return next,
            Err(denial) => (denial, Some(target)),
        },
        Err(fault) => (Box::pin(pipeline::reject(caller, None, fault)).await, None),
    };
    tunnel::refuse_inside(client, link, &denial, target.as_ref()).await
}

/// The bytes stay unread, and the pipeline checks them like any tunnel's.
async fn host(mut from: Reader<'_>) -> Result<Host, Denial> {
    match read_first_bytes(&mut from).await? {
        FirstBytes::Tls(hello) => match hello.server_name {
            ServerName::Host(host) => Ok(host),
            ServerName::Absent => Err(Reason::SniMissing.into()),
            ServerName::Invalid => Err(Reason::HostInvalid.into()),
        },
        FirstBytes::Http2 => Err(Reason::ProtocolNotAllowed.into()),
        FirstBytes::Http1 => match read_until(&mut from, RequestHead::parse).await {
            Ok((head, _)) => {
                head.named_host().ok_or(Denial::new(Reason::HostInvalid, "It must have one Host field."))
            }
            Err(HeadError::Invalid(invalid)) => Err(invalid.into()),
            Err(HeadError::Ended) => Err(Invalid::Syntax.into()),
            Err(HeadError::Failed(reason)) => Err(reason.into()),
        },
    }
}
