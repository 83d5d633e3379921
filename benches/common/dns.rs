//! The namespace's DNS server.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};

use super::seal::Sealed;

const HEADER_LEN: usize = 12;
const TTL_SECONDS: u32 = 300;

/// Answers on 127.0.0.1:53, from a thread of its own. A name without an address is NXDOMAIN.
pub fn start(_: Sealed, address_of: fn(&str) -> Option<Ipv4Addr>) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53))?;
    std::thread::spawn(move || {
        let mut query = [0; 1500];
        while let Ok((len, client)) = socket.recv_from(&mut query) {
            if let Some(reply) = answer(&query[..len], address_of) {
                let _ = socket.send_to(&reply, client);
            }
        }
    });
    Ok(())
}

fn answer(query: &[u8], address_of: fn(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let mut labels = Vec::new();
    let mut at = HEADER_LEN;
    while let len @ 1.. = usize::from(*query.get(at)?) {
        labels.push(str::from_utf8(query.get(at + 1..at + 1 + len)?).ok()?);
        at += 1 + len;
    }
    let question = query.get(HEADER_LEN..at + 5)?;
    let known = address_of(&labels.join(".").to_ascii_lowercase());
    let address = known.filter(|_| query[at + 1..at + 3] == [0, 1]);

    let code = if known.is_some() { 0 } else { 3 };
    let mut reply = vec![query[0], query[1], 0x85, 0x80 | code];
    reply.extend([0, 1, 0, address.is_some().into(), 0, address.is_none().into(), 0, 0]);
    reply.extend(question);
    if let Some(address) = address {
        reply.extend([0xc0, HEADER_LEN as u8, 0, 1, 0, 1]);
        reply.extend(TTL_SECONDS.to_be_bytes());
        reply.extend([0, 4]);
        reply.extend(address.octets());
    } else {
        // An SOA for `test.`, without which a resolver may not cache "no AAAA".
        reply.extend(b"\x04test\x00\x00\x06\x00\x01");
        reply.extend(TTL_SECONDS.to_be_bytes());
        reply.extend([0, 22, 0, 0]);
        reply.extend(TTL_SECONDS.to_be_bytes().repeat(5));
    }
    Some(reply)
}
