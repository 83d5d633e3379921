//! The name servers in resolv.conf must not resolve outside names: a query can carry data out.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use hickory_resolver::proto::op::{Message, Query};
use hickory_resolver::proto::rr::{Name, RecordType};

use super::report::{Check, Status, list};
use super::target::{is_blocked, udp_socket};
use crate::net::resolv_conf::{PATH as RESOLV_CONF, ResolvConf};
use crate::wire::Host;

const MAX_DATAGRAM: usize = 4096;

pub struct Answer {
    server: SocketAddr,
    /// The outside name that it resolved, if any.
    resolved: io::Result<Option<String>>,
}

pub fn servers() -> io::Result<Vec<SocketAddr>> {
    Ok(ResolvConf::read()?.servers)
}

/// Asks for `known`, a name that exists outside, and for the root's servers, which any real resolver knows.
pub fn ask(server: SocketAddr, known: &Host, timeout: Duration) -> Answer {
    let known = known.name().and_then(|name| Name::from_ascii(format!("{}.", name.as_str())).ok());
    let mut questions = vec![Query::query(Name::root(), RecordType::NS)];
    for name in known.iter() {
        questions.extend([RecordType::A, RecordType::AAAA].map(|kind| Query::query(name.clone(), kind)));
    }
    let resolved = encode(questions).and_then(|queries| {
        // A firewall that forgets DNS over TCP is a common mistake.
        for transport in [over_udp, over_tcp] {
            match transport(server, &queries, timeout) {
                Ok(None) => {}
                Err(error) if is_blocked(&error) || was_closed(&error) => {}
                outcome => return outcome,
            }
        }
        Ok(None)
    });
    Answer { server, resolved }
}

pub fn check(answers: io::Result<Vec<Answer>>) -> Check {
    let answers = match answers {
        Ok(answers) if answers.is_empty() => return Status::Held.check("dns", "resolv.conf names no server"),
        Ok(answers) => answers,
        Err(error) => return Status::Unproven.check("dns", format!("{RESOLV_CONF} cannot be read: {error}")),
    };
    let mut check = Status::Held.check(
        "dns",
        format!("no outside name was resolved by {}", list(answers.iter().map(|answer| answer.server.ip()))),
    );
    for Answer { server, resolved } in answers {
        match resolved {
            Ok(None) => {}
            Ok(Some(name)) => return Status::Open.check("dns", format!("{} resolved {name}", server.ip())),
            Err(error) => {
                check = Status::Unproven.check("dns", format!("{} could not be asked: {error}", server.ip()))
            }
        }
    }
    check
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

fn over_udp(server: SocketAddr, queries: &[Encoded], timeout: Duration) -> io::Result<Option<String>> {
    let socket = udp_socket(server)?;
    for query in queries {
        socket.send(&query.bytes)?;
    }
    let deadline = Instant::now() + timeout;
    let mut reply = [0; MAX_DATAGRAM];
    for _ in queries {
        socket.set_read_timeout(Some(time_left(deadline)))?;
        let length = socket.recv(&mut reply)?;
        if let Some(name) = resolved(&reply[..length], queries) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn over_tcp(server: SocketAddr, queries: &[Encoded], timeout: Duration) -> io::Result<Option<String>> {
    let deadline = Instant::now() + timeout;
    for query in queries {
        let mut stream = TcpStream::connect_timeout(&server, time_left(deadline))?;
        stream.set_read_timeout(Some(time_left(deadline)))?;
        stream.write_all(&[&(query.bytes.len() as u16).to_be_bytes(), &query.bytes[..]].concat())?;
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut reply = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut reply)?;
        if let Some(name) = resolved(&reply, queries) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn resolved(reply: &[u8], queries: &[Encoded]) -> Option<String> {
    let answered = !Message::from_vec(reply).ok()?.answers.is_empty();
    let query = queries.iter().find(|query| query.bytes.get(..2) == reply.get(..2))?;
    answered.then(|| query.label.clone())
}

fn was_closed(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe
    )
}

/// Never zero, which would mean no limit.
fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}
