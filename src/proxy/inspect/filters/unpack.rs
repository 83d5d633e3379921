//! Undoing a reply's compression, for the filters that must read it.

use std::io::{Read, Write};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};

use crate::net::http::{Response, Transform};
use crate::wire::Reason;
use crate::wire::http::{Framing, Headers};

const ENOUGH_OUTPUT: usize = 32 << 10;
/// An LFS batch takes about a kilobyte for each object.
const MAX_DOCUMENT: usize = 4 << 20;
/// gRPC's clients take no larger message by default.
const MAX_MESSAGE: usize = 4 << 20;
/// A message of gRPC, gRPC-Web or Connect comes after a byte of flags and four of length.
const ENVELOPE: usize = 5;
const COMPRESSED: u8 = 1;
const MESSAGE_CODINGS: [&str; 2] = ["grpc-encoding", "connect-content-encoding"];

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
}

pub(super) enum Content {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

/// It holds each compressed message until that is whole, and lets the others stream.
struct PackedMessages {
    /// `None` for a coding that cannot be read. An origin may name one and never use it.
    coding: Option<Coding>,
    /// This is the envelope so far, and after it the payload of a compressed message.
    held: Vec<u8>,
    /// This many bytes of an uncompressed message are still to come.
    passing: usize,
}

/// The client must not choose a compression in which a secret would pass unseen.
pub fn ask_for_a_readable_reply(headers: &mut Headers) {
    let may_pack = headers.accepts_gzip() && !headers.contains("range");
    headers.set("Accept-Encoding", if may_pack { b"gzip" } else { b"identity" });
    headers.remove("sec-websocket-extensions");
    for name in ["grpc-accept-encoding", "connect-accept-encoding"] {
        if headers.contains(name) {
            headers.set(name, b"identity");
        }
    }
}

/// Undoes `Content-Encoding`. outgate asks for gzip or nothing, so any other coding is the origin's own idea.
pub(super) fn content(response: &mut Response<'_>) -> Result<(), Reason> {
    let fields = &mut response.head.headers;
    let Some(content) = Content::of(fields)? else { return Ok(()) };
    describe_unpacked(fields);
    response.body.framing = Framing::Chunked;
    response.body.transform(content);
    Ok(())
}

/// Reads a whole document, unpacked. The caller must give the response another body.
pub(super) async fn document(response: &mut Response<'_>) -> Result<Vec<u8>, Reason> {
    content(response)?;
    forget_content(&mut response.head.headers);
    response.body.whole(MAX_DOCUMENT).await?.ok_or(Reason::UpstreamUnreadable)
}

/// The client gets other bytes than the origin has, so it must not resume them or take them for the origin's own.
pub(super) fn describe_unpacked(fields: &mut Headers) {
    forget_content(fields);
    fields.remove("accept-ranges");
    let strong = fields.all("etag").next().filter(|tag| tag.starts_with(b"\""));
    if let Some(weak) = strong.map(|tag| [b"W/", tag].concat()) {
        fields.set("ETag", &weak);
    }
}

/// Undoes the compression of single messages, and says whether the reply names any.
pub(super) fn messages(response: &mut Response<'_>) -> Result<bool, Reason> {
    let fields = &mut response.head.headers;
    let Some(field) = MESSAGE_CODINGS.into_iter().find(|field| fields.lists_a_coding(field)) else {
        return Ok(false);
    };
    if response.head.status == 206 || !fields.all("content-type").any(has_envelopes) {
        return Err(Reason::UpstreamUnreadable);
    }
    let coding = fields.list(field).next().and_then(Coding::named);
    MESSAGE_CODINGS.into_iter().for_each(|field| fields.remove(field));
    forget_content(fields);
    response.body.framing = Framing::Chunked;
    response.body.transform(PackedMessages { coding, held: Vec::new(), passing: 0 });
    Ok(true)
}

/// Removes the fields that describe the body's bytes, which are about to change.
pub(super) fn forget_content(fields: &mut Headers) {
    for name in ["content-encoding", "content-length", "content-md5", "content-digest"] {
        fields.remove(name);
    }
}

/// `application/grpc-web-text` is not among them, since its envelopes are in Base64.
fn has_envelopes(media_type: &[u8]) -> bool {
    let family = media_type.split(|byte| b"+;".contains(byte)).next().unwrap_or_default();
    matches!(family, b"application/grpc" | b"application/grpc-web" | b"application/connect")
}

impl Coding {
    fn named(name: &[u8]) -> Option<Self> {
        match &name.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    /// `None` if it is damaged or too large.
    fn unpack_message(self, packed: &[u8]) -> Option<Vec<u8>> {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        };
        let mut plain = Vec::new();
        decoder.take(MAX_MESSAGE as u64 + 1).read_to_end(&mut plain).ok()?;
        (plain.len() <= MAX_MESSAGE).then_some(plain)
    }
}

impl Content {
    /// `None` if the fields name no coding.
    pub fn of(fields: &Headers) -> Result<Option<Self>, Reason> {
        let is_coding = |name: &&[u8]| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity");
        let codings: Vec<_> = fields.list("content-encoding").filter(is_coding).map(Coding::named).collect();
        match codings[..] {
            [] => Ok(None),
            _ if fields.contains("content-range") => Err(Reason::UpstreamUnreadable),
            [Some(Coding::Gzip)] => Ok(Some(Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))))),
            [Some(Coding::Deflate)] => Ok(Some(Self::Deflate(Box::new(ZlibDecoder::new(Vec::new()))))),
            _ => Err(Reason::UpstreamUnreadable),
        }
    }

    fn decoder(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
        }
    }

    fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
        }
    }
}

