//! A listing that waits, packed, until all of it has been read. npm's dates come after the versions that they are for.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::net::http::{Body, Response};
use crate::state::{Account, ListingRoom};
use crate::wire::Reason;
use crate::wire::http::Framing;

/// Packing a listing up to this size would cost more time than it saves memory.
const SMALL: u64 = 1 << 20;

pub struct HeldListing {
    bytes: Store,
    room: ListingRoom,
}

enum Store {
    AsSent(Vec<u8>),
    Packing(Box<GzEncoder<Vec<u8>>>),
}

/// The room is given back when the last of the bytes has been sent or dropped.
struct Finished {
    bytes: Vec<u8>,
    _room: ListingRoom,
}

impl HeldListing {
    pub fn new(response: &Response<'_>) -> Self {
        let is_small = matches!(response.body.framing, Framing::Length(..=SMALL));
        let bytes = match is_small || response.head.headers.lists_a_coding("content-encoding") {
            true => Store::AsSent(Vec::new()),
            false => Store::Packing(Box::new(GzEncoder::new(Vec::new(), Compression::fast()))),
        };
        Self { bytes, room: ListingRoom::default() }
    }

    pub async fn add(&mut self, piece: &[u8], account: &Account) -> Result<(), Reason> {
        let length = match &mut self.bytes {
            Store::AsSent(bytes) => {
                bytes.extend_from_slice(piece);
                bytes.len()
            }
            Store::Packing(encoder) => {
                encoder.write_all(piece).or(Err(Reason::InternalError))?;
                encoder.get_ref().len()
            }
        };
        account.listings.grow(&mut self.room, length).await.ok_or(Reason::UpstreamUnreadable)
    }

    /// Makes it the response's body.
    pub fn give_to(self, response: &mut Response<'_>) -> Result<(), Reason> {
        let bytes = match self.bytes {
            Store::AsSent(bytes) => bytes,
            Store::Packing(encoder) => {
                super::unpack::forget_content(&mut response.head.headers);
                response.head.headers.push("Content-Encoding", b"gzip");
                encoder.finish().or(Err(Reason::InternalError))?
            }
        };
        response.body = Body::buffered(Bytes::from_owner(Finished { bytes, _room: self.room }));
        Ok(())
    }
}

impl AsRef<[u8]> for Finished {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
