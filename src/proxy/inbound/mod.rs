//! The ways in. Each protocol reads who the client is and where it wants to go, hands that to the
//! pipeline, and tells the client the outcome in its own terms.

mod balanced;
mod captured;
mod head;
mod http1;
mod http2;
mod looping;
mod proof;
mod reply;
mod session;
mod socks5;
mod transparent;
mod tunnel;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use self::balanced::Sender;
use self::session::{Relayed, Start};
use super::pipeline::Client;
use super::{Listener, Proxy};
use crate::audit::record::Via;
use crate::net::Link;
use crate::policy::Denial;
use crate::wire::{Limit, Reason, Target};

/// How long a connection that is over its limit has to ask, and be told so.
const WAITING_TIME: Duration = Duration::from_secs(5);

/// Serves a connection in a task of its own, so that a panic ends no other.
pub fn accept(proxy: &Arc<Proxy>, stream: TcpStream, peer: SocketAddr, listener: Arc<Listener>) {
    if balanced::is_balancer(proxy, &listener, peer) {
        return drop(tokio::spawn(serve_balanced(proxy.clone(), stream, peer, listener)));
    }
    let captured = match listener.find_target.as_ref().map(|find| find(&stream, peer)) {
        Some(None) => return Link::accepted(stream).reset_on_close(),
        found => found.flatten().map(Box::new),
    };
    if let Some(client) = Client::accept(proxy, peer, listener) {
        tokio::spawn(serve(client, || Link::accepted(stream), captured));
    }
}

async fn serve_balanced(proxy: Arc<Proxy>, stream: TcpStream, balancer: SocketAddr, listener: Arc<Listener>) {
    let Some(place) = balanced::WAITING.try_acquire().ok().filter(|_| !proxy.is_full()) else {
        return proxy
            .suppress(&proxy.clients.account(balancer.ip().to_canonical()), Limit::Descriptors.into());
    };
    let mut link = Link::accepted(stream);
    let sender = balanced::read_sender(&mut link).await;
    drop(place);
    match sender {
        Sender::Client(peer) if let Some(client) = Client::accept(&proxy, peer, listener.clone()) => {
            serve(client, || link, None).await
        }
        Sender::Unnamed if let Some(client) = Client::accept(&proxy, balancer, listener) => {
            let fault = Denial::new(
                Reason::RequestInvalid,
                "A listed balancer must name the client, in the PROXY protocol.",
            );
            Box::pin(session::run(&client, link, Start::Unreadable(Box::new(fault)))).await;
        }
        _ => {}
    }
}

async fn serve(mut client: Client, link: impl FnOnce() -> Link, captured: Option<Box<Target>>) {
    // This is boxed, so that an open tunnel keeps none of the room that setting it up took.
    let setting_up = Box::pin(set_up(&mut client, link(), captured));
    let Some(mut relayed) = setting_up.await else { return };
    let Relayed { link, upstream, flow } = &mut *relayed;
    let outcome = flow.relay(link, upstream).await;
    let refusal = flow.refused_handshake();
    // The slot is free before the client can see the close, and so before it can come again.
    relayed.flow.close(&outcome);
    if let Some(reason) = refusal {
        // The connection closes whether or not the client hears why.
        let _ =
            Box::pin(async { tunnel::say(&client, &mut relayed.link, &reply::alert(reason)).await }).await;
    }
    drop(client);
}

/// The listener or the first byte tells the protocols apart.
async fn set_up(client: &mut Client, mut link: Link, captured: Option<Box<Target>>) -> Option<Box<Relayed>> {
    let time = if client.is_waiting() { client.head_time().min(WAITING_TIME) } else { client.head_time() };
    let deadline = Instant::now() + time;
    // A captured client may be waiting for its server to speak first.
    let first = if captured.is_some() { None } else { first_byte(client, &mut link, deadline).await };
    let start = if let Some(target) = captured {
        client.via = Some(Via::Capture);
        Start::After(Box::pin(captured::serve(client, &mut link, &target)).await)
    } else if client.connection.listener.transparent {
        client.via = Some(Via::Transparent);
        Start::After(Box::pin(transparent::serve(client, &mut link, deadline)).await)
    } else if first == Some(crate::wire::socks5::VERSION) {
        client.via = Some(Via::Socks5);
        Start::After(Box::pin(socks5::serve(client, &mut link, deadline)).await)
    } else {
        Start::Http1(deadline)
    };
    session::run(client, link, start).await
}

/// `None` if none comes. The next read then finds out why.
async fn first_byte(client: &Client, link: &mut Link, deadline: Instant) -> Option<u8> {
    if link.unread().is_empty() {
        client.connection.set_judging(false);
        timeout_at(deadline, client.switch().unless_cut(pin!(link.split().0.fill()))).await.ok()?.ok()?;
        client.connection.set_judging(true);
    }
    link.unread().first().copied()
}
