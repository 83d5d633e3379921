//! Bytes as text, and text as a terminal may show it.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Decodes a file that a person may have saved, as UTF-8 or UTF-16, and drops its byte order mark. Bytes that are
/// neither become U+FFFD. Text that a program wrote goes through `from_utf8` instead.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding(bytes).decode(bytes).0
}

/// Works as [`decode`] does, for a stream that starts with `head`. UTF-8 passes unchecked, so its hashes
/// still hold.
pub fn decode_stream<R: Read>(head: &[u8], stream: R) -> impl Read + use<R> {
    let utf16 = Some(encoding(head)).filter(|_| !is_utf8(head));
    DecodeReaderBytesBuilder::new().encoding(utf16).utf8_passthru(true).strip_bom(true).build(stream)
}

pub fn is_utf8(head: &[u8]) -> bool {
    encoding(head) == UTF_8
}

/// Replaces whatever a terminal would obey or hide by an escape, such as `\n` or `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    // A fold has no early exit, so the compiler turns it into vector instructions.
    if text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Controls, zero-width characters, line separators, direction overrides and tag characters.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// Policies, collected logs and public keys may be UTF-16 without a mark. Each starts with ASCII, which shows it.
fn encoding(head: &[u8]) -> &'static Encoding {
    match head {
        [1..=0x7f, 0, 1..=0xff, ..] => UTF_16LE,
        [0, 1..=0x7f, 0, ..] => UTF_16BE,
        _ => Encoding::for_bom(head).map_or(UTF_8, |(encoding, _)| encoding),
    }
}
