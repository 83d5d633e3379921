//! Where a body ends (RFC 9112 §6 and §7).

use std::io::Write;

use super::{Headers, Invalid, MAX_FIELDS, MAX_HEAD, Version};

/// The most bytes in a chunk's size line with its extensions, or in one trailer.
const MAX_LINE: usize = 8 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    None,
    Length(u64),
    Chunked,
    /// Responses only.
    UntilClose,
}

/// Takes the payload out of a body, as its bytes come. Chunk extensions are dropped.
pub struct Decoder {
    state: State,
    trailer_lines: Vec<u8>,
}

/// Frames a payload.
#[derive(Clone, Copy)]
pub struct Encoder {
    chunked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers { seen: usize },
    Done,
}

impl Framing {
    pub fn has_body(self) -> bool {
        !matches!(self, Self::None | Self::Length(0))
    }

    /// What the fields say, if they say one thing.
    pub(super) fn declared(headers: &Headers, version: Version) -> Result<Option<Self>, Invalid> {
        let mut codings = headers.list("transfer-encoding");
        let mut lengths = headers.list("content-length");
        match (codings.next(), lengths.next()) {
            (None, None) => Ok(None),
            (None, Some(length)) if lengths.all(|other| other == length) => {
                decimal(length).map(|length| Some(Self::Length(length))).ok_or(Invalid::Framing)
            }
            (Some(coding), None)
                if coding.eq_ignore_ascii_case(b"chunked")
                    && codings.next().is_none()
                    && version == Version::Http11 =>
            {
                Ok(Some(Self::Chunked))
            }
            _ => Err(Invalid::Framing),
        }
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Length(length) => {
                for part in ["Content-Length: ", itoa::Buffer::new().format(length), "\r\n"] {
                    out.extend_from_slice(part.as_bytes());
                }
            }
            Self::Chunked => out.extend_from_slice(b"Transfer-Encoding: chunked\r\n"),
            Self::None | Self::UntilClose => {}
        }
    }
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::None | Framing::Length(0) => State::Done,
            Framing::Length(length) => State::Length(length),
            Framing::Chunked => State::ChunkSize,
            Framing::UntilClose => State::UntilClose,
        };
        Self { state, trailer_lines: Vec::new() }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Call it once the body is done. Malformed trailers are dropped.
    pub fn trailers(&self) -> Headers {
        if self.trailer_lines.len() <= "\r\n".len() {
            return Headers::default();
        }
        match httparse::parse_headers(&self.trailer_lines, &mut [httparse::EMPTY_HEADER; MAX_FIELDS]) {
            Ok(httparse::Status::Complete((len, fields))) => Headers::from_parsed(fields, len),
            _ => Headers::default(),
        }
    }

    /// How the rest of the body is framed, if it is all payload and so need not be looked at.
    pub fn plain_rest(&self) -> Option<Framing> {
        match self.state {
            State::Length(left) => Some(Framing::Length(left)),
            State::UntilClose => Some(Framing::UntilClose),
            _ => None,
        }
    }

    /// Passes over the next `len` bytes if they are all payload, and says whether they were.
    pub fn skip_payload(&mut self, len: usize) -> bool {
        let len = len as u64;
        self.state = match self.state {
            State::UntilClose => State::UntilClose,
            State::Length(left) if left == len => State::Done,
            State::Length(left) if left > len => State::Length(left - len),
            State::Chunk(left) if left > len => State::Chunk(left - len),
            _ => return false,
        };
        true
    }

    /// Gives `payload` each piece that `input` holds, and returns how many bytes were used up.
    pub fn decode(&mut self, input: &[u8], mut payload: impl FnMut(&[u8])) -> Result<usize, Invalid> {
        let mut rest = input;
        while let Some(piece) = self.next_piece(&mut rest)? {
            payload(piece);
        }
        Ok(input.len() - rest.len())
    }

    /// Takes the next piece of payload off the front of `input`, with the framing before it.
    pub fn next_piece<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Invalid> {
        while !input.is_empty() {
            let mut take = |left: u64, more: fn(u64) -> State, done| {
                let piece;
                (piece, *input) =
                    input.split_at(usize::try_from(left).unwrap_or(usize::MAX).min(input.len()));
                (piece, Some(left - piece.len() as u64).filter(|&left| left > 0).map_or(done, more))
            };
            let piece;
            (piece, self.state) = match self.state {
                State::Done => break,
                State::Length(left) => take(left, State::Length, State::Done),
                State::Chunk(left) => take(left, State::Chunk, State::ChunkEnd),
                State::UntilClose => (std::mem::take(input), State::UntilClose),
                state @ (State::ChunkSize | State::ChunkEnd | State::Trailers { .. }) => {
                    let Some(line) = take_line(input)? else { break };
                    self.state = after_line(state, line)?;
                    if let State::Trailers { .. } = state {
                        self.trailer_lines.extend_from_slice(line);
                    }
                    continue;
                }
            };
            return Ok(Some(piece));
        }
        Ok(None)
    }
}