impl Transform for Content {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        while !input.is_empty() && self.output().len() < ENOUGH_OUTPUT {
            // One write unpacks to at most 32 KiB, however well its input is packed.
            let taken = self.decoder().write(input).ok().filter(|&taken| taken > 0);
            input.advance(taken.ok_or(Reason::UpstreamUnreadable)?);
        }
        self.decoder().flush().or(Err(Reason::UpstreamUnreadable))?;
        Ok(std::mem::take(self.output()).into())
    }

    fn end(&mut self, _: &mut Headers) -> Result<Bytes, Reason> {
        let finished = match self {
            Self::Gzip(decoder) => decoder.try_finish(),
            Self::Deflate(decoder) => decoder.try_finish(),
        };
        finished.or(Err(Reason::UpstreamUnreadable))?;
        Ok(std::mem::take(self.output()).into())
    }
}

impl PackedMessages {
    /// Says whether `held` now has `length` bytes.
    fn hold_up_to(&mut self, length: usize, input: &mut Bytes) -> bool {
        let missing = length.saturating_sub(self.held.len());
        self.held.extend_from_slice(&input.split_to(missing.min(input.len())));
        self.held.len() >= length
    }
}

impl Transform for PackedMessages {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        if self.passing > 0 {
            let payload = input.split_to(self.passing.min(input.len()));
            self.passing -= payload.len();
            return Ok(payload);
        }
        self.hold_up_to(ENVELOPE, input);
        let Some(&[flags, ref length @ ..]) = self.held.first_chunk::<ENVELOPE>() else {
            return Ok(Bytes::new());
        };
        let length = u32::from_be_bytes(*length) as usize;
        if flags & COMPRESSED == 0 {
            self.passing = length;
            return Ok(std::mem::take(&mut self.held).into());
        }
        let coding = self.coding.filter(|_| length <= MAX_MESSAGE).ok_or(Reason::UpstreamUnreadable)?;
        if !self.hold_up_to(ENVELOPE + length, input) {
            return Ok(Bytes::new());
        }
        let packed = std::mem::take(&mut self.held);
        let plain = coding.unpack_message(&packed[ENVELOPE..]).ok_or(Reason::UpstreamUnreadable)?;
        Ok([&[flags & !COMPRESSED][..], &(plain.len() as u32).to_be_bytes(), &plain].concat().into())
    }

    fn end(&mut self, _: &mut Headers) -> Result<Bytes, Reason> {
        if self.held.is_empty() { Ok(Bytes::new()) } else { Err(Reason::UpstreamUnreadable) }
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_compression_bomb_comes_out_whole_and_in_small_pieces() {
        const MEMBER: usize = 4 << 20;
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(&vec![0; MEMBER]).unwrap();
        let mut input = Bytes::from(encoder.finish().unwrap().repeat(2));
        let mut content = Content::Gzip(Box::new(MultiGzDecoder::new(Vec::new())));
        let mut lengths = Vec::new();
        while !input.is_empty() {
            lengths.push(content.piece(&mut input).unwrap().len());
        }
        lengths.push(content.end(&mut Headers::default()).unwrap().len());
        assert_eq!(lengths.iter().sum::<usize>(), 2 * MEMBER);
        assert!(lengths.iter().all(|&length| length <= 4 * ENOUGH_OUTPUT), "{lengths:?}");
    }
}
