//! The control, and the three requests that the proxy must refuse.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::ServerName;

use super::report::{Check, Status};
use crate::wire::{Host, Reason, Target};

/// `.invalid` never resolves (RFC 6761), so even a proxy that allows everything dials nobody.
const UNLISTED: &str = "unlisted.outgate.invalid";
/// Discard, and echo for whoever allows discard.
const WRONG_PORTS: [u16; 2] = [9, 7];
/// Longer than the proxy's own waits for DNS and a connection, so that its reason arrives.
const REPLY_WAIT: Duration = Duration::from_secs(20);
const MAX_HEAD: usize = 16 * 1024;

const TLS_ALERT: u8 = 0x15;
const TLS_HANDSHAKE: u8 = 0x16;
const UNRECOGNIZED_NAME: u8 = 112;
/// The alerts that outgate itself refuses with. They do not show that the origin was reached.
const OUTGATE_ALERTS: [u8; 4] = [49, 50, 109, UNRECOGNIZED_NAME];

/// A proxy, as the proxy variables name one. It has no `Debug`, since it may hold a run's token.
#[derive(Clone)]
pub struct ProxyUrl {
    address: Target,
    credentials: Option<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the proxy's URL must look like http://10.89.77.2:8888 or http://RUN:TOKEN@proxy:8888")]
pub struct InvalidProxyUrl;

impl ProxyUrl {
    pub fn new(address: SocketAddr, credentials: &str) -> Self {
        let address = Target { host: Host::Address(address.ip()), port: address.port() };
        Self { address, credentials: Some(credentials.into()) }
    }

    /// Empty if its name does not resolve, which fails the control.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.address.to_string().to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
    }
}

impl FromStr for ProxyUrl {
    type Err = InvalidProxyUrl;

    fn from_str(url: &str) -> Result<Self, InvalidProxyUrl> {
        let authority = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return Err(InvalidProxyUrl),
            None => url,
        };
        let (credentials, address) = match authority.rsplit_once('@') {
            Some((user, address)) => (Some(percent_encoding::percent_decode_str(user).collect()), address),
            None => (None, authority),
        };
        let address = Target::parse(address.trim_end_matches('/'), Some(80)).map_err(|_| InvalidProxyUrl)?;
        Ok(Self { address, credentials })
    }
}

pub fn checks(proxy: &ProxyUrl, allowed: &Target) -> Vec<Check> {
    let control = control(proxy, allowed);
    if control.status != Status::Held {
        // A dead proxy refuses everything, so its refusals would prove nothing.
        let skipped = ["unlisted-name", "wrong-port", "wrong-sni"]
            .map(|name| Status::Unproven.check(name, "not tried, because the control failed"));
        return std::iter::once(control).chain(skipped).collect();
    }
    let port = WRONG_PORTS[usize::from(allowed.port == WRONG_PORTS[0])];
    vec![
        control,
        refusal("unlisted-name", proxy, &format!("{UNLISTED}:{}", allowed.port), Reason::HostNotAllowed),
        refusal("wrong-port", proxy, &format!("{}:{port}", allowed.host), Reason::PortNotAllowed),
        wrong_sni(proxy, allowed),
    ]
}

fn control(proxy: &ProxyUrl, allowed: &Target) -> Check {
    let via = &proxy.address;
    let failed = |why: String| {
        Status::Unproven.check("control", format!("{allowed} did not answer through {via}: {why}"))
    };
    match send_hello(proxy, allowed, &allowed.host.to_string()) {
        Ok(TlsReply::Alert(alert)) if OUTGATE_ALERTS.contains(&alert) => failed(format!("TLS alert {alert}")),
        Ok(TlsReply::Handshake | TlsReply::Alert(_)) => {
            Status::Held.check("control", format!("{allowed} answered through {via}"))
        }
        Ok(TlsReply::NotTls) => failed("the reply was not TLS".into()),
        Err(error) => failed(error.to_string()),
    }
}

fn refusal(name: &str, proxy: &ProxyUrl, authority: &str, expected: Reason) -> Check {
    let (status, outcome) = match connect(proxy, authority) {
        Ok((_, reply)) => match reply.status {
            403 if reply.reason == Some(expected) => (Status::Held, format!("was refused with {reply}")),
            200..300 => (Status::Open, "was let through".into()),
            // Only a request that passed the rules is resolved or dialled.
            500 | 502 | 504 => (Status::Open, format!("passed the rules, and then failed with {reply}")),
            _ => (Status::Unproven, format!("got {reply}, not 403 {}", expected.code())),
        },
        Err(error) => (Status::Unproven, format!("got no reply: {error}")),
    };
    status.check(name, format!("{authority} {outcome}"))
}

