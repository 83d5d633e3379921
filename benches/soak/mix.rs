//! The requests, good and bad, and the records that each must leave.
//!
//! Each fault comes only when the bytes before it have arrived, so that totals can be compared exactly.

use std::io;
use std::net::SocketAddr;

use fastrand::Rng;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::common::seal::Sealed;
use crate::common::{ensure, wire};
use crate::origin::{self, DONE, INSPECTED_HOST, RESET};

const HOST: &str = "origin.soak.test";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Tunnel,
    NewName,
    Bulk,
    Http,
    HttpInTunnel,
    Inspected,
    Refused,
    Inside,
    WrongSni,
    WrongToken,
    Malformed,
    NoSuchName,
    ClosedPort,
    ClientReset,
    OriginReset,
    ResetForReply,
    CutReply,
    NonsenseReply,
    StalledHead,
    StalledTunnel,
}

/// Each kind, its share of 10,000, and the reasons of its decisions and of its closes.
pub const MIX: [(Kind, u32, &[&str], &[&str]); 20] = [
    (Kind::Tunnel, 3000, &["ALLOWED"], &["CLOSED"]),
    (Kind::NewName, 300, &["ALLOWED"], &["CLOSED"]),
    (Kind::Bulk, 46, &["ALLOWED"], &["CLOSED"]),
    (Kind::Http, 2500, &["ALLOWED"], &["CLOSED"]),
    (Kind::HttpInTunnel, 500, &["ALLOWED"; 2], &["CLOSED"; 2]),
    (Kind::Inspected, 250, &["ALLOWED"; 2], &["CLOSED"; 2]),
    (Kind::Refused, 1000, &["HOST_NOT_ALLOWED"], &[]),
    (Kind::Inside, 200, &["ADDRESS_LOOPBACK"], &[]),
    (Kind::WrongSni, 200, &["SNI_MISMATCH"], &[]),
    (Kind::WrongToken, 200, &["AUTH_FAILED"], &[]),
    (Kind::Malformed, 200, &["REQUEST_INVALID"], &[]),
    (Kind::NoSuchName, 200, &["DNS_FAILED"], &[]),
    (Kind::ClosedPort, 200, &["UPSTREAM_FAILED"], &[]),
    (Kind::ClientReset, 300, &["ALLOWED"], &["CLIENT_RESET"]),
    (Kind::OriginReset, 300, &["ALLOWED"], &["UPSTREAM_RESET"]),
    (Kind::ResetForReply, 200, &["ALLOWED"], &["UPSTREAM_RESET"]),
    (Kind::CutReply, 200, &["ALLOWED"], &["UPSTREAM_RESET"]),
    (Kind::NonsenseReply, 200, &["ALLOWED"], &["UPSTREAM_FAILED"]),
    (Kind::StalledHead, 2, &["CLIENT_TIMEOUT"], &[]),
    (Kind::StalledTunnel, 2, &["ALLOWED"], &["IDLE_TIMEOUT"]),
];

pub struct Clients {
    pub sealed: Sealed,
    pub proxy: SocketAddr,
    /// Header lines that name a run, and an empty one.
    pub logins: Vec<String>,
    /// Names a run with a short idle limit.
    pub impatient: String,
    pub tls: TlsConnector,
}

impl Clients {
    /// Sends request `number`, which is the same on every run. Returns its place in `MIX`.
    pub async fn send(&self, number: u64) -> io::Result<usize> {
        let mut random = Rng::with_seed(number);
        let (draw, mut sum) = (random.u32(..10_000), 0);
        let drawn = MIX.iter().position(|(_, share, ..)| {
            sum += share;
            draw < sum
        });
        let index = drawn.ok_or_else(|| io::Error::other("the shares do not add up"))?;
        let (kind, login) = (MIX[index].0, &self.logins[random.usize(..self.logins.len())]);
        let outcome = self.perform(kind, number, login, random.usize(1..20_000)).await;
        outcome
            .map(|()| index)
            .map_err(|error| io::Error::other(format!("request {number}, {kind:?}: {error}")))
    }

    /// A tunnel that has carried its ClientHello.
    pub async fn tunnel(&self, login: &str) -> io::Result<TcpStream> {
        self.tunnel_to(HOST, login).await
    }

    /// Asks for a host that is not allowed. True if it was refused for want of a log, and not for the host.
    pub async fn meets_outage(&self, login: &str) -> io::Result<bool> {
        let mut stream = wire::connect(self.sealed, self.proxy).await?;
        stream.write_all(wire::connect_request("elsewhere.test", 443, login).as_bytes()).await?;
        let mut start = [0; 12];
        stream.read_exact(&mut start).await?;
        match &start {
            b"HTTP/1.1 503" => Ok(true),
            other => ensure(other == b"HTTP/1.1 403", "neither 403 nor 503").map(|()| false),
        }
    }

