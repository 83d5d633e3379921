//! Finds the records in a line, and tells a damaged record from a line that never was one.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::record::Record;
use crate::audit::{FORMAT, RECORD_START};
use crate::wire::text::printable;

static STARTS: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(RECORD_START));

pub enum Piece<'a> {
    Record(&'a Record<'a>, &'a str),
    /// Something stood before a record, such as a timestamp or a container's name.
    Prefix,
    /// A record that stops short, as a crash or a copy of a growing file leaves it.
    Torn(&'a [u8]),
    Damaged(&'a [u8], String),
    /// A diagnostic, or another program's output.
    Other,
}

/// A line can hold several records: after a torn one, the next start writes on where it stopped.
pub fn scan<E>(line: &[u8], mut found: impl FnMut(Piece<'_>) -> Result<(), E>) -> Result<(), E> {
    let line = trim(line);
    let mut starts = STARTS.find_iter(line);
    let Some(mut start) = starts.next() else {
        return scan_unusual(line, &mut found);
    };
    match &line[..start] {
        [] => {}
        before if resembles_record(before) => scan_unusual(trim(before), &mut found)?,
        _ => found(Piece::Prefix)?,
    }
    for end in starts.chain([line.len()]) {
        parse(trim(&line[start..end]), &mut found)?;
        start = end;
    }
    Ok(())
}

/// Classifies text that lacks a record's usual start. A record that was reformatted or lost its beginning
/// must not pass for a diagnostic.
fn scan_unusual<E>(text: &[u8], found: &mut impl FnMut(Piece<'_>) -> Result<(), E>) -> Result<(), E> {
    let object = memchr::memchr(b'{', text).map(|brace| &text[brace..]);
    match object {
        _ if text.is_empty() => Ok(()),
        Some(object) if RECORD_START.starts_with(object) => found(Piece::Torn(object)),
        _ if !resembles_record(text) => found(Piece::Other),
        Some(object) => parse(object, found),
        None => found(Piece::Damaged(text, "its start is missing".into())),
    }
}

fn parse<E>(bytes: &[u8], found: &mut impl FnMut(Piece<'_>) -> Result<(), E>) -> Result<(), E> {
    let text = str::from_utf8(bytes);
    let cause = match text.map(|text| (text, Record::parse(text))) {
        Ok((text, Ok(record))) if record.v == FORMAT => return found(Piece::Record(&record, text)),
        Ok((_, Ok(record))) => {
            format!("it is of format version {}, and this outgate reads version {FORMAT}", record.v)
        }
        _ if stops_short(bytes) => return found(Piece::Torn(bytes)),
        Ok((_, Err(error))) => {
            let error = error.to_string().replace(" at line 1 column", " at column");
            printable(&error).chars().take(200).collect()
        }
        Err(_) => "it is not UTF-8".into(),
    };
    found(Piece::Damaged(bytes, cause))
}

fn stops_short(bytes: &[u8]) -> bool {
    let is_cut = |bytes| serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_err_and(|e| e.is_eof());
    // Where standard error shares the file, the next start's first diagnostic follows on the same line.
    is_cut(bytes) || memmem::rfind(bytes, b"outgate: ").is_some_and(|end| is_cut(&bytes[..end]))
}

fn resembles_record(text: &[u8]) -> bool {
    const WORDS: [&str; 6] = ["\"chain\"", "\"seq\"", "\"event\"", "\"prev\"", "\"decision\"", "\"verdict\""];
    let has = |word: &str| memmem::find(text, word.as_bytes()).is_some();
    memchr::memchr(b'"', text).is_some()
        && (has("{\"v\":1,") || has("\"prev\":\"") || WORDS.into_iter().filter(|word| has(word)).count() >= 2)
}

/// A power loss can leave NUL bytes where the last writes should be, and DOS ends a file with ^Z.
/// A byte-order mark at the end is that of a file which was appended.
fn trim(bytes: &[u8]) -> &[u8] {
    let bytes = bytes.strip_suffix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let is_text = |byte: &u8| !byte.is_ascii_whitespace() && !matches!(byte, 0 | 0x1a);
    let end = bytes.iter().rposition(is_text).map_or(0, |last| last + 1);
    bytes[..end].trim_ascii_start()
}
