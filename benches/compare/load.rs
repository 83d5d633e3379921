//! Closed-loop clients. An operation counts only once its answer is checked.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::common::seal::Sealed;
use crate::common::{ensure, wire};
use crate::proxies::{LISTEN, Proxy, TRANSPARENT};
use crate::traffic::{self, ALLOWED_HOST, BATCH, BLOCK, BLOCK_LEN, GIGABYTE, INSPECTED_HOST};

/// How long the operations under way may take once the time is up.
const GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    /// Connect, CONNECT, 200, ClientHello, answer, close.
    Tunnel,
    /// The same, but the tunnel stays open.
    Hold,
    Refusal,
    Get,
    Download,
    Upload,
    InspectedGet,
    InspectedDownload,
    InspectedUpload,
    Prompt,
}

/// How a client asks for a tunnel.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Connect,
    Socks5,
    Transparent,
}

impl Operation {
    pub fn is_inspected(self) -> bool {
        matches!(self, Self::InspectedGet | Self::InspectedDownload | Self::InspectedUpload | Self::Prompt)
    }

    /// The bulk data that one operation moves.
    pub fn bytes(self) -> usize {
        match self {
            Self::Download => BLOCK_LEN,
            Self::Upload | Self::InspectedDownload => BATCH * BLOCK_LEN,
            Self::InspectedUpload => GIGABYTE * BLOCK_LEN,
            Self::Tunnel | Self::Hold | Self::Refusal | Self::Get | Self::InspectedGet | Self::Prompt => 0,
        }
    }
}

/// What clients say to one proxy.
pub struct Script {
    sealed: Sealed,
    proxy: Proxy,
    entry: Entry,
    /// Each a CONNECT request and its ClientHello. Tunnels take them in turn.
    tunnels: Vec<(String, Vec<u8>)>,
    /// CONNECT requests that are refused, which are also taken in turn.
    refused: Vec<String>,
    get: String,
    inspected_get: String,
    /// Trusts the proxy's own CA only, so a tunnel that was not inspected is an error.
    tls: Option<TlsConnector>,
}

#[derive(Clone, Copy)]
pub enum Until {
    Time(Duration),
    Count(usize),
}

#[derive(Default)]
pub struct Tally {
    /// Sorted.
    pub latencies: Vec<Duration>,
    pub held: Vec<TcpStream>,
}

enum Connection {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Script {
    /// `logins` are header lines that name a run, or one empty string.
    pub fn new(
        sealed: Sealed,
        proxy: Proxy,
        entry: Entry,
        hosts: &[String],
        logins: &[String],
        tls: Option<TlsConnector>,
    ) -> Arc<Self> {
        let pairs = hosts.iter().flat_map(|host| logins.iter().map(move |login| (host, login)));
        let authority = if proxy.is_relay() { String::new() } else { format!("http://{ALLOWED_HOST}") };
        let connection = if proxy.keeps_alive() { "keep-alive" } else { "close" };
        Arc::new(Self {
            sealed,
            proxy,
            entry,
            tunnels: pairs
                .map(|(host, login)| (wire::connect_request(host, 443, login), wire::client_hello(host)))
                .collect(),
            refused: traffic::denied_names()
                .map(|host| wire::connect_request(&host, 443, logins.first().map_or("", String::as_str)))
                .collect(),
            get: format!(
                "GET {authority}/small HTTP/1.1\r\nHost: {ALLOWED_HOST}\r\nUser-Agent: bench\r\n\
                 Accept: */*\r\nConnection: {connection}\r\n\r\n"
            ),
            inspected_get: inspected_request("GET /small", ""),
            tls,
        })
    }

