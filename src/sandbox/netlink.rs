//! Requests to the kernel over netlink(7).

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};

/// The index of `lo` in every network namespace.
pub const LOOPBACK: u32 = 1;

const MAX_REPLIES: usize = 100_000;

/// Sends the routing service `message` with `flags`, such as `NLM_F_DUMP` or `NLM_F_CREATE`, and returns the kernel's replies.
pub fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<Vec<RouteNetlinkMessage>> {
    exchange(&Socket::new(NETLINK_ROUTE)?, &encode(message, NLM_F_ACK | flags))
}

pub fn encode(message: impl NetlinkSerializable, flags: u16) -> Vec<u8> {
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    bytes
}

/// Returns the replies that come before the first acknowledgement or the end of a dump.
pub fn exchange<T: NetlinkDeserializable>(socket: &Socket, requests: &[u8]) -> io::Result<Vec<T>> {
    socket.send(requests, 0)?;
    let mut replies = Vec::new();
    while replies.len() <= MAX_REPLIES {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let reply = NetlinkMessage::<T>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((reply.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            let code = match reply.payload {
                NetlinkPayload::InnerMessage(reply) => {
                    replies.push(reply);
                    continue;
                }
                NetlinkPayload::Done(done) => done.code,
                NetlinkPayload::Error(error) => error.raw_code(),
                _ => continue,
            };
            return if code == 0 { Ok(replies) } else { Err(io::Error::from_raw_os_error(-code)) };
        }
    }
    Err(io::Error::other(format!("there are more than {MAX_REPLIES}")))
}
