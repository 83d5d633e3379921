//! A name server for sandboxes. Its addresses are made up, and it sends no query on.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_resolver::proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::accept::{BACK_OFF, serve_each};
use crate::policy::RecordKind;
use crate::wire::{Name, Reason};

/// How many seconds a client may keep an answer.
const TTL: u32 = 60;
/// A query has one name of at most 255 bytes, and a few options.
const MAX_QUERY: usize = 1024;
/// Further TCP connections wait in the listener's queue.
const MAX_STREAMS: usize = 64;
/// Further datagrams wait in the socket's queue.
const MAX_DATAGRAMS: usize = 256;
/// How long a TCP connection has to send each query, and to take its answer.
const STREAM_WAIT: Duration = Duration::from_secs(5);
/// The longest reply over UDP (RFC 1035 §4.2.1). The client asks for a longer one again, over TCP.
const MAX_DATAGRAM: usize = 512;

/// Where the answers come from.
pub trait Zone: Sync {
    /// At most an address of each family, or none if there is no such name. It is called for each query about a
    /// valid host name that [`records`](Self::records) does not answer, whatever its type.
    fn addresses(&self, name: &Name) -> Vec<IpAddr>;

    /// `None` if the question is not one to ask outside. It then gets an empty answer.
    fn records(
        &self,
        _: &Name,
        _: RecordKind,
    ) -> impl Future<Output = Result<Option<Vec<RData>>, Reason>> + Send {
        async { Ok(None) }
    }
}

/// Every name has this one address.
impl Zone for IpAddr {
    fn addresses(&self, _: &Name) -> Vec<IpAddr> {
        vec![*self]
    }
}

/// Answers queries on both sockets, and never ends.
pub async fn answer_dns(udp: UdpSocket, tcp: TcpListener, zone: impl Zone) {
    let streams = serve_each(|| tcp.accept(), MAX_STREAMS, |stream| answer_stream(stream, &zone));
    tokio::join!(answer_datagrams(&udp, &zone), streams);
}

async fn answer_datagrams(socket: &UdpSocket, zone: &impl Zone) {
    let mut buffer = [0; MAX_QUERY];
    let mut pending = FuturesUnordered::new();
    loop {
        tokio::select! {
            received = socket.recv_from(&mut buffer), if pending.len() < MAX_DATAGRAMS => {
                let Ok((length, client)) = received else {
                    sleep(BACK_OFF).await;
                    continue;
                };
                let query = buffer[..length].to_vec();
                pending.push(async move {
                    if let Some(reply) = reply_to(&query, MAX_DATAGRAM, zone).await {
                        // A client asks again if the reply is lost.
                        let _ = socket.send_to(&reply, client).await;
                    }
                });
            }
            Some(()) = pending.next() => {}
        }
    }
}

/// Over TCP, a message follows its length (RFC 1035 §4.2.2).
async fn answer_stream(mut stream: TcpStream, zone: &impl Zone) -> io::Result<()> {
    loop {
        let query = timeout(STREAM_WAIT, read_query(&mut stream)).await??;
        let reply = reply_to(&query, u16::MAX.into(), zone).await.ok_or(io::ErrorKind::InvalidData)?;
        let framed = [&(reply.len() as u16).to_be_bytes(), &reply[..]].concat();
        timeout(STREAM_WAIT, stream.write_all(&framed)).await??;
    }
}

async fn read_query(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let length = usize::from(stream.read_u16().await?);
    if length > MAX_QUERY {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut query = vec![0; length];
    stream.read_exact(&mut query).await.map(|_| query)
}

/// `None` for what is not a query. Answering a response could set two servers talking without end.
async fn reply_to(query: &[u8], longest: usize, zone: &impl Zone) -> Option<Vec<u8>> {
    let query =
        Message::from_vec(query).ok().filter(|query| query.metadata.message_type == MessageType::Query)?;
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    reply.metadata.recursion_desired = query.metadata.recursion_desired;
    // Without it, glibc and Go take an empty answer for a referral, and report a failure.
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = match (query.metadata.op_code, &query.queries[..]) {
        (OpCode::Query, [question]) => {
            reply.add_query(question.clone());
            match answer(question, zone).await {
                Ok(found) => {
                    let record = |data| Record::from_rdata(question.name().clone(), TTL, data);
                    reply.add_answers(found.into_iter().map(record));
                    ResponseCode::NoError
                }
                Err(code) => code,
            }
        }
        (OpCode::Query, _) => ResponseCode::FormErr,
        _ => ResponseCode::NotImp,
    };
    let whole = reply.to_vec().ok().filter(|bytes| bytes.len() <= longest);
    whole.or_else(|| reply.truncate().to_vec().ok())
}

async fn answer(question: &Query, zone: &impl Zone) -> Result<Vec<RData>, ResponseCode> {
    let name: Name = question.name().to_ascii().parse().map_err(|_| ResponseCode::NXDomain)?;
    let kind = match question.query_type() {
        RecordType::MX => Some(RecordKind::Mx),
        RecordType::SRV => Some(RecordKind::Srv),
        RecordType::TXT => Some(RecordKind::Txt),
        _ => None,
    };
    if let Some(kind) = kind
        && let Some(records) = zone.records(&name, kind).await.map_err(|_| ResponseCode::ServFail)?
    {
        return Ok(records);
    }
    let addresses = zone.addresses(&name);
    if addresses.is_empty() {
        return Err(ResponseCode::NXDomain);
    }
    Ok(addresses
        .into_iter()
        .map(RData::from)
        .filter(|data| data.record_type() == question.query_type())
        .collect())
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "it connects to its own listener")]
mod tests {
    use futures_util::FutureExt;
    use hickory_resolver::proto::rr;

    use super::*;

    struct OneName;

    impl Zone for OneName {
        fn addresses(&self, name: &Name) -> Vec<IpAddr> {
            if name.as_str() == "_a.test" { vec![[192, 0, 2, 1].into()] } else { Vec::new() }
        }
    }

    fn reply_at_once(query: &[u8]) -> Option<Vec<u8>> {
        reply_to(query, MAX_DATAGRAM, &OneName).now_or_never().unwrap()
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
        let ask = |name, kind| outcome(&reply_at_once(&query(name, kind)).unwrap());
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
        assert_eq!(reply_at_once(&reply_at_once(&query).unwrap()), None);
        assert!((0..query.len()).all(|length| reply_at_once(&query[..length]).is_none()));
    }

    #[tokio::test]
    async fn both_transports_are_served_beside_a_silent_connection() {
        let udp = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let udp_address = udp.local_addr().unwrap();
        let tcp_address = tcp.local_addr().unwrap();
        tokio::spawn(answer_dns(udp, tcp, OneName));
        let query = query("_a.test.", RecordType::A);
        let mut reply = [0; 512];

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
