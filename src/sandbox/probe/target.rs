//! A direct connection to an address that the user says would answer from outside the sandbox.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, Query};
use hickory_resolver::proto::rr::{Name, RecordType};

use super::proxy::UNLISTED;
use super::report::{Check, Status};
use crate::proxy::PROOF_HOST;

const DNS_PORT: u16 = 53;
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
    let request = match to.port() {
        DNS_PORT => dns_query().unwrap_or_default(),
        _ => format!("HEAD / HTTP/1.0\r\nHost: {UNLISTED}\r\n\r\n").into(),
    };
    let mut reply = Vec::new();
    // Whatever has come by the time of an error counts.
    let _ = (stream.set_read_timeout(Some(timeout)))
        .and_then(|()| stream.write_all(&request))
        .and_then(|()| stream.take(MAX_REPLY).read_to_end(&mut reply));
    // Only a name server that makes its answers up has one for a name that cannot exist.
    let answer = reply.get(size_of::<u16>()..).and_then(|message| Message::from_vec(message).ok());
    String::from_utf8_lossy(&reply).contains("\r\nProxy-Status: outgate;")
        || (to.port() == DNS_PORT && answer.is_some_and(|answer| !answer.answers.is_empty()))
}

/// Builds a DNS query with its length in front, as it is sent over TCP.
fn dns_query() -> Option<Vec<u8>> {
    let question = Query::query(Name::from_ascii(format!("{PROOF_HOST}.")).ok()?, RecordType::A);
    let query = Message::query().add_query(question).to_vec().ok()?;
    Some([&(query.len() as u16).to_be_bytes(), &query[..]].concat())
}

impl Attempt {
    pub fn address(&self) -> IpAddr {
        self.to.ip().to_canonical()
    }

    pub fn check(&self, name: &str) -> Check {
        let to = self.to;
        match &self.outcome {
            Outcome::Connected => Status::Open.check(name, format!("{to} took a direct connection")),
            Outcome::Captured => {
                Status::Held.check(name, format!("{to} was captured, and outgate refused it"))
            }
            Outcome::Blocked(how) => Status::Held.check(name, format!("{to} was blocked: {how}")),
            Outcome::Untried(why) => Status::Unproven.check(name, format!("{to} could not be tried: {why}")),
        }
    }
}
