//! A DNS server that records its queries. A name that it was not told of does not exist.
//!
//! ```ignore
//! dns.set("ok.example.test", &["127.0.0.1", "::1"]);
//! dns.script(|query| if query.kind == dns::AAAA { Answer::ServFail } else { Answer::addresses(&["127.0.0.1"]) });
//! assert_eq!(dns.names(), ["ok.example.test"]);
//! ```

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Ca, Conn, Origin};

pub const A: u16 = 1;
pub const CNAME: u16 = 5;
pub const PTR: u16 = 12;
pub const MX: u16 = 15;
pub const TXT: u16 = 16;
pub const AAAA: u16 = 28;
pub const SRV: u16 = 33;

/// The name in the certificate of [`Dns::over_tls`] and [`Dns::over_https`].
pub const SERVER_NAME: &str = "dns.example.test";

pub struct Dns {
    zone: Arc<Zone>,
    tcp: Origin,
}

#[derive(Clone, Debug)]
pub struct Query {
    /// In lower case, without the final dot.
    pub name: String,
    pub kind: u16,
    pub transport: Transport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
    Tls,
    Https,
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// A CNAME chain through `aliases`, then those of `addresses` that are of the kind asked for.
    Records {
        aliases: Vec<String>,
        addresses: Vec<IpAddr>,
        ttl: u32,
    },
    /// The data of each record, which is of the kind asked for.
    Data(Vec<Vec<u8>>),
    NxDomain,
    ServFail,
    Refused,
    /// No records and the TC bit, which asks for a retry over TCP.
    Truncated,
    Silence,
}

type Script = Arc<dyn Fn(&Query) -> Answer + Send + Sync>;

#[derive(Default)]
struct Zone {
    names: Mutex<HashMap<String, Answer>>,
    script: Mutex<Option<Script>>,
    queries: Mutex<Vec<Query>>,
}

impl Dns {
    /// Serves UDP and TCP on one loopback port.
    pub fn start() -> Self {
        // A free TCP port may be taken for UDP.
        (0..100).find_map(|_| Self::bind("127.0.0.1:0").ok()).expect("a port that is free for UDP and TCP")
    }

    pub fn bind(address: &str) -> io::Result<Self> {
        let zone = Arc::<Zone>::default();
        let shared = Arc::clone(&zone);
        let tcp = Origin::at(address).raw(move |conn| drop(serve_stream(conn, &shared, Transport::Tcp)));
        let udp = UdpSocket::bind(tcp.address())?;
        let weak = Arc::downgrade(&zone);
        thread::spawn(move || serve_udp(&udp, &weak));
        Ok(Self { zone, tcp })
    }

    pub fn address(&self) -> SocketAddr {
        self.tcp.address()
    }

    /// Serves the same names over TLS (RFC 7858) on another loopback port.
    pub fn over_tls(&self, ca: &Ca) -> Origin {
        let zone = Arc::clone(&self.zone);
        let binding = Origin::at("127.0.0.1:0").tls(ca, &[SERVER_NAME]);
        binding.raw(move |conn| drop(serve_stream(conn, &zone, Transport::Tls)))
    }

    /// Serves the same names over HTTP/2 (RFC 8484) on another loopback port.
    pub fn over_https(&self, ca: &Ca) -> Origin {
        let zone = Arc::clone(&self.zone);
        let mut config = ca.server_config(&[SERVER_NAME]);
        config.alpn_protocols = vec![b"h2".to_vec()];
        Origin::at("127.0.0.1:0").tls_with(config).raw(move |conn| drop(serve_http2(conn, &zone)))
    }

    /// Gives `name` these addresses. `*.example.test` covers every name below it.
    pub fn set(&self, name: &str, addresses: &[impl ToString]) {
        self.answer(name, Answer::addresses(addresses));
    }

    pub fn answer(&self, name: &str, answer: Answer) {
        self.zone.names.lock().insert(name.to_owned(), answer);
    }

    /// Answers every query with `script` from now on.
    pub fn script(&self, script: impl Fn(&Query) -> Answer + Send + Sync + 'static) {
        *self.zone.script.lock() = Some(Arc::new(script));
    }

    pub fn queries(&self) -> Vec<Query> {
        self.zone.queries.lock().clone()
    }

