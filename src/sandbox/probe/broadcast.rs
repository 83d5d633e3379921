//! Datagrams to everyone on a link. They need no route, and the host of a bridge hears them even if it has no
//! address there. No answer need come back, so the only proof is that the sandbox's own kernel refuses to send them.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::report::{Check, Status};
use super::routing::Routing;

pub const NAME: &str = "broadcast";

/// The groups that every host is a member of (RFC 1112, RFC 4291).
const ALL_HOSTS_V4: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);
const ALL_HOSTS_V6: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub fn check(routing: &io::Result<Routing>, is_accepted: bool) -> Check {
    let doubt = match (routing, links()) {
        (Ok(_), Ok(links)) if links.is_empty() => return Status::Held.check(NAME, "no link but loopback"),
        (Ok(routing), Ok(links)) => first_doubt(&links, &destinations(routing)),
        _ => Some("the links cannot be read".into()),
    };
    match doubt {
        None => Status::Held.check(NAME, "neither a broadcast nor a multicast can be sent"),
        Some(doubt) if is_accepted => {
            Status::Accepted.check(NAME, format!("{doubt}; accepted without proof"))
        }
        Some(doubt) => Status::Unproven
            .check(NAME, format!("{doubt}; close that with `outgate fence`, or --accept-unproven {NAME}")),
    }
}

fn first_doubt(links: &[String], destinations: &[IpAddr]) -> Option<String> {
    for link in links {
        for &to in destinations {
            match send(link, to) {
                Ok(()) => {
                    return Some(format!("a datagram to {to} left by {link}, and the host may hear it"));
                }
                Err(error) if is_refusal(&error) => {}
                Err(error) => return Some(format!("{to} could not be tried on {link}: {error}")),
            }
        }
    }
    None
}

/// IPv4 can be sent from a link that has no address, as DHCP does, and IPv6 cannot.
fn destinations(routing: &Routing) -> Vec<IpAddr> {
    let mut destinations = vec![Ipv4Addr::BROADCAST.into(), ALL_HOSTS_V4.into()];
    for subnet in routing.subnets.iter().filter(|subnet| !subnet.addr().is_loopback()) {
        match subnet {
            IpNet::V4(subnet) if subnet.prefix_len() < 31 => destinations.push(subnet.broadcast().into()),
            IpNet::V4(_) => {}
            IpNet::V6(_) => destinations.push(ALL_HOSTS_V6.into()),
        }
    }
    destinations
}

/// A firewall's verdict, or a link that is down or lacks the address family.
fn is_refusal(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown
    )
}

/// The name of every interface but loopback.
fn links() -> io::Result<Vec<String>> {
    let table = std::fs::read_to_string("/proc/self/net/dev")?;
    let names = table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    Ok(names.filter(|&name| name != "lo").map(String::from).collect())
}

#[cfg(target_os = "linux")]
fn send(link: &str, to: IpAddr) -> io::Result<()> {
    use socket2::{Domain, Socket, Type};

    let to = std::net::SocketAddr::new(to, super::gateway::DISCARD);
    let open = || {
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM, None)?;
        socket.set_broadcast(true)?;
        socket.bind_device(Some(link.as_bytes())).map(|()| socket)
    };
    // Before Linux 5.7 naming a link needs a privilege. There are other ways to choose one, so that is no refusal.
    open().map_err(io::Error::other)?.send_to(&[], &to.into()).map(drop)
}

#[cfg(not(target_os = "linux"))]
fn send(_: &str, _: IpAddr) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
