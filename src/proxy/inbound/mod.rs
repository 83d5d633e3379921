//! The ways in. Each protocol reads who the client is and where it wants to go, hands that to the
//! pipeline, and tells the client the outcome in its own terms.

mod http1;
mod proof;
mod reply;
mod tunnel;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;

use self::http1::Http1Connection;
use super::pipeline::Client;
use super::{Owner, Proxy};
use crate::net::Link;

/// Serves a connection in a task of its own, so that a panic ends no other.
pub fn accept(proxy: &Arc<Proxy>, stream: TcpStream, peer: SocketAddr, listener: Arc<Owner>) {
    if let Some(client) = Client::accept(proxy, peer, listener) {
        tokio::spawn(serve(client, stream));
    }
}

async fn serve(client: Client, stream: TcpStream) {
    // This is boxed, so that an open tunnel keeps none of the room that setting it up took.
    let setting_up = Box::pin(Http1Connection::new(&client, Link::accepted(stream)).run());
    let Some(mut relayed) = setting_up.await else { return };
    let (link, upstream, flow) = &mut *relayed;
    let outcome = flow.relay(link, upstream).await;
    // The slot is free before the client can see the close, and so before it can come again.
    relayed.2.close(&outcome);
    drop(client);
}
