//! A client of the proxy, for the commands that run inside a sandbox.
#![expect(clippy::disallowed_methods, reason = "it connects to the proxy, and to nothing else")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use socket2::{Domain, Socket, Type};

use crate::wire::http::{MAX_HEAD, ResponseHead};
use crate::wire::{ProxyAddress, Reason, Target};

const CONNECT_WAIT: Duration = Duration::from_secs(20);

/// A proxy, as the proxy variables name one. It has no `Debug`, since it may hold a run's token.
#[derive(Clone)]
pub struct ProxyUrl {
    pub address: Target,
    credentials: Option<Vec<u8>>,
    /// The address to connect from, if not the one that the kernel would choose.
    source: Option<IpAddr>,
}

/// The proxy's answer to a CONNECT. Nothing else of it is kept, so its text never reaches a terminal.
pub struct ConnectReply {
    pub status: u16,
    pub reason: Option<Reason>,
    /// This is the address that the proxy would have dialled (RFC 9209 §2.1.2).
    pub next_hop: Option<IpAddr>,
}

#[derive(Debug, thiserror::Error)]
#[error("the proxy's URL must look like http://10.89.77.2:8888 or http://RUN:TOKEN@proxy:8888")]
pub struct InvalidProxyUrl;

impl ProxyUrl {
    pub fn new(address: SocketAddr, credentials: &str, source: IpAddr) -> Self {
        Self { address: address.into(), credentials: Some(credentials.into()), source: Some(source) }
    }

    /// Resolves the proxy's name. If that gives no address, the check that the proxy answers fails.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.address.to_string().to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
    }

    /// Sends a CONNECT, and reads the head of the reply. Each read and write may take `wait`.
    pub fn connect(
        &self,
        authority: &str,
        wait: Option<Duration>,
    ) -> io::Result<(BufReader<TcpStream>, ConnectReply)> {
        let mut stream = dial(&self.address, self.source)?;
        stream.set_read_timeout(wait)?;
        stream.set_write_timeout(wait)?;
        let authorization = (self.credentials.as_ref())
            .map(|credentials| format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(credentials)))
            .unwrap_or_default();
        stream.write_all(
            format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{authorization}\r\n").as_bytes(),
        )?;

        // Line by line, so that what the origin says first stays in the reader.
        let mut reader = BufReader::new(stream);
        let mut head = Vec::new();
        while reader.by_ref().take(MAX_HEAD as u64).read_until(b'\n', &mut head)? > 0 {
            let parsed =
                ResponseHead::parse(&head).map_err(|_| io::Error::other("the proxy's reply was not HTTP"))?;
            if let Some((head, _)) = parsed {
                return Ok((reader, ConnectReply::of(&head)));
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

impl ConnectReply {
    pub fn of(head: &ResponseHead) -> Self {
        let next_hop =
            |field| str::from_utf8(field).ok()?.split_once("next-hop=\"")?.1.split('"').next()?.parse().ok();
        Self {
            status: head.status,
            reason: head.phrase.parse().ok(),
            next_hop: head.headers.all("proxy-status").find_map(next_hop),
        }
    }
}

impl FromStr for ProxyUrl {
    type Err = InvalidProxyUrl;

    fn from_str(url: &str) -> Result<Self, InvalidProxyUrl> {
        let Ok((ProxyAddress { address, tls: false }, userinfo)) = ProxyAddress::parse(url) else {
            return Err(InvalidProxyUrl);
        };
        let credentials = userinfo.map(|userinfo| percent_encoding::percent_decode_str(userinfo).collect());
        Ok(Self { address, credentials, source: None })
    }
}

impl std::fmt::Display for ConnectReply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.reason {
            Some(reason) => write!(f, "{} {}", self.status, reason.code()),
            None => write!(f, "status {}", self.status),
        }
    }
}

fn dial(proxy: &Target, source: Option<IpAddr>) -> io::Result<TcpStream> {
    let mut last = io::Error::other("it has no address");
    let addresses = proxy.to_string().to_socket_addrs().map_err(|error| last = error);
    for address in addresses.into_iter().flatten() {
        match connect_from(source, address) {
            Ok(stream) => return Ok(stream),
            Err(error) => last = error,
        }
    }
    Err(io::Error::other(format!("the proxy cannot be reached: {last}")))
}

fn connect_from(source: Option<IpAddr>, to: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    if let Some(source) = source {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    socket.connect_timeout(&to.into(), CONNECT_WAIT)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_url_is_read_as_clients_read_it() {
        let parse =
            |url: &str| url.parse::<ProxyUrl>().ok().map(|url| (url.address.to_string(), url.credentials));
        assert_eq!(parse("http://10.89.77.2:8888/"), Some(("10.89.77.2:8888".into(), None)));
        assert_eq!(parse("proxy:3128"), Some(("proxy:3128".into(), None)));
        assert_eq!(parse("HTTP://run:a%40b@[::1]:1"), Some(("[::1]:1".into(), Some(b"run:a@b".to_vec()))));
        for url in ["socks5://proxy:1080", "https://proxy:1", "http://proxy:8888/path", "http://", ""] {
            assert_eq!(parse(url), None, "{url}");
        }
    }
}
