//! The sockets that the helper opens in the sandbox's network namespace, and hands to outgate.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::options::CAPTURE_PORT;
pub use super::options::{PROXY, RESOLVER};
use super::{redirect, routes};
use crate::sandbox::exec::channel::Channel;
use crate::sandbox::exec::error::{Context, Error};

/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 4096;

/// What outgate asks the helper for.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub capture: Option<Capture>,
    pub host_ports: Vec<u16>,
    pub publishes: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Capture {
    pub range: Ipv4Net,
    pub try_redirect: bool,
    /// Some rule opens each of these ports. They are listened on if connections cannot be redirected.
    pub ports: Vec<u16>,
}

#[derive(Default)]
pub struct Sockets {
    pub all: Vec<(Role, OwnedFd)>,
    /// Why only the policy's ports are captured, if that is so.
    pub no_redirect: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Proxy,
    DnsOverUdp,
    DnsOverTcp,
    Redirected,
    /// This listener takes one port of every address.
    Port,
    HostPort(u16),
    /// A channel on which the helper makes sockets. See [`make_socket`](super::make_socket).
    SocketMaker,
}

/// What stays with the helper.
#[derive(Default)]
pub struct Kept {
    pub socket_maker: Option<Channel>,
    _netfilter: Option<netlink_sys::Socket>,
}

impl Sockets {
    /// Opens the sockets. The helper calls it, in the sandbox's network namespace.
    pub fn open(wanted: &Wanted) -> Result<(Self, Kept), Error> {
        let mut sockets = Self::default();
        let mut kept = Kept::default();
        sockets.add(Role::Proxy, listen(PROXY)).context("the sandbox's listener cannot be opened")?;
        for &port in &wanted.host_ports {
            let listeners = listen_on_loopback(port).context(format_args!("--host-port {port}"))?;
            sockets.all.extend(listeners.into_iter().map(|listener| (Role::HostPort(port), listener.into())));
        }
        if let Some(capture) = &wanted.capture {
            kept._netfilter = (sockets.capture(capture).context("connections cannot be captured"))
                .map_err(|error| error.remedy("With --no-capture, programs must use the proxy variables"))?;
        }
        if wanted.publishes {
            let (outgates, helpers) = Channel::pair().context("a socket pair cannot be made")?;
            sockets.all.push((Role::SocketMaker, outgates.into()));
            kept.socket_maker = Some(helpers.into());
        }
        Ok((sockets, kept))
    }

    pub fn send(self, channel: &Channel) -> io::Result<()> {
        channel.send(&(self.all.len(), self.no_redirect))?;
        self.all.iter().try_for_each(|(role, socket)| channel.send_with(role, Some(socket.as_fd())))
    }

    pub fn receive(channel: &Channel) -> io::Result<Self> {
        let (count, no_redirect): (usize, _) = channel.receive()?;
        let receive = |_| match channel.receive_with()? {
            (role, Some(socket)) => Ok((role, socket)),
            (_, None) => Err(io::Error::other("a socket was lost: raise the limit on open files")),
        };
        Ok(Self { all: (0..count).map(receive).collect::<io::Result<_>>()?, no_redirect })
    }

    /// Removes the first socket that has `role`.
    pub fn take(&mut self, role: Role) -> Option<OwnedFd> {
        let index = self.all.iter().position(|(other, _)| *other == role)?;
        Some(self.all.remove(index).1)
    }

    fn capture(&mut self, capture: &Capture) -> io::Result<Option<netlink_sys::Socket>> {
        self.add(Role::DnsOverUdp, UdpSocket::bind(RESOLVER))?;
        self.add(Role::DnsOverTcp, listen(RESOLVER))?;
        let redirect = match capture.try_redirect {
            true => redirect::install(capture.ports.contains(&RESOLVER.port())),
            false => Err(io::Error::other("OUTGATE_REDIRECT is off")),
        };
        routes::add(redirect.is_ok())?;
        if let Err(error) = &redirect {
            self.no_redirect = Some(error.to_string());
            for &port in &capture.ports {
                match listen_everywhere(port) {
                    // The proxy, the resolver or a host port has it.
                    Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                    listener => self.add(Role::Port, listener)?,
                }
            }
        } else {
            // Queries to an IPv6 server are redirected here, unless the host has IPv6 turned off.
            let resolver_v6 = SocketAddr::from((Ipv6Addr::LOCALHOST, RESOLVER.port()));
            if let Ok(udp) = UdpSocket::bind(resolver_v6) {
                self.all.push((Role::DnsOverUdp, udp.into()));
                self.add(Role::DnsOverTcp, listen(resolver_v6))?;
            }
            let listeners = listen_on_loopback(CAPTURE_PORT)?;
            self.all.extend(listeners.into_iter().map(|listener| (Role::Redirected, listener.into())));
        }
        Ok(redirect.ok())
    }

    fn add(&mut self, role: Role, socket: io::Result<impl Into<OwnedFd>>) -> io::Result<()> {
        self.all.push((role, socket?.into()));
        Ok(())
    }
}

/// Listens on 127.0.0.1, and on ::1 where there is IPv6.
pub(super) fn listen_on_loopback(port: u16) -> io::Result<Vec<TcpListener>> {
    let v4 = listen((Ipv4Addr::LOCALHOST, port).into())?;
    match listen((Ipv6Addr::LOCALHOST, port).into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        v6 => Ok([v4].into_iter().chain(v6).collect()),
    }
}

fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into()))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
