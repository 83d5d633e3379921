//! The proxy's listening sockets, which a reload can add to, take from and give to other environments.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use super::activation::ActivatedSockets;
use crate::config::Config;
use crate::proxy::{Listener, Owner, Proxy};

/// The kernel lowers this backlog to its own limit.
const BACKLOG: i32 = 8192;
/// How long to wait after `accept` fails for want of descriptors or memory.
pub(super) const BACK_OFF: Duration = Duration::from_millis(50);

pub(super) struct Listeners {
    /// This is `None` once the listeners are closed for good.
    running: Mutex<Option<Vec<Running>>>,
    pub activated: ActivatedSockets,
}

/// The listeners that a policy asks for, all bound, with nothing changed yet.
pub(super) struct Plan(Vec<(Arc<Port>, Owner)>);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {error}; {}", remedy(.error))]
pub struct BindError {
    address: SocketAddr,
    error: io::Error,
}

struct Running {
    port: Arc<Port>,
    /// The task that accepts is aborted when this is dropped.
    _accepting: JoinSet<()>,
}

pub(super) struct Port {
    pub listener: Arc<Listener>,
    socket: TcpListener,
    /// This is the address as the policy gives it, where the port may be 0.
    configured: SocketAddr,
    failing: AtomicBool,
}

impl Listeners {
    pub fn new(activated: ActivatedSockets) -> Arc<Self> {
        Arc::new(Self { running: Mutex::new(Some(Vec::new())), activated })
    }

    pub fn is_failing(&self) -> bool {
        self.ports().iter().any(|port| port.failing.load(Ordering::Relaxed))
    }

    /// Keeps the sockets that `config` still names, and binds the rest.
    pub fn plan(&self, config: &Config) -> Result<Plan, BindError> {
        let own = config.policy.environments.iter().flat_map(|each| {
            each.listen.iter().map(|address| (*address, Owner::Environment(each.name.clone())))
        });
        let transparent: Vec<SocketAddr> = (config.transparent.iter())
            .flat_map(|each| each.ports.iter().map(|&port| (each.address, port).into()))
            .collect();
        let shared = |address: &SocketAddr| (*address, Owner::Shared);
        let wanted: Vec<_> =
            config.listen.iter().map(shared).chain(own).chain(transparent.iter().map(shared)).collect();
        let mut unclaimed = self.ports();
        let mut plan = Vec::new();
        for (address, owner) in &wanted {
            // Port 0 does not say which socket is meant, but the owner does.
            let same = |port: &Arc<Port>| {
                port.configured == *address
                    && (address.port() != 0
                        || port.listener.owner.read().environment() == owner.environment())
            };
            let port = match unclaimed.iter().position(same) {
                Some(index) => unclaimed.remove(index),
                None => {
                    let beside_v4 =
                        wanted.iter().any(|(other, _)| other.is_ipv4() && other.port() == address.port());
                    let (socket, bound) = bind(*address, beside_v4 && address.port() != 0, &self.activated)?;
                    let transparent = transparent.contains(address);
                    Port::new(
                        socket,
                        *address,
                        Listener { transparent, ..Listener::new(bound, owner.clone()) },
                    )
                }
            };
            plan.push((port, owner.clone()));
        }
        Ok(Plan(plan))
    }

    /// Accepts on the planned listeners, and closes any others.
    pub fn accept_on(&self, Plan(plan): Plan, proxy: &Arc<Proxy>) {
        let Some(running) = &mut *self.running.lock() else { return };
        running.retain(|running| plan.iter().any(|(port, _)| Arc::ptr_eq(port, &running.port)));
        for (port, _) in plan {
            if !running.iter().any(|running| Arc::ptr_eq(&running.port, &port)) {
                running.push(Running::start(port, proxy));
            }
        }
    }

    /// Accepts on one more listener, beside those of the policy.
    pub fn add(&self, socket: TcpListener, listener: Listener, proxy: &Arc<Proxy>) {
        if let Some(running) = &mut *self.running.lock() {
            running.push(Running::start(Port::new(socket, listener.address, listener), proxy));
        }
    }

