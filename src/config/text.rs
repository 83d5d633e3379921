//! Configuration files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::bounds;
use crate::wire;

/// Why a file gave no text.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("there is no such file; check the path")]
    Missing,
    #[error("it is a folder; name a file")]
    Folder,
    #[error("{0}")]
    Io(io::Error),
    #[error("it is larger than the limit of {} MiB; check that it is the right file", bounds::FILE_BYTES >> 20)]
    TooLarge,
    #[error("line {line} holds a NUL byte, so the file is not text or mixes encodings; save it as UTF-8")]
    Binary { line: usize },
    #[error("it is not UTF-8; save it as UTF-8")]
    NotUtf8,
}

/// Reads and decodes a file of at most [`bounds::FILE_BYTES`].
pub fn read(path: &Path) -> Result<String, Unreadable> {
    decode(&read_bytes(path)?)
}

/// Reads a token or a key of at most [`bounds::FILE_BYTES`]. A program wrote it, so it must be UTF-8.
pub fn read_utf8(path: &Path) -> Result<String, Unreadable> {
    let mut text = String::from_utf8(read_bytes(path)?).or(Err(Unreadable::NotUtf8))?;
    // A Windows shell puts a byte order mark before the output that it saves.
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Reads a file of at most [`bounds::FILE_BYTES`]. It may be a pipe, so its size is not asked for.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(bounds::FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Unreadable::Missing,
            io::ErrorKind::IsADirectory => Unreadable::Folder,
            _ => Unreadable::Io(error),
        })?;
    if bytes.len() > bounds::FILE_BYTES {
        return Err(Unreadable::TooLarge);
    }
    Ok(bytes)
}

/// Decodes UTF-8 or UTF-16 into text with `\n` line ends, plain spaces and no byte order marks.
///
/// Undecodable bytes become U+FFFD, so that a Latin-1 comment is harmless. Callers refuse that
/// character in a value: see [`flaw`].
pub fn decode(bytes: &[u8]) -> Result<String, Unreadable> {
    let mut text = wire::text::decode(bytes).into_owned();
    // A mark also turns up in mid-file, where files were joined, and no-break spaces come with
    // text copied from a web page.
    for (from, to) in [("\r\n", "\n"), ("\r", "\n"), ("\u{feff}", ""), ("\u{a0}", " ")] {
        if text.contains(from) {
            text = text.replace(from, to);
        }
    }
    // Windows' `copy` ends a joined file with Ctrl-Z.
    text.truncate(text.trim_end_matches('\u{1a}').len());
    match text.split_once('\0') {
        Some((before, _)) => Err(Unreadable::Binary { line: before.matches('\n').count() + 1 }),
        None => Ok(text),
    }
}

/// What makes `value` unfit to be any rule, key or setting, with the fix.
pub fn flaw(value: &str) -> Option<String> {
    if value.len() > bounds::VALUE_BYTES {
        return Some(format!(
            "this value is longer than the limit of {} KiB; shorten or split it",
            bounds::VALUE_BYTES >> 10
        ));
    }
    value.chars().find_map(|c| match c {
        '\n' | '\t' => None,
        char::REPLACEMENT_CHARACTER => Some("this line is not valid UTF-8; save the file as UTF-8".into()),
        c if c.is_control() || misleads(c) => Some(format!(
            "this value holds the invisible character U+{:04X}; type it again, with any backslash in single quotes",
            u32::from(c)
        )),
        _ => None,
    })
}

/// Whether it hides in a line, or reorders or breaks it. Joiners are allowed: names in some scripts need them.
fn misleads(c: char) -> bool {
    matches!(c, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
