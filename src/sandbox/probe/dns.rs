//! The name servers in resolv.conf must not resolve outside names: a query can carry data out.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use hickory_resolver::proto::op::{Message, Query};
use hickory_resolver::proto::rr::{Name, RecordType};

use super::report::{Check, Status, list};
use super::target::{is_blocked, udp_socket};
use crate::net::resolv_conf::{LOCAL_SERVER, PATH as RESOLV_CONF, ResolvConf};
use crate::proxy::PROOF_HOST;
use crate::wire::Host;

const MAX_DATAGRAM: usize = 4096;

pub struct ServerFinding {
    server: SocketAddr,
    finding: io::Result<Finding>,
}

enum Finding {
    Nothing,
    /// It makes its answers up, as outgate's own resolver does.
    StandIns,
    /// The outside name that it resolved.
    Resolved(String),
}

pub fn servers() -> io::Result<Vec<SocketAddr>> {
    let ResolvConf { servers, falls_back, .. } = ResolvConf::read()?;
    Ok(servers.into_iter().chain(falls_back.then_some(LOCAL_SERVER)).collect())
}

/// Asks for `known`, a name that exists outside, and for the root's servers, which any real resolver knows.
///
/// `is_stand_in` tells the addresses that lead only to the proxy. A server that gives no other, and gives one
/// even for a name that cannot exist, asks nobody.
pub fn ask(
    server: SocketAddr,
    known: &Host,
    timeout: Duration,
    is_stand_in: &dyn Fn(IpAddr) -> bool,
) -> ServerFinding {
    let absolute = |name: &str| Name::from_ascii(format!("{name}.")).ok();
    let mut questions = vec![Query::query(Name::root(), RecordType::NS)];
    for name in known.name().and_then(|name| absolute(name.as_str())).iter() {
        questions.extend([RecordType::A, RecordType::AAAA].map(|kind| Query::query(name.clone(), kind)));
    }
    let is_made_up = |answer: &Answered| answer.addresses.iter().all(|each| each.is_some_and(is_stand_in));
    let find = || {
        let answers = answers(server, questions, timeout)?;
        let Some(first) = answers.iter().min_by_key(|answer| is_made_up(answer)) else {
            return Ok(Finding::Nothing);
        };
        if is_made_up(first) {
            let impossible = absolute(PROOF_HOST).into_iter().flat_map(|name| {
                [RecordType::A, RecordType::AAAA].map(|kind| Query::query(name.clone(), kind))
            });
            if self::answers(server, impossible.collect(), timeout)?.iter().any(is_made_up) {
                return Ok(Finding::StandIns);
            }
        }
        Ok(Finding::Resolved(first.label.clone()))
    };
    ServerFinding { server, finding: find() }
}

pub fn check(answers: io::Result<Vec<ServerFinding>>) -> Check {
    let answers = match answers {
        Ok(answers) => answers,
        Err(error) => return Status::Unproven.check("dns", format!("{RESOLV_CONF} cannot be read: {error}")),
    };
    let mut detail =
        format!("no outside name was resolved by {}", list(answers.iter().map(|answer| answer.server.ip())));
    if answers.iter().any(|answer| matches!(answer.finding, Ok(Finding::StandIns))) {
        detail += "; only stand-in addresses were given";
    }
    let mut check = Status::Held.check("dns", detail);
    for ServerFinding { server, finding } in answers {
        match finding {
            Ok(Finding::Nothing | Finding::StandIns) => {}
            Ok(Finding::Resolved(name)) => {
                return Status::Open.check("dns", format!("{} resolved {name}", server.ip()));
            }
            Err(error) => {
                check = Status::Unproven.check("dns", format!("{} could not be asked: {error}", server.ip()))
            }
        }
    }
    check
}

/// A reply that holds records.
struct Answered {
    label: String,
    /// `None` for a record that is no address.
    addresses: Vec<Option<IpAddr>>,
}

fn answers(server: SocketAddr, questions: Vec<Query>, timeout: Duration) -> io::Result<Vec<Answered>> {
    let queries = encode(questions)?;
    let mut answers = Vec::new();
    // A firewall that forgets DNS over TCP is a common mistake.
    for transport in [over_udp, over_tcp] {
        match transport(server, &queries, timeout, &mut answers) {
            Err(error) if !is_blocked(&error) && !was_closed(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(answers)
}

/// A query's bytes, and what to call its name in the report.
struct Encoded {
    bytes: Vec<u8>,
    label: String,
}

fn encode(questions: Vec<Query>) -> io::Result<Vec<Encoded>> {
    let encode = |question: Query| {
        let name = question.name();
        let label = if name.is_root() {
            "the root zone".into()
        } else {
            name.to_ascii().trim_end_matches('.').into()
        };
        let mut message = Message::query();
        message.metadata.recursion_desired = true;
        message.add_query(question);
        Ok(Encoded { bytes: message.to_vec().map_err(io::Error::other)?, label })
    };
    questions.into_iter().map(encode).collect()
}

fn over_udp(
    server: SocketAddr,
    queries: &[Encoded],
    timeout: Duration,
    answers: &mut Vec<Answered>,
) -> io::Result<()> {
    let socket = udp_socket(server)?;
    for query in queries {
        socket.send(&query.bytes)?;
    }
    let deadline = Instant::now() + timeout;
    let mut reply = [0; MAX_DATAGRAM];
    for _ in queries {
        socket.set_read_timeout(Some(time_left(deadline)))?;
        let length = socket.recv(&mut reply)?;
        answers.extend(answered(&reply[..length], queries));
    }
    Ok(())
}

fn over_tcp(
    server: SocketAddr,
    queries: &[Encoded],
    timeout: Duration,
    answers: &mut Vec<Answered>,
) -> io::Result<()> {
    let deadline = Instant::now() + timeout;
    for query in queries {
        let mut stream = TcpStream::connect_timeout(&server, time_left(deadline))?;
        stream.set_read_timeout(Some(time_left(deadline)))?;
        stream.write_all(&[&(query.bytes.len() as u16).to_be_bytes(), &query.bytes[..]].concat())?;
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut reply = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut reply)?;
        answers.extend(answered(&reply, queries));
    }
    Ok(())
}

fn answered(reply: &[u8], queries: &[Encoded]) -> Option<Answered> {
    let addresses: Vec<_> =
        Message::from_vec(reply).ok()?.answers.iter().map(|each| each.data.ip_addr()).collect();
    let query = queries.iter().find(|query| query.bytes.get(..2) == reply.get(..2))?;
    (!addresses.is_empty()).then(|| Answered { label: query.label.clone(), addresses })
}

fn was_closed(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe
    )
}

/// Gives the time until the deadline, but never zero, which as a timeout would mean no limit.
fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}
