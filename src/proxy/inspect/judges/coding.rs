//! The compression in which git may send a request's body.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};

use crate::wire::git::Malformed;
use crate::wire::http::Headers;

#[derive(Clone, Copy, PartialEq)]
pub enum BodyCoding {
    Identity,
    Gzip,
}

impl BodyCoding {
    pub fn of(headers: &Headers) -> Result<Self, Malformed> {
        let mut codings = headers.list("content-encoding");
        match (codings.next(), codings.next()) {
            (None | Some(b"identity"), None) => Ok(Self::Identity),
            (Some(b"gzip" | b"x-gzip"), None) => Ok(Self::Gzip),
            _ => Err(Malformed),
        }
    }

    /// As much as these first bytes of a body give, up to just over `most`.
    pub fn decode(self, bytes: &[u8], most: usize) -> Result<Cow<'_, [u8]>, Malformed> {
        let Self::Gzip = self else { return Ok(bytes.into()) };
        let mut plain = Vec::new();
        match flate2::bufread::MultiGzDecoder::new(bytes).take(most as u64 + 1).read_to_end(&mut plain) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(Malformed),
            _ => Ok(plain.into()),
        }
    }
}