    pub fn close(&self) {
        *self.running.lock() = None;
    }

    pub fn ports(&self) -> Vec<Arc<Port>> {
        self.running.lock().iter().flatten().map(|running| running.port.clone()).collect()
    }
}

impl Plan {
    pub fn only(socket: TcpListener, listener: Listener) -> Self {
        let owner = listener.owner.read().clone();
        Self(vec![(Port::new(socket, listener.address, listener), owner)])
    }

    pub fn owners(&self) -> Vec<(Arc<Listener>, Owner)> {
        self.0.iter().map(|(port, owner)| (port.listener.clone(), owner.clone())).collect()
    }
}

impl Running {
    fn start(port: Arc<Port>, proxy: &Arc<Proxy>) -> Self {
        let mut accepting = JoinSet::new();
        accepting.spawn(accept(port.clone(), proxy.clone()));
        Self { port, _accepting: accepting }
    }
}

impl Port {
    fn new(socket: TcpListener, configured: SocketAddr, listener: Listener) -> Arc<Self> {
        Arc::new(Self { listener: Arc::new(listener), socket, configured, failing: AtomicBool::new(false) })
    }
}

/// `[::]` serves IPv4 too, unless it is `only_v6`. Gives the address that was bound.
pub(super) fn bind(
    address: SocketAddr,
    only_v6: bool,
    activated: &ActivatedSockets,
) -> Result<(TcpListener, SocketAddr), BindError> {
    let bind = || {
        if let Some(socket) = activated.on(address) {
            return prepare(socket.try_clone()?);
        }
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(only_v6)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        prepare(socket.into())
    };
    bind().map_err(|error| BindError { address, error })
}

/// Binds the name server's two sockets.
pub(super) fn bind_dns(
    address: SocketAddr,
    activated: &ActivatedSockets,
) -> Result<(UdpSocket, TcpListener, SocketAddr), BindError> {
    let (tcp, address) = bind(address, false, activated)?;
    let udp = std::net::UdpSocket::bind(address)
        .and_then(|udp| udp.set_nonblocking(true).and_then(|()| UdpSocket::from_std(udp)));
    Ok((udp.map_err(|error| BindError { address, error })?, tcp, address))
}

pub(super) fn prepare(listener: std::net::TcpListener) -> io::Result<(TcpListener, SocketAddr)> {
    // Accepted sockets inherit this option, which saves a system call for each.
    SockRef::from(&listener).set_tcp_nodelay(true)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    Ok((TcpListener::from_std(listener)?, bound))
}

/// Accepts connections and never returns, since a listener can recover from any error of `accept`.
async fn accept(port: Arc<Port>, proxy: Arc<Proxy>) {
    loop {
        match port.socket.accept().await {
            Ok((stream, client)) => crate::proxy::accept(&proxy, stream, client, port.listener.clone()),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => back_off(&port, &proxy, error).await,
        }
    }
}

/// Tries again until `accept` works or has nothing to do, so that readiness needs no client to recover.
async fn back_off(port: &Port, proxy: &Arc<Proxy>, error: io::Error) {
    tracing::warn!("cannot accept connections on {} for now: {error}", port.listener.address);
    port.failing.store(true, Ordering::Relaxed);
    loop {
        crate::net::release_idle_pipes();
        tokio::time::sleep(BACK_OFF).await;
        match futures_util::FutureExt::now_or_never(port.socket.accept()) {
            Some(Err(_)) => continue,
            Some(Ok((stream, client))) => crate::proxy::accept(proxy, stream, client, port.listener.clone()),
            None => {}
        }
        return port.failing.store(false, Ordering::Relaxed);
    }
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::AddrInUse => "stop what listens there, or choose another port",
        io::ErrorKind::AddrNotAvailable => "choose an address that this host has",
        io::ErrorKind::PermissionDenied => "choose a port from 1024 up, or give outgate CAP_NET_BIND_SERVICE",
        _ => "choose another address",
    }
}
