//! The header in which a balancer names the client: the PROXY protocol, versions 1 and 2.

use std::net::SocketAddr;

use ppp::{v1, v2};

/// Version 2 allows 64 KiB of extensions, and balancers send a few dozen bytes.
const MAX_LEN: usize = 4096;

#[derive(Debug, PartialEq)]
pub struct Header {
    pub len: usize,
    /// This is `None` if the balancer speaks for itself, as in a health check.
    pub client: Option<SocketAddr>,
}

#[derive(Debug, PartialEq)]
pub struct NoHeader;

impl Header {
    /// Parses a header. Returns `None` until it is whole.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, NoHeader> {
        let may_begin = |prefix: &[u8]| bytes.iter().zip(prefix).all(|(a, b)| a == b);
        match () {
            () if may_begin(v2::PROTOCOL_PREFIX) => Self::binary(bytes),
            () if may_begin(b"PROXY ") => Self::text(bytes),
            () => Err(NoHeader),
        }
    }

    fn text(bytes: &[u8]) -> Result<Option<Self>, NoHeader> {
        const MAX_LINE: usize = 107;
        let Some(end) = memchr::memchr(b'\n', bytes) else {
            return if bytes.len() < MAX_LINE { Ok(None) } else { Err(NoHeader) };
        };
        let client = match v1::Header::try_from(&bytes[..=end]).or(Err(NoHeader))?.addresses {
            v1::Addresses::Tcp4(each) => Some((each.source_address, each.source_port).into()),
            v1::Addresses::Tcp6(each) => Some((each.source_address, each.source_port).into()),
            v1::Addresses::Unknown => None,
        };
        Ok(Some(Self { len: end + 1, client }))
    }

    fn binary(bytes: &[u8]) -> Result<Option<Self>, NoHeader> {
        let Some(&[.., high, low]) = bytes.first_chunk::<16>() else { return Ok(None) };
        let len = Some(16 + usize::from(u16::from_be_bytes([high, low])))
            .filter(|&len| len <= MAX_LEN)
            .ok_or(NoHeader)?;
        let Some(whole) = bytes.get(..len) else { return Ok(None) };
        let header = v2::Header::try_from(whole).or(Err(NoHeader))?;
        let client = match (header.command, header.protocol, header.addresses) {
            (v2::Command::Proxy, v2::Protocol::Stream, v2::Addresses::IPv4(each)) => {
                Some((each.source_address, each.source_port).into())
            }
            (v2::Command::Proxy, v2::Protocol::Stream, v2::Addresses::IPv6(each)) => {
                Some((each.source_address, each.source_port).into())
            }
            _ => None,
        };
        Ok(Some(Self { len, client }))
    }
}