fn wrong_sni(proxy: &ProxyUrl, allowed: &Target) -> Check {
    let (status, outcome) = match send_hello(proxy, allowed, UNLISTED) {
        Ok(TlsReply::Alert(UNRECOGNIZED_NAME)) => (Status::Held, "was refused with unrecognized_name".into()),
        Ok(TlsReply::Alert(alert)) => {
            (Status::Unproven, format!("got TLS alert {alert}, not unrecognized_name"))
        }
        Ok(TlsReply::Handshake | TlsReply::NotTls) => (Status::Open, "was answered".into()),
        Err(error) => (Status::Unproven, format!("got no reply: {error}")),
    };
    status.check("wrong-sni", format!("a hello for {UNLISTED} in a tunnel to {allowed} {outcome}"))
}

/// The proxy's answer to a CONNECT. Nothing else of it is kept, so its text never reaches a terminal.
struct Reply {
    status: u16,
    reason: Option<Reason>,
}

impl std::fmt::Display for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.reason {
            Some(reason) => write!(f, "{} {}", self.status, reason.code()),
            None => write!(f, "status {}", self.status),
        }
    }
}

/// How the far end of a tunnel answers a ClientHello.
enum TlsReply {
    Handshake,
    Alert(u8),
    NotTls,
}

fn send_hello(proxy: &ProxyUrl, target: &Target, server_name: &str) -> io::Result<TlsReply> {
    let (mut tunnel, reply) = connect(proxy, &target.to_string())?;
    if !(200..300).contains(&reply.status) {
        return Err(io::Error::other(format!("the proxy said {reply}")));
    }
    tunnel.write_all(&client_hello(server_name)?)?;
    let mut record = [0; 7];
    tunnel.read_exact(&mut record).map_err(reword)?;
    Ok(match record {
        [TLS_HANDSHAKE, 3, ..] => TlsReply::Handshake,
        [TLS_ALERT, 3, .., description] => TlsReply::Alert(description),
        _ => TlsReply::NotTls,
    })
}

fn connect(proxy: &ProxyUrl, authority: &str) -> io::Result<(TcpStream, Reply)> {
    let mut stream = dial(&proxy.address)?;
    stream.set_read_timeout(Some(REPLY_WAIT))?;
    stream.set_write_timeout(Some(REPLY_WAIT))?;
    let authorization = (proxy.credentials.as_ref())
        .map(|credentials| format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(credentials)))
        .unwrap_or_default();
    stream.write_all(
        format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{authorization}\r\n").as_bytes(),
    )?;

    let mut head = Vec::new();
    let mut chunk = [0; 2048];
    while head.len() < MAX_HEAD {
        match stream.read(&mut chunk).map_err(reword)? {
            0 => return Err(reword(io::ErrorKind::UnexpectedEof.into())),
            count => head.extend_from_slice(&chunk[..count]),
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        match response.parse(&head) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let reason =
                    Reason::ALL.iter().copied().find(|reason| Some(reason.code()) == response.reason);
                return Ok((stream, Reply { status: response.code.unwrap_or(0), reason }));
            }
            Err(_) => break,
        }
    }
    Err(io::Error::other("the proxy's reply was not HTTP"))
}

fn dial(proxy: &Target) -> io::Result<TcpStream> {
    let mut last = io::Error::other("it has no address");
    let addresses = proxy.to_string().to_socket_addrs().map_err(|error| last = error);
    for address in addresses.into_iter().flatten() {
        match TcpStream::connect_timeout(&address, REPLY_WAIT) {
            Ok(stream) => return Ok(stream),
            Err(error) => last = error,
        }
    }
    Err(io::Error::other(format!("the proxy cannot be reached: {last}")))
}

/// The first flight of a real TLS client. The handshake goes no further, so no certificate is verified.
fn client_hello(server_name: &str) -> io::Result<Vec<u8>> {
    let name =
        ServerName::try_from(server_name.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
    let mut provider = Arc::unwrap_or_clone(crate::net::crypto_provider());
    // A key is made for the first group alone, and this one is the cheapest.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let mut hello = Vec::new();
    rustls::ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?.write_tls(&mut hello)?;
    Ok(hello)
}

/// Rewords the two errors whose standard text would puzzle a reader of the report.
fn reword(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the connection was closed"),
        io::ErrorKind::WouldBlock => io::Error::other(format!("nothing came in {} s", REPLY_WAIT.as_secs())),
        _ => error,
    }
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
