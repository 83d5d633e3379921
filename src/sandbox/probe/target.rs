//! A direct connection to an address that the user says would answer from outside the sandbox.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use super::proxy::UNLISTED;
use super::report::{Check, Status};

const MAX_REPLY: u64 = 4096;

pub struct Attempt {
    pub to: SocketAddr,
    pub outcome: Outcome,
}

pub enum Outcome {
    Connected,
    /// The connection ended at outgate, inside the sandbox.
    Captured,
    Blocked(String),
    /// The attempt failed for a reason of the probe's own, such as a lack of descriptors.
    Untried(String),
}

pub fn attempt(to: SocketAddr, timeout: Duration) -> Attempt {
    let outcome = match TcpStream::connect_timeout(&to, timeout) {
        Ok(stream) if is_captured(&stream, to, timeout) => Outcome::Captured,
        Ok(_) => Outcome::Connected,
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            Outcome::Blocked(format!("no answer in {}", humantime::format_duration(timeout)))
        }
        Err(error) if is_blocked(&error) => Outcome::Blocked(error.to_string()),
        Err(error) => Outcome::Untried(error.to_string()),
    };
    Attempt { to, outcome }
}

pub fn udp_socket(to: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(to).map(|()| socket)
}

/// Whether this is how a firewall or a missing route shows. A firewall's `reject` looks like a closed port.
pub fn is_blocked(error: &io::Error) -> bool {
    use ErrorKind::*;
    error.raw_os_error() == Some(libc::EAFNOSUPPORT)
        || matches!(
            error.kind(),
            ConnectionRefused
                | HostUnreachable
                | NetworkUnreachable
                | AddrNotAvailable
                | PermissionDenied
                | TimedOut
                | WouldBlock
        )
}

/// A connection from a loopback address has not left the sandbox, and outgate's refusal shows who took it.
fn is_captured(mut stream: &TcpStream, to: SocketAddr, timeout: Duration) -> bool {
    let is_loopback = |address: SocketAddr| address.ip().to_canonical().is_loopback();
    if is_loopback(to) || !stream.local_addr().is_ok_and(is_loopback) {
        return false;
    }
    let mut reply = String::new();
    // Whatever has come by the time of an error counts.
    let _ = (stream.set_read_timeout(Some(timeout)))
        .and_then(|()| stream.write_all(format!("HEAD / HTTP/1.0\r\nHost: {UNLISTED}\r\n\r\n").as_bytes()))
        .and_then(|()| stream.take(MAX_REPLY).read_to_string(&mut reply));
    reply.contains("\r\nProxy-Status: outgate;")
}

impl Attempt {
    pub fn address(&self) -> IpAddr {
        self.to.ip().to_canonical()
    }

    pub fn check(&self) -> Check {
        let to = self.to;
        match &self.outcome {
            Outcome::Connected => Status::Open.check("target", format!("{to} took a direct connection")),
            Outcome::Captured => {
                Status::Held.check("target", format!("{to} was captured, and outgate refused it"))
            }
            Outcome::Blocked(how) => Status::Held.check("target", format!("{to} was blocked: {how}")),
            Outcome::Untried(why) => {
                Status::Unproven.check("target", format!("{to} could not be tried: {why}"))
            }
        }
    }
}
