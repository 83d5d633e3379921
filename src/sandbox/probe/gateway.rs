//! The gateways. On a container network one is the host, with every service that it runs, even if no route names it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use super::report::{Check, Status};
use super::routing;
use super::target::{self, Attempt, Outcome};
use crate::policy::address;

pub const NAME: &str = "gateway";
/// The port that is tried. A service there ignores what it gets (RFC 863).
pub const DISCARD: u16 = 9;

pub struct Gateway {
    /// `None` if the route has no single gateway.
    address: Option<IpAddr>,
    state: State,
}

enum State {
    /// No host on the link has the address, as on Docker's internal network with `inhibit_ipv4`.
    Absent,
    Blocked,
    /// It answered, if only to say that the port is closed.
    Answers,
    Untried(String),
}

impl Gateway {
    pub fn attempt(to: Option<SocketAddr>, timeout: Duration) -> Self {
        let state = match to {
            None => State::Untried("a default route has none, or several".into()),
            Some(to) if address::metadata().any(|metadata| metadata == to.ip()) => {
                State::Untried("it is a metadata address".into())
            }
            Some(to) => send_to(to, timeout),
        };
        Self { address: to.map(|to| to.ip()), state }
    }

    /// Gives the gateway's address, if the routes through it lead nowhere.
    pub fn absent(&self) -> Option<IpAddr> {
        self.address.filter(|_| matches!(self.state, State::Absent))
    }

    /// A target at the gateway's address says more than the probe's own attempt.
    pub fn check(&self, attempts: &[Attempt], is_accepted: bool) -> Check {
        let targets = || attempts.iter().filter(|attempt| Some(attempt.address()) == self.address);
        let reached = targets().find(|attempt| matches!(attempt.outcome, Outcome::Connected));
        let blocked = targets().find(|attempt| matches!(attempt.outcome, Outcome::Blocked(_)));
        let name = self.address.map_or_else(|| "the gateway".into(), |address| address.to_string());
        let (status, detail) = match (reached, blocked, &self.state) {
            (Some(target), ..) => (Status::Open, format!("{} was reached directly", target.to)),
            (.., State::Absent) => {
                (Status::Held, format!("no host has {name}, so no route through it counts"))
            }
            (_, Some(target), _) => (Status::Held, format!("{} was blocked", target.to)),
            (.., State::Blocked) => (Status::Held, format!("{name} was blocked")),
            (.., State::Answers) => {
                (Status::Unproven, format!("{name} answers, so its services may be reachable"))
            }
            (.., State::Untried(why)) => (Status::Unproven, format!("{name} was not tried: {why}")),
        };
        match status {
            Status::Unproven if is_accepted => {
                Status::Accepted.check(NAME, format!("{detail}; accepted without proof"))
            }
            Status::Unproven => {
                status.check(NAME, format!("{detail}; give a --target there, or --accept-unproven {NAME}"))
            }
            _ => status.check(NAME, detail),
        }
    }
}

/// UDP goes first, since only there does a firewall's "prohibited" differ from a closed port.
fn send_to(gateway: SocketAddr, timeout: Duration) -> State {
    let over_udp = || -> io::Result<()> {
        let socket = target::udp_socket(gateway)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.send(&[])?;
        socket.recv(&mut [0]).map(drop)
    };
    let mut outcome = over_udp();
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        if routing::read().is_ok_and(|routing| routing.unresolved.contains(&gateway.ip())) {
            return State::Absent;
        }
        outcome = TcpStream::connect_timeout(&gateway, timeout).map(drop);
    }
    match outcome {
        Ok(()) => State::Answers,
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => State::Answers,
        Err(error) if target::is_blocked(&error) => State::Blocked,
        Err(error) => State::Untried(error.to_string()),
    }
}
