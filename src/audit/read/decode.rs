//! Undoes gzip, UTF-16 and byte-order marks. The form is told from the content, never from the name.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Take};

use flate2::read::MultiGzDecoder;

use crate::wire::text;

/// Unpacked gzip may be this many times its packed size, plus the allowance. A log comes nowhere
/// near that, since its hashes do not compress; a bomb packs to a thousandth.
const MAX_GZIP_RATIO: u64 = 200;
const GZIP_ALLOWANCE: u64 = 64 << 20;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BUFFER: usize = 64 << 10;

/// Gives the input as UTF-8, unpacked if it is gzip.
pub fn decode<'a>(input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let (head, input) = peek(input)?;
    if head.starts_with(GZIP_MAGIC) {
        let decoder = MultiGzDecoder::new(input.take(u64::MAX));
        let (head, input) = peek(Gunzip { decoder, unpacked: 0 })?;
        return decode_text(&head, input);
    }
    decode_text(&head, input)
}

/// Whether an input that starts so can be taken up again in the middle.
pub fn is_plain(head: &[u8]) -> bool {
    !head.starts_with(GZIP_MAGIC) && text::is_utf8(head)
}

/// Whether the error is in the data, so that what came before it is still worth reading.
pub fn is_corruption(error: &io::Error) -> bool {
    let kind = error.kind();
    error.raw_os_error().is_none()
        && matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData)
}

fn decode_text<'a>(head: &[u8], input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    if let Some(format) = archive(head) {
        return Err(io::Error::other(format!("it is {format}; unpack it first")));
    }
    Ok(Box::new(BufReader::with_capacity(BUFFER, text::decode_stream(head, input))))
}

/// Gives the first bytes, and a reader of the whole input. It waits for four bytes only, since a pipe may be
/// slow.
fn peek(mut input: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = vec![0; 512];
    let mut filled = 0;
    while filled < 4 {
        match input.read(&mut head[filled..]) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    head.truncate(filled);
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

fn archive(head: &[u8]) -> Option<&'static str> {
    match head {
        [b'P', b'K', 3, 4, ..] => Some("a zip archive"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("packed with zstd"),
        [0xfd, b'7', b'z', b'X', ..] => Some("packed with xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some("packed with bzip2"),
        [0x1f, 0x8b, ..] => Some("packed with gzip twice"),
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head.contains(&0) => {
            Some("a tar archive")
        }
        _ => None,
    }
}

struct Gunzip<R> {
    /// `Take` serves only as a counter: its limit counts down as packed bytes are read.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer)?;
        self.unpacked += read as u64;
        if self.unpacked > GZIP_ALLOWANCE + (u64::MAX - self.decoder.get_ref().limit()) * MAX_GZIP_RATIO {
            return Err(io::Error::other(format!(
                "it unpacks to more than {MAX_GZIP_RATIO} times its size, which no log does; \
                 if you trust it, unpack it with gunzip first"
            )));
        }
        Ok(read)
    }
}