    /// Repeats `operation` on so many connections at once. The first error ends the run.
    pub async fn run(
        self: Arc<Self>,
        operation: Operation,
        clients: usize,
        until: Until,
    ) -> io::Result<Tally> {
        let (time, count) = match until {
            Until::Time(time) => (time, usize::MAX),
            Until::Count(count) => (GRACE, count),
        };
        let (deadline, turns) = (Instant::now() + time, Arc::new(AtomicUsize::new(0)));
        let mut tasks = JoinSet::new();
        for _ in 0..clients {
            let turns = turns.clone();
            let turns = std::iter::repeat_with(move || turns.fetch_add(1, Ordering::Relaxed))
                .take_while(move |&turn| turn < count && Instant::now() < deadline);
            tasks.spawn(self.clone().client(operation, turns));
        }
        let mut total = Tally::default();
        for tally in timeout(time + GRACE, tasks.join_all()).await? {
            let tally = tally?;
            total.latencies.extend(tally.latencies);
            total.held.extend(tally.held);
        }
        total.latencies.sort_unstable();
        ensure(!total.latencies.is_empty(), "nothing was done in the time")?;
        Ok(total)
    }

    async fn client(
        self: Arc<Self>,
        operation: Operation,
        turns: impl Iterator<Item = usize>,
    ) -> io::Result<Tally> {
        let mut tally = Tally::default();
        let mut buffer = Vec::new();
        let mut kept = None;
        for turn in turns {
            let start = Instant::now();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.open(operation, turn, &mut buffer).await?,
            };
            let reusable = match &mut connection {
                Connection::Plain(stream) => self.operate(operation, turn, stream, &mut buffer).await?,
                Connection::Tls(stream) => self.operate_inspected(operation, stream, &mut buffer).await?,
            };
            tally.latencies.push(start.elapsed());
            match connection {
                Connection::Plain(stream) if operation == Operation::Hold => tally.held.push(stream),
                connection => kept = reusable.then_some(connection),
            }
        }
        Ok(tally)
    }

    async fn open(&self, operation: Operation, turn: usize, buffer: &mut Vec<u8>) -> io::Result<Connection> {
        let entry = if operation == Operation::Refusal { Entry::Connect } else { self.entry };
        let mut stream =
            wire::connect(self.sealed, if entry == Entry::Transparent { TRANSPARENT } else { LISTEN })
                .await?;
        if let Some(tls) = &self.tls
            && operation.is_inspected()
        {
            if !self.proxy.is_relay() {
                tunnel(&mut stream, &wire::connect_request(INSPECTED_HOST, 443, ""), buffer).await?;
            }
            let name = INSPECTED_HOST.try_into().map_err(io::Error::other)?;
            return Ok(Connection::Tls(Box::new(tls.connect(name, stream).await?)));
        }
        if !matches!(operation, Operation::Get | Operation::Refusal) {
            let (request, hello) = &self.tunnels[turn % self.tunnels.len()];
            match entry {
                Entry::Connect if !self.proxy.is_relay() => tunnel(&mut stream, request, buffer).await?,
                Entry::Socks5 => socks5_tunnel(&mut stream).await?,
                Entry::Connect | Entry::Transparent => {}
            }
            exchange(&mut stream, hello).await?;
        }
        if operation == Operation::Download {
            stream.write_all(&traffic::DOWNLOAD).await?;
        }
        Ok(Connection::Plain(stream))
    }

    /// Returns whether the connection serves for another operation.
    async fn operate(
        &self,
        operation: Operation,
        turn: usize,
        stream: &mut TcpStream,
        buffer: &mut Vec<u8>,
    ) -> io::Result<bool> {
        match operation {
            Operation::Get => {
                stream.write_all(self.get.as_bytes()).await?;
                Ok(small_reply(stream, buffer).await? && self.proxy.keeps_alive())
            }
            Operation::Refusal => {
                stream.write_all(self.refused[turn % self.refused.len()].as_bytes()).await?;
                let head_len = wire::expect_head(stream, buffer, 403).await?;
                wire::read_body(stream, buffer, head_len).await.map(|()| false)
            }
            Operation::Download => {
                traffic::skip_block(stream, buffer).await?;
                // Small requests beside a download should wait for the proxy, not for this task.
                tokio::task::yield_now().await;
                Ok(true)
            }
            Operation::Upload => {
                stream.write_all(&traffic::UPLOAD).await?;
                for _ in 1..BATCH {
                    stream.write_all(&BLOCK).await?;
                }
                exchange(stream, &BLOCK).await.map(|()| true)
            }
            _ => Ok(false),
        }
    }

