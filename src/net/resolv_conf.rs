//! The name servers in resolv.conf. Wherever glibc finds a server there, this finds it too.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

pub const PATH: &str = "/etc/resolv.conf";
const PORT: u16 = 53;

/// The server that glibc asks if the file names none, as resolv.conf(5) says.
pub const LOCAL_SERVER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), PORT);

#[derive(Debug)]
pub struct ResolvConf {
    /// Those that glibc reads come first, in the order of the file.
    pub servers: Vec<SocketAddr>,
    /// glibc reads no server from the file, and so asks [`LOCAL_SERVER`].
    pub falls_back: bool,
    /// `options use-vc`, for networks that drop DNS over UDP.
    pub tcp_only: bool,
}

impl ResolvConf {
    /// A missing file means the same as an empty one.
    pub fn read() -> io::Result<Self> {
        match std::fs::read(PATH) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            bytes => Ok(Self::parse(&String::from_utf8_lossy(&bytes.unwrap_or_default()))),
        }
    }

    /// A line that cannot be read costs only that line.
    pub fn parse(text: &str) -> Self {
        let mut servers = Vec::new();
        let mut untidy = Vec::new();
        let mut tcp_only = false;
        for line in text.split('\n') {
            // glibc skips a line that is indented, or whose address runs into a comment or a carriage
            // return. Its meaning is plain all the same.
            let tidied = line.split(['#', ';']).next().unwrap_or(line);
            let tidied = tidied.trim_matches(|c: char| !c.is_ascii_graphic());
            match name_server(line) {
                Some(server) => servers.push(server),
                None => untidy.extend(name_server(tidied)),
            }
            tcp_only |= arguments(tidied, "options").any(|option| option == "use-vc");
        }
        let falls_back = servers.is_empty();
        servers.extend(untidy);
        Self { servers, falls_back, tcp_only }
    }
}

/// The words after `keyword`, if the line starts with it.
fn arguments<'a>(line: &'a str, keyword: &str) -> impl Iterator<Item = &'a str> {
    let mut words = line.split([' ', '\t']);
    let matches = words.next() == Some(keyword);
    words.filter(move |word| matches && !word.is_empty())
}

fn name_server(line: &str) -> Option<SocketAddr> {
    let word = arguments(line, "nameserver").next()?;
    // The kernel sends a query for the unspecified address to the local host, which answers from its own.
    if let Some(address) = inet_aton(word) {
        return Some(if address.is_unspecified() { LOCAL_SERVER } else { (address, PORT).into() });
    }
    let (address, zone) = word.split_once('%').unwrap_or((word, "0"));
    let address: Ipv6Addr = address.parse().ok()?;
    let address = if address.is_unspecified() { Ipv6Addr::LOCALHOST } else { address };
    let scope = zone.parse().ok().or_else(|| interface_index(zone)).unwrap_or(0);
    Some(match address.to_ipv4_mapped() {
        Some(address) => (address, PORT).into(),
        None => SocketAddrV6::new(address, PORT, 0, scope).into(),
    })
}

#[cfg(target_os = "linux")]
fn interface_index(name: &str) -> Option<u32> {
    let socket = std::os::unix::net::UnixDatagram::unbound().ok()?;
    rustix::net::netdevice::name_to_index(socket, name).ok()
}

#[cfg(not(target_os = "linux"))]
fn interface_index(_: &str) -> Option<u32> {
    None
}

/// IPv4 as inet_aton(3) reads it: parts may be octal or hexadecimal, and the last fills what is left.
fn inet_aton(text: &str) -> Option<Ipv4Addr> {
    let number = |part: &str| match part.as_bytes() {
        [b'0', b'x' | b'X', ..] => u32::from_str_radix(&part[2..], 16).ok(),
        [b'0', ..] => u32::from_str_radix(part, 8).ok(),
        _ => part.parse().ok(),
    };
    let parts: Vec<u32> = text.split('.').map(number).collect::<Option<_>>()?;
    let (last, leading) = parts.split_last().filter(|_| parts.len() <= 4 && !text.contains('+'))?;
    let mut octets = last.to_be_bytes();
    for (octet, &part) in octets.iter_mut().zip(leading) {
        *octet = u8::try_from(part).ok().filter(|_| *octet == 0)?;
    }
    Some(octets.into())
}
