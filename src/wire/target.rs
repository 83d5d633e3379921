//! Where a client asks to go.

use std::fmt;
use std::net::Ipv6Addr;
use std::net::SocketAddr;

use super::{Host, InvalidHost};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    pub fn localhost(port: u16) -> Self {
        Self { host: "localhost".parse().expect("it is a valid name"), port }
    }

    /// Parses `host[:port]`. Without a `default_port`, the port is required.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Result<Self, InvalidHost> {
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, parse_port(port)),
            _ => (authority, default_port),
        };
        Ok(Self { host: host.parse()?, port: port.ok_or(InvalidHost::Port)? })
    }

    /// Makes a target from a host that comes apart from its port, where an IPv6 address needs no brackets.
    pub fn from_parts(host: &str, port: u16) -> Result<Self, InvalidHost> {
        let is_bare_v6 = host.parse::<Ipv6Addr>().is_ok();
        Self::parse(&if is_bare_v6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }, None)
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Address(address.ip()), port: address.port() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Stricter than `u16::from_str`, which takes `+443` and `0443`.
fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with(['+', '0']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_port_serves_only_where_none_is_written() {
        let parse = |text| Target::parse(text, Some(80)).map(|target| target.to_string());
        assert_eq!(parse("a.test").as_deref(), Ok("a.test:80"));
        assert_eq!(parse("[::1]").as_deref(), Ok("[::1]:80"));
        assert_eq!(parse("[::1]:65535").as_deref(), Ok("[::1]:65535"));
        for text in ["a.test:", "a.test:0", "a.test:65979", "a.test:+443", "a.test:0443", "a.test:x"] {
            assert_eq!(parse(text), Err(InvalidHost::Port), "{text}");
        }
        assert_eq!(Target::parse("a.test", None), Err(InvalidHost::Port));
    }
}
