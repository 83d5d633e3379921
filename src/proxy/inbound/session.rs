//! A client's connection, from its first request until it closes or becomes a relay.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::http1::Http1;
use super::tunnel::Next;
use super::{http2, looping};
use crate::net::{Link, Upstream};
use crate::policy::Denial;
use crate::proxy::pipeline::{Client, Intercepted, OpenFlow};
use crate::wire::Reason;

/// A client's further bytes are read and dropped for this long after the last reply.
const LINGER: Duration = Duration::from_secs(2);

/// The two ends of a connection that is only relayed from here on.
pub(super) struct Relayed {
    pub link: Link,
    pub upstream: Upstream,
    pub flow: OpenFlow,
}

/// How a session begins.
pub(super) enum Start {
    /// The first request in HTTP/1 has until then.
    Http1(Instant),
    /// Another protocol has dealt with the first request.
    After(Next),
    Unreadable(Box<Denial>),
}

pub(super) async fn run(client: &Client, mut link: Link, start: Start) -> Option<Box<Relayed>> {
    let mut http1 = Http1::new(client);
    let mut deadline = None;
    let mut next = match start {
        Start::Http1(first) => {
            deadline = Some(first);
            Next::Request
        }
        Start::After(next) => next,
        Start::Unreadable(fault) => Box::pin(http1.reject_unreadable(&mut link, *fault)).await,
    };
    loop {
        next = match next {
            Next::Request => http1.serve(&mut link, deadline.take()).await,
            Next::Relay(upstream, flow) => return Some(Box::new(Relayed { link, upstream, flow })),
            Next::Intercept(intercepted) => {
                let Intercepted { tunnel, pool, handshake, is_plain_http2 } = *intercepted;
                if let Some(handshake) = handshake {
                    link = Box::pin(handshake.accept(link, client.head_time())).await?;
                }
                if is_plain_http2 || link.is_http2() {
                    Box::pin(http2::serve(client, link, tunnel, pool)).await;
                    return None;
                }
                http1.enter(tunnel, pool);
                Next::Request
            }
            Next::RefuseInside(refused) => {
                let (denial, target) = &*refused;
                link = Box::pin(looping::refuse(client, link, denial, target)).await?;
                Next::Linger
            }
            Next::Reset => {
                link.reset_on_close();
                return None;
            }
            Next::Close if !link.is_tls() => return None,
            Next::Close | Next::Linger => {
                drop(http1);
                // The connection closes however this ends.
                let _ = timeout(LINGER, linger(&mut link)).await;
                return None;
            }
        };
    }
}

async fn linger(link: &mut Link) -> Result<(), Reason> {
    let (mut from, mut to) = link.split();
    to.finish().await?;
    while from.fill().await? {
        from.consume(from.unread().len());
    }
    Ok(())
}