    async fn operate_inspected(
        &self,
        operation: Operation,
        stream: &mut TlsStream<TcpStream>,
        buffer: &mut Vec<u8>,
    ) -> io::Result<bool> {
        match operation {
            Operation::InspectedDownload => {
                send(stream, inspected_request("GET /bulk", "").as_bytes()).await?;
                let head_len = wire::expect_head(stream, buffer, 200).await?;
                return traffic::read_blocks(&buffer[head_len..], stream, BATCH).await.map(|()| true);
            }
            Operation::InspectedUpload => {
                let length = format!("Content-Length: {}\r\n", operation.bytes());
                send(stream, inspected_request("POST /upload", &length).as_bytes()).await?;
                for _ in 0..GIGABYTE {
                    send(stream, &BLOCK).await?;
                }
            }
            Operation::Prompt => {
                let length = format!("Content-Length: {}\r\n", traffic::PROMPT.len());
                send(stream, inspected_request("POST /v1/messages", &length).as_bytes()).await?;
                send(stream, traffic::PROMPT.as_bytes()).await?;
            }
            _ => send(stream, self.inspected_get.as_bytes()).await?,
        }
        small_reply(stream, buffer).await
    }
}

impl Tally {
    pub fn percentile_us(&self, percent: usize) -> f64 {
        self.latencies[self.latencies.len() * percent / 100].as_secs_f64() * 1e6
    }

    /// A held tunnel counts only if it still carries data afterwards.
    pub async fn check_held(mut self) -> io::Result<()> {
        let pings = async {
            for stream in &mut self.held {
                exchange(stream, &traffic::PING).await?;
            }
            Ok(())
        };
        timeout(GRACE, pings).await?
    }
}

fn inspected_request(line: &str, extra: &str) -> String {
    let key = traffic::KEY_HEADER;
    format!(
        "{line} HTTP/1.1\r\nHost: {INSPECTED_HOST}\r\nAccept: */*\r\n{key}: outgate-stand-in\r\n{extra}\r\n"
    )
}

async fn tunnel(stream: &mut TcpStream, request: &str, buffer: &mut Vec<u8>) -> io::Result<()> {
    stream.write_all(request.as_bytes()).await?;
    let head_len = wire::expect_head(stream, buffer, 200).await?;
    ensure(head_len == buffer.len(), "bytes after the reply to CONNECT")
}

async fn socks5_tunnel(stream: &mut TcpStream) -> io::Result<()> {
    let mut reply = [0; 10];
    stream.write_all(&[5, 1, 0]).await?;
    stream.read_exact(&mut reply[..2]).await?;
    let request = [&[5, 1, 0, 3, ALLOWED_HOST.len() as u8], ALLOWED_HOST.as_bytes(), &443_u16.to_be_bytes()];
    stream.write_all(&request.concat()).await?;
    stream.read_exact(&mut reply).await?;
    ensure(reply[..2] == [5, 0], "a SOCKS5 refusal")
}

async fn exchange(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(message).await?;
    let mut answer = traffic::Message::default();
    stream.read_exact(&mut answer).await?;
    ensure(answer == traffic::ANSWER, "damaged answer")
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Returns whether the connection stays open.
async fn small_reply(stream: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<bool> {
    let head_len = wire::expect_head(stream, buffer, 200).await?;
    wire::read_body(stream, buffer, head_len).await?;
    let (head, body) = buffer.split_at(head_len);
    ensure(body == traffic::SMALL_BODY, "damaged body")?;
    Ok(!wire::asks_to_close(head))
}
