//! What the user asks of the sandbox's network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use ipnet::Ipv4Net;

/// The proxy's address inside the sandbox. Not port 8888, which notebooks and development servers like.
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);
/// Where programs also look when there is no resolv.conf.
pub const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);
/// Where captured connections arrive. It is a privileged port, so the command could not have used it.
pub const CAPTURE_PORT: u16 = 1023;

pub struct NetworkOptions {
    /// The range of the stand-in addresses. `None` turns capture off.
    pub capture: Option<Ipv4Net>,
    pub publish: Vec<Publish>,
    /// The socket of the user's agent.
    pub ssh_agent: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Publish {
    pub host_port: u16,
    pub port: u16,
}
