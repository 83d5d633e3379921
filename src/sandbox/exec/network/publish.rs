//! `--publish`: connections from the host's loopback to a server in the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::options::Publish;
use super::traffic::Traffic;
use crate::audit::record::SandboxOpening;
use crate::audit::{Action, Event};
use crate::proxy::Proxy;
use crate::sandbox::exec::channel::Channel;

/// Each listener serves at most this many connections.
const MAX_CONNECTIONS: usize = 256;

/// The helper's side: answers one request with an unconnected socket. A socket stays in the network namespace
/// that it was made in, whichever process connects it.
pub fn make_socket(outgate: &Channel) -> io::Result<()> {
    let to: SocketAddr = outgate.receive()?;
    let socket = Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None).ok();
    outgate.send_with(&(), socket.as_ref().map(AsFd::as_fd))
}

pub(super) async fn serve(
    listener: TcpListener,
    ports: Publish,
    helper: Arc<Mutex<Channel>>,
    proxy: Arc<Proxy>,
) {
    let opening = SandboxOpening::Publish { port: ports.port, host_port: ports.host_port };
    let traffic = Traffic::new(&proxy, opening);
    let port = Port { inside: ports.port, opening, helper: &helper, proxy: &proxy, traffic: &traffic };
    let serving = crate::net::serve_each(|| listener.accept(), MAX_CONNECTIONS, |stream| port.serve(stream));
    tokio::join!(serving, traffic.keep_reporting());
}

struct Port<'a> {
    inside: u16,
    opening: SandboxOpening,
    helper: &'a Arc<Mutex<Channel>>,
    proxy: &'a Proxy,
    traffic: &'a Traffic<'a>,
}

impl Port<'_> {
    async fn serve(&self, mut outside: TcpStream) {
        if self.proxy.while_open(self.relay(&mut outside)).await.is_err() {
            // A reset drops what the kernel has yet to send, and cannot pass for the end of a reply.
            let _ = SockRef::from(&outside).set_linger(Some(Duration::ZERO));
        }
    }

    async fn relay(&self, outside: &mut TcpStream) -> io::Result<()> {
        self.proxy
            .record(Event::Control(&Action::OpeningUsed(self.opening)))
            .await
            .map_err(io::Error::other)?;
        let inside = match connect(self.helper, Ipv4Addr::LOCALHOST.into(), self.inside).await {
            Ok(inside) => inside,
            Err(_) => connect(self.helper, Ipv6Addr::LOCALHOST.into(), self.inside).await?,
        };
        outside.set_nodelay(true)?;
        inside.set_nodelay(true)?;
        tokio::io::copy_bidirectional(outside, &mut self.traffic.count(inside)).await.map(drop)
    }
}

async fn connect(helper: &Arc<Mutex<Channel>>, address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let helper = helper.clone();
    let to = SocketAddr::new(address, port);
    let ask = move || {
        let helper = helper.lock();
        helper.send(&to).and_then(|()| helper.receive_with::<()>())
    };
    let ((), socket) = tokio::task::spawn_blocking(ask).await??;
    let socket = socket.ok_or(io::ErrorKind::AddrNotAvailable)?;
    #[expect(
        clippy::disallowed_methods,
        reason = "the socket is the sandbox's, and reaches only its loopback"
    )]
    TcpSocket::from_std_stream(socket.into()).connect(to).await
}
