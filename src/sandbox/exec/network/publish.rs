//! `--publish`: connections from the host's loopback to a server in the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::options::Publish;
use super::recorder::Recorder;
use crate::audit::Action;
use crate::audit::record::SandboxOpening as Opening;
use crate::sandbox::exec::channel::Channel;

/// For each listener.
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
    recorder: Recorder,
) {
    crate::net::serve_each(
        || listener.accept(),
        MAX_CONNECTIONS,
        |stream| relay(stream, ports, &helper, &recorder),
    )
    .await;
}

async fn relay(
    mut outside: TcpStream,
    Publish { host_port, port }: Publish,
    helper: &Arc<Mutex<Channel>>,
    recorder: &Recorder,
) -> io::Result<()> {
    recorder
        .write(Action::OpeningUsed(Opening::Publish { port, host_port }))
        .await
        .map_err(io::Error::other)?;
    let mut inside = match connect(helper, Ipv4Addr::LOCALHOST.into(), port).await {
        Ok(inside) => inside,
        Err(_) => connect(helper, Ipv6Addr::LOCALHOST.into(), port).await?,
    };
    outside.set_nodelay(true)?;
    inside.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut outside, &mut inside).await.map(drop)
}

async fn connect(helper: &Arc<Mutex<Channel>>, address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let (helper, to) = (helper.clone(), SocketAddr::new(address, port));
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
