//! Reads the routing tables over rtnetlink(7), which needs no privilege.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use nix::sys::socket::SockaddrStorage;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use super::routes::{Kind, Route, Routing};

const MAX_ROUTES: usize = 100_000;
const REPLY_WAIT: Duration = Duration::from_secs(5);
/// The kernel fills at most 32 KiB for each read of a dump.
const DATAGRAM: usize = 32 * 1024;

const NLMSGHDR_LEN: usize = 16;
const RTMSG_LEN: usize = 12;
const RTA_VIA: u16 = 18;
const RTA_NH_ID: u16 = 30;

pub fn read() -> io::Result<Routing> {
    Ok(Routing { routes: routes()?, subnets: subnets()? })
}

fn routes() -> io::Result<Vec<Route>> {
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(REPLY_WAIT))?;
    // The rtmsg stays zero: every family, every table.
    let mut request = [0; NLMSGHDR_LEN + RTMSG_LEN];
    request[..4].copy_from_slice(&((NLMSGHDR_LEN + RTMSG_LEN) as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&libc::RTM_GETROUTE.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    rustix::net::send(&socket, &request, SendFlags::empty())?;

    let malformed = || io::Error::other("the kernel's list of routes is malformed");
    let mut routes = Vec::new();
    let mut buffer = vec![0; DATAGRAM];
    while routes.len() <= MAX_ROUTES {
        let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(&[l0, l1, l2, l3, k0, k1]) = rest.first_chunk() {
            let length = u32::from_ne_bytes([l0, l1, l2, l3]) as usize;
            let body = rest.get(NLMSGHDR_LEN..length).ok_or_else(malformed)?;
            match i32::from(u16::from_ne_bytes([k0, k1])) {
                libc::NLMSG_DONE | libc::NLMSG_ERROR => {
                    return match body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
                        0 => Ok(routes),
                        code => Err(io::Error::from_raw_os_error(-code)),
                    };
                }
                _ => routes.extend(route(body).ok_or_else(malformed)?),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
    Err(io::Error::other(format!("there are more than {MAX_ROUTES}")))
}

/// `None` if the message is malformed, and `Some(None)` for a route that leads nowhere outside.
fn route(message: &[u8]) -> Option<Option<Route>> {
    let (&[family, prefix, source_prefix, tos, table, _, _, kind, ..], mut attributes) =
        message.split_first_chunk::<RTMSG_LEN>()?;
    let mut address: IpAddr = match i32::from(family) {
        libc::AF_INET => Ipv4Addr::UNSPECIFIED.into(),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return Some(None),
    };
    let mut kind = match kind {
        libc::RTN_UNICAST => Kind::OnLink,
        // One that holds only for some senders closes nothing.
        libc::RTN_BLACKHOLE | libc::RTN_UNREACHABLE | libc::RTN_PROHIBIT
            if source_prefix == 0 && tos == 0 =>
        {
            Kind::Reject
        }
        _ => return Some(None),
    };
    let (mut table, mut metric) = (u32::from(table), 0);
    while let Some(&[l0, l1, k0, k1]) = attributes.first_chunk() {
        let length = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = attributes.get(4..length)?;
        match u16::from_ne_bytes([k0, k1]) {
            libc::RTA_DST if address.is_ipv4() => address = <[u8; 4]>::try_from(value).ok()?.into(),
            libc::RTA_DST => address = <[u8; 16]>::try_from(value).ok()?.into(),
            libc::RTA_TABLE => table = u32::from_ne_bytes(value.try_into().ok()?),
            libc::RTA_PRIORITY => metric = u32::from_ne_bytes(value.try_into().ok()?),
            libc::RTA_GATEWAY | libc::RTA_MULTIPATH | RTA_VIA | RTA_NH_ID if kind == Kind::OnLink => {
                kind = Kind::Gateway
            }
            _ => {}
        }
        attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    let to = IpNet::new(address, prefix).ok()?;
    let loopback = address.is_loopback() && prefix >= 8;
    Some((!loopback).then_some(Route { to, table, metric, kind }))
}

fn subnets() -> io::Result<Vec<IpNet>> {
    let ip = |address: Option<SockaddrStorage>| -> Option<IpAddr> {
        let address = address?;
        address
            .as_sockaddr_in()
            .map(|v4| v4.ip().into())
            .or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    let interfaces = nix::ifaddrs::getifaddrs()?;
    Ok(interfaces
        .filter_map(|interface| IpNet::with_netmask(ip(interface.address)?, ip(interface.netmask)?).ok())
        .collect())
}