    /// The names asked for, sorted, each once.
    pub fn names(&self) -> Vec<String> {
        self.queries().into_iter().map(|query| query.name).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Answer {
    pub fn addresses(addresses: &[impl ToString]) -> Self {
        Self::lasting(300, addresses)
    }

    pub fn lasting(ttl: u32, addresses: &[impl ToString]) -> Self {
        let addresses = addresses.iter().map(|address| address.to_string().parse().unwrap()).collect();
        Self::Records { aliases: Vec::new(), addresses, ttl }
    }
}

impl Zone {
    fn respond(&self, message: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let (query, question) = parse(message, transport)?;
        self.queries.lock().push(query.clone());
        let script = self.script.lock().clone();
        let (flags, records) = match script.map_or_else(|| self.look_up(&query.name), |script| script(&query))
        {
            Answer::Records { aliases, addresses, ttl } => {
                (0x8180, records(&query, &aliases, &addresses, ttl))
            }
            Answer::Data(all) => {
                (0x8180, all.iter().map(|data| record(&query.name, query.kind, 300, data)).collect())
            }
            Answer::ServFail => (0x8182, Vec::new()),
            Answer::Refused => (0x8185, Vec::new()),
            Answer::NxDomain => (0x8183, Vec::new()),
            Answer::Truncated => (0x8380, Vec::new()),
            Answer::Silence => return None,
        };
        let header = [flags, 1, records.len() as u16, 0, 0].map(u16::to_be_bytes).concat();
        Some([&message[..2], &header, question, &records.concat()].concat())
    }

    fn look_up(&self, name: &str) -> Answer {
        let names = self.names.lock();
        let wildcards = name.match_indices('.').map(|(dot, _)| format!("*{}", &name[dot..]));
        let found = [name.to_owned()].into_iter().chain(wildcards).find_map(|key| names.get(&key));
        found.cloned().unwrap_or(Answer::NxDomain)
    }
}

/// The query, and the bytes of its question section.
fn parse(message: &[u8], transport: Transport) -> Option<(Query, &[u8])> {
    const HEADER: usize = 12;
    let (mut at, mut labels) = (HEADER, Vec::new());
    while let length @ 1.. = usize::from(*message.get(at)?) {
        labels.push(String::from_utf8_lossy(message.get(at + 1..at + 1 + length)?).to_lowercase());
        at += 1 + length;
    }
    let kind = u16::from_be_bytes([*message.get(at + 1)?, *message.get(at + 2)?]);
    Some((Query { name: labels.join("."), kind, transport }, message.get(HEADER..at + 5)?))
}

pub fn encode_name(name: &str) -> Vec<u8> {
    name.split('.').chain([""]).flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect()
}

fn record(owner: &str, kind: u16, ttl: u32, data: &[u8]) -> Vec<u8> {
    let length = (data.len() as u16).to_be_bytes();
    [&encode_name(owner)[..], &kind.to_be_bytes(), &[0, 1], &ttl.to_be_bytes(), &length, data].concat()
}

fn records(query: &Query, aliases: &[String], addresses: &[IpAddr], ttl: u32) -> Vec<Vec<u8>> {
    let (mut owner, mut records) = (&query.name, Vec::new());
    for alias in aliases {
        records.push(record(owner, CNAME, ttl, &encode_name(alias)));
        owner = alias;
    }
    records.extend(addresses.iter().filter_map(|address| match (address, query.kind) {
        (IpAddr::V4(address), A) => Some(record(owner, A, ttl, &address.octets())),
        (IpAddr::V6(address), AAAA) => Some(record(owner, AAAA, ttl, &address.octets())),
        _ => None,
    }));
    records
}

fn serve_udp(socket: &UdpSocket, zone: &Weak<Zone>) {
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let mut buffer = [0; 4096];
    loop {
        let received = socket.recv_from(&mut buffer);
        let Some(zone) = zone.upgrade() else { return };
        if let Ok((length, peer)) = received
            && let Some(reply) = zone.respond(&buffer[..length], Transport::Udp)
        {
            socket.send_to(&reply, peer).ok();
        }
    }
}

fn serve_stream(mut conn: Conn, zone: &Zone, transport: Transport) -> io::Result<()> {
    loop {
        let mut length = [0; 2];
        conn.read_exact(&mut length)?;
        let mut message = vec![0; u16::from_be_bytes(length).into()];
        conn.read_exact(&mut message)?;
        if let Some(reply) = zone.respond(&message, transport) {
            conn.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat())?;
        }
    }
}

/// Just enough of RFC 9113 for a few POSTs, each with its query in one DATA frame.
fn serve_http2(mut conn: Conn, zone: &Zone) -> io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const ACK: u8 = 1;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    // HPACK: the static entry `:status: 200`, then a literal value for the static name `content-type`.
    const RESPONSE_HEAD: &[u8] = b"\x88\x0f\x10\x17application/dns-message";
    let frame = |kind: u8, flags: u8, stream: &[u8], payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], stream, payload].concat()
    };

    conn.read_exact(&mut [0; b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".len()])?;
    conn.write_all(&frame(SETTINGS, 0, &[0; 4], &[]))?;
    loop {
        let mut head = [0; 9];
        conn.read_exact(&mut head)?;
        let [high, middle, low, kind, flags, ref stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        conn.read_exact(&mut payload)?;
        if kind == SETTINGS && flags != ACK {
            conn.write_all(&frame(SETTINGS, ACK, stream, &[]))?;
        } else if kind == DATA
            && let Some(reply) = zone.respond(&payload, Transport::Https)
        {
            conn.write_all(&frame(HEADERS, END_HEADERS, stream, RESPONSE_HEAD))?;
            conn.write_all(&frame(DATA, END_STREAM, stream, &reply))?;
        }
    }
}