    async fn perform(&self, kind: Kind, number: u64, login: &str, size: usize) -> io::Result<()> {
        let refused =
            async |host: &str, port, login, status| self.connect(host, port, login, status).await.map(drop);
        let plain = async |path: &str, status| {
            let mut stream = wire::connect(self.sealed, self.proxy).await?;
            post(&mut stream, &format!("http://{HOST}{path}"), HOST, login, size, status).await
        };
        match kind {
            Kind::Tunnel => bounce(&mut self.tunnel(login).await?, size).await,
            Kind::NewName => self.tunnel_to(&format!("n{number}.soak.test"), login).await.map(drop),
            Kind::Bulk => bounce(&mut self.tunnel(login).await?, size * 200).await,
            Kind::Http => plain("/", 200).await,
            Kind::HttpInTunnel => {
                post(&mut self.connect(HOST, 80, login, 200).await?, "/", HOST, "", size, 200).await
            }
            Kind::Inspected => {
                let stream = self.connect(INSPECTED_HOST, 443, login, 200).await?;
                let mut stream =
                    self.tls.connect(INSPECTED_HOST.try_into().map_err(io::Error::other)?, stream).await?;
                post(&mut stream, "/", INSPECTED_HOST, "", size, 200).await
            }
            Kind::Refused => refused(&format!("n{number}.elsewhere.test"), 443, login, 403).await,
            Kind::Inside => refused("inside.soak.test", 443, login, 403).await,
            Kind::WrongToken => refused(HOST, 443, "Proxy-Authorization: Basic YTpi\r\n", 407).await,
            Kind::NoSuchName => refused(&format!("absent{number}.soak.test"), 443, login, 502).await,
            Kind::ClosedPort => refused(HOST, 8443, login, 502).await,
            Kind::WrongSni => {
                let mut stream = self.connect(HOST, 443, login, 200).await?;
                stream.write_all(&wire::client_hello("elsewhere.test")).await?;
                ensure(stream.read_u8().await? == 21, "no TLS alert")
            }
            Kind::Malformed => self.say("\x01\r\n\r\n", 400).await.map(drop),
            Kind::StalledHead => self.say("CONNECT ", 408).await.map(drop),
            Kind::ClientReset => origin::reset(self.tunnel(login).await?),
            Kind::OriginReset => {
                let mut stream = self.tunnel(login).await?;
                stream.write_u32(RESET).await?;
                ensure(stream.read_u8().await.is_err(), "bytes after a reset")
            }
            Kind::StalledTunnel => {
                ensure(self.tunnel(&self.impatient).await?.read_u8().await.is_err(), "stray bytes")
            }
            Kind::ResetForReply => plain("/reset", 502).await,
            Kind::NonsenseReply => plain("/nonsense", 502).await,
            Kind::CutReply => ensure(plain("/cut", 200).await.is_err(), "a cut reply looked whole"),
        }
    }

    async fn tunnel_to(&self, host: &str, login: &str) -> io::Result<TcpStream> {
        let mut stream = self.connect(host, 443, login, 200).await?;
        stream.write_all(&wire::client_hello(host)).await?;
        ensure(stream.read_u8().await? == DONE, "damaged answer")?;
        Ok(stream)
    }

    async fn connect(&self, host: &str, port: u16, login: &str, status: u16) -> io::Result<TcpStream> {
        self.say(&wire::connect_request(host, port, login), status).await
    }

    async fn say(&self, text: &str, status: u16) -> io::Result<TcpStream> {
        let mut stream = wire::connect(self.sealed, self.proxy).await?;
        stream.write_all(text.as_bytes()).await?;
        wire::expect_head(&mut stream, &mut Vec::new(), status).await?;
        Ok(stream)
    }
}

/// Moves `size` bytes each way through a tunnel.
pub async fn bounce(stream: &mut TcpStream, size: usize) -> io::Result<()> {
    stream.write_u32(size as u32).await?;
    origin::skip(stream, size).await?;
    stream.write_all(&vec![0; size]).await?;
    ensure(stream.read_u8().await? == DONE, "damaged answer")
}

async fn post(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    target: &str,
    host: &str,
    login: &str,
    size: usize,
    status: u16,
) -> io::Result<()> {
    let head = format!("POST {target} HTTP/1.1\r\nHost: {host}\r\n{login}Content-Length: {size}\r\n\r\n");
    stream.write_all(&[head.into_bytes(), vec![0; size]].concat()).await?;
    stream.flush().await?;
    let mut buffer = Vec::new();
    let head_len = wire::expect_head(stream, &mut buffer, status).await?;
    wire::read_body(stream, &mut buffer, head_len).await?;
    ensure(status != 200 || buffer.len() == head_len + size, "a reply of the wrong length")
}