impl Encoder {
    pub fn new(framing: Framing) -> Self {
        Self { chunked: framing == Framing::Chunked }
    }

    pub fn piece(self, payload: &[u8], out: &mut Vec<u8>) {
        if !self.chunked {
            out.extend_from_slice(payload);
        } else if !payload.is_empty() {
            // Writing to a `Vec` cannot fail.
            let _ = write!(out, "{:x}\r\n", payload.len());
            out.extend_from_slice(payload);
            out.extend_from_slice(b"\r\n");
        }
    }

    pub fn is_chunked(self) -> bool {
        self.chunked
    }

    /// Only a chunked body has room for trailers.
    pub fn end(self, trailers: &Headers, out: &mut Vec<u8>) {
        if self.chunked {
            out.extend_from_slice(b"0\r\n");
            trailers.encode(&[], out);
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// Takes one line, with its CRLF. A bare CR or LF is refused: parsers disagree on whether it ends a line.
fn take_line<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Invalid> {
    let end = memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len());
    match &rest[end..] {
        _ if end > MAX_LINE => Err(Invalid::Chunk),
        [] | [b'\r'] => Ok(None),
        [b'\r', b'\n', ..] => Ok(rest.split_off(..end + 2)),
        _ => Err(Invalid::Chunk),
    }
}

fn after_line(state: State, line: &[u8]) -> Result<State, Invalid> {
    match (state, line) {
        (State::ChunkEnd, b"\r\n") => Ok(State::ChunkSize),
        (State::Trailers { .. }, b"\r\n") => Ok(State::Done),
        (State::Trailers { seen }, _) if seen + line.len() <= MAX_HEAD => {
            Ok(State::Trailers { seen: seen + line.len() })
        }
        // `httparse` would read a line with no digits as a size of zero.
        (State::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
            match httparse::parse_chunk_size(line) {
                Ok(httparse::Status::Complete((_, 0))) => Ok(State::Trailers { seen: 0 }),
                Ok(httparse::Status::Complete((_, size))) => Ok(State::Chunk(size)),
                _ => Err(Invalid::Chunk),
            }
        }
        _ => Err(Invalid::Chunk),
    }
}

/// Digits only: `u64::from_str` would take a sign.
pub(super) fn decimal(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `wire` in pieces of `step` bytes. Gives the payload, and what followed the body.
    fn decode(framing: Framing, wire: &[u8], step: usize) -> Result<(Vec<u8>, Vec<u8>), Invalid> {
        let mut decoder = Decoder::new(framing);
        let mut payload = Vec::new();
        let mut unread = Vec::new();
        for piece in wire.chunks(step) {
            unread.extend(piece);
            let used = decoder.decode(&unread, |piece| payload.extend(piece))?;
            unread.drain(..used);
        }
        assert_eq!(decoder.is_done(), framing != Framing::UntilClose);
        Ok((payload, unread))
    }

    #[test]
    fn a_body_ends_in_the_same_place_however_it_is_split() {
        for (framing, wire, rest) in [
            (Framing::Chunked, "2;x=1\r\nhe\r\n03\r\nllo\r\n0\r\nT: 1\r\n\r\nGET", "GET"),
            (Framing::Length(5), "helloGET", "GET"),
            (Framing::UntilClose, "hello", ""),
        ] {
            for step in 1..=wire.len() {
                assert_eq!(decode(framing, wire.as_bytes(), step), Ok((b"hello".into(), rest.into())));
            }
        }
    }

    #[test]
    fn doubtful_chunks_are_refused() {
        let long_line = format!("1;{}", "x".repeat(MAX_LINE));
        let many_trailers = format!("0\r\n{}", "T: 1\r\n".repeat(MAX_HEAD));
        let cases = ["-1\r\n", "\r\n", ";x\r\n", "1\nx", "1;\rx\r\n", "1\r\nxy\r\n", "10000000000000000\r\n"];
        for wire in cases.into_iter().chain([&*long_line, &*many_trailers]) {
            assert_eq!(decode(Framing::Chunked, wire.as_bytes(), 4096), Err(Invalid::Chunk), "{wire:.20?}");
        }
    }

    #[test]
    fn an_empty_piece_does_not_end_a_chunked_body() {
        let encoder = Encoder::new(Framing::Chunked);
        let mut out = Vec::new();
        encoder.piece(b"", &mut out);
        encoder.piece(b"0123456789", &mut out);
        encoder.end(&Headers::default(), &mut out);
        assert_eq!(out, b"a\r\n0123456789\r\n0\r\n\r\n");
    }
}
