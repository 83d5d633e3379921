//! A name server that asks nobody: every answer comes from a function of the name.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use hickory_resolver::proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::accept::{BACK_OFF, serve_each};
use crate::wire::Name;

/// In seconds.
const TTL: u32 = 60;
/// A query has one name of at most 255 bytes, and a few options.
const MAX_QUERY: usize = 1024;
/// Further TCP connections wait in the listener's queue.
const MAX_STREAMS: usize = 64;
/// How long a TCP connection has for each query and its answer.
const STREAM_WAIT: Duration = Duration::from_secs(5);

/// Answers queries on both sockets, and never ends.
///
/// `addresses` is called once for each query about a valid host name, whatever its type. It gives at most an
/// address of each family, or none if there is no such name. Types other than A and AAAA get an empty answer.
pub async fn answer_dns(udp: UdpSocket, tcp: TcpListener, addresses: impl Fn(&Name) -> Vec<IpAddr>) {
    let streams = serve_each(|| tcp.accept(), MAX_STREAMS, |stream| answer_stream(stream, &addresses));
    tokio::join!(answer_datagrams(udp, &addresses), streams);
}

async fn answer_datagrams(socket: UdpSocket, addresses: &impl Fn(&Name) -> Vec<IpAddr>) {
    let mut query = [0; MAX_QUERY];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else {
            sleep(BACK_OFF).await;
            continue;
        };
        if let Some(reply) = reply_to(&query[..length], addresses) {
            // A client asks again if the reply is lost.
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

async fn answer_stream(mut stream: TcpStream, addresses: &impl Fn(&Name) -> Vec<IpAddr>) {
    while let Ok(Ok(())) = timeout(STREAM_WAIT, answer_one(&mut stream, addresses)).await {}
}

/// Over TCP, a message follows its length (RFC 1035 §4.2.2).
async fn answer_one(stream: &mut TcpStream, addresses: &impl Fn(&Name) -> Vec<IpAddr>) -> io::Result<()> {
    let mut buffer = [0; MAX_QUERY];
    let query = buffer.get_mut(..stream.read_u16().await?.into()).ok_or(io::ErrorKind::InvalidData)?;
    stream.read_exact(query).await?;
    let reply = reply_to(query, addresses).ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await
}

/// `None` for what is not a query. Answering a response could set two servers talking without end.
fn reply_to(query: &[u8], addresses: &impl Fn(&Name) -> Vec<IpAddr>) -> Option<Vec<u8>> {
    let query =
        Message::from_vec(query).ok().filter(|query| query.metadata.message_type == MessageType::Query)?;
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    reply.metadata.recursion_desired = query.metadata.recursion_desired;
    // Without it, glibc and Go take an empty answer for a referral, and report a failure.
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = match (query.metadata.op_code, &query.queries[..]) {
        (OpCode::Query, [question]) => {
            let name = question.name().to_ascii().parse().ok();
            let found = name.as_ref().map(addresses).unwrap_or_default();
            let records = found.iter().map(|&address| RData::from(address));
            reply.add_query(question.clone()).add_answers(
                records
                    .filter(|data| data.record_type() == question.query_type())
                    .map(|data| Record::from_rdata(question.name().clone(), TTL, data)),
            );
            if found.is_empty() { ResponseCode::NXDomain } else { ResponseCode::NoError }
        }
        (OpCode::Query, _) => ResponseCode::FormErr,
        _ => ResponseCode::NotImp,
    };
    reply.to_vec().ok()
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "it connects to its own listener")]
mod tests {
    use hickory_resolver::proto::op::Query;
    use hickory_resolver::proto::rr::{self, RecordType};

    use super::*;

    fn addresses(name: &Name) -> Vec<IpAddr> {
        (name.as_str() == "_a.test").then(|| [192, 0, 2, 1].into()).into_iter().collect()
    }

    fn query(name: &str, kind: RecordType) -> Vec<u8> {
        Message::query().add_query(Query::query(rr::Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap()
    }

    fn outcome(reply: &[u8]) -> (ResponseCode, Vec<String>) {
        let reply = Message::from_vec(reply).unwrap();
        (reply.metadata.response_code, reply.answers.iter().map(|record| record.data.to_string()).collect())
    }

    #[test]
    fn only_an_address_of_the_type_asked_for_is_given() {
        let ask = |name, kind| outcome(&reply_to(&query(name, kind), &addresses).unwrap());
        assert_eq!(ask("_A.Test.", RecordType::A), (ResponseCode::NoError, vec!["192.0.2.1".into()]));
        for kind in [RecordType::AAAA, RecordType::TXT] {
            assert_eq!(ask("_a.test.", kind), (ResponseCode::NoError, Vec::new()));
        }
        for name in ["b.test.", ".", "_a\\.test."] {
            assert_eq!(ask(name, RecordType::A), (ResponseCode::NXDomain, Vec::new()), "{name}");
        }
    }

    #[test]
    fn a_response_or_a_fragment_gets_no_reply() {
        let query = query("_a.test.", RecordType::A);
        assert_eq!(reply_to(&reply_to(&query, &addresses).unwrap(), &addresses), None);
        assert!((0..query.len()).all(|length| reply_to(&query[..length], &addresses).is_none()));
    }

    #[tokio::test]
    async fn both_transports_are_served_beside_a_silent_connection() {
        let (udp, tcp) =
            (UdpSocket::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (udp_address, tcp_address) = (udp.local_addr().unwrap(), tcp.local_addr().unwrap());
        tokio::spawn(answer_dns(udp, tcp, addresses));
        let (query, mut reply) = (query("_a.test.", RecordType::A), [0; 512]);

        let client = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        client.send_to(&query, udp_address).await.unwrap();
        let length = client.recv(&mut reply).await.unwrap();
        assert_eq!(outcome(&reply[..length]).1, ["192.0.2.1"]);

        let _silent = TcpStream::connect(tcp_address).await.unwrap();
        let mut stream = TcpStream::connect(tcp_address).await.unwrap();
        for _ in 0..2 {
            stream.write_all(&[&[0, query.len() as u8], &query[..]].concat()).await.unwrap();
            let reply = &mut reply[..stream.read_u16().await.unwrap().into()];
            stream.read_exact(reply).await.unwrap();
            assert_eq!(outcome(reply).1, ["192.0.2.1"]);
        }
    }
}
