//! The syntax of git's settings files, read as git's `config.c` reads it.
//!
//! Includes are ordinary entries here. One kind of file is refused although git takes it: one with a NUL byte in a
//! name or a value. Git cuts the text off there, so `[core "pager\0"]` would set another key than it seems to.

use std::ops::Range;

/// Git has the same limit.
pub const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The section is in lower case. It is empty for a key that stands before any heading.
    pub section: String,
    /// Git keeps the case of `[section "Subsection"]`, and lowers that of `[section.Subsection]`.
    pub subsection: Option<Vec<u8>>,
    /// The key is in lower case.
    pub key: String,
    /// A key without `=` has none, which git takes for true.
    pub value: Option<Vec<u8>>,
    /// From the key to the end of its last line, with any comment but without the line ending. Cutting it out
    /// removes this entry and changes no other.
    pub range: Range<usize>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} is not valid in git's settings")]
pub struct SyntaxError {
    pub line: usize,
}

/// The entries, in the file's order.
pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, SyntaxError> {
    let start = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let mut reader = Reader { bytes, next: start, last: start };
    reader.entries().ok_or_else(|| {
        let line = 1 + bytes.iter().take(reader.last).filter(|&&byte| byte == b'\n').count();
        SyntaxError { line }
    })
}

/// A file from which git reads these entries, which must have come from [`parse`] or be as valid. Entries
/// without a section must come first.
pub fn write(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut heading = ("", None);
    for entry in entries {
        if heading != (&entry.section, entry.subsection.as_ref()) {
            heading = (&entry.section, entry.subsection.as_ref());
            bytes.push(b'[');
            bytes.extend(entry.section.as_bytes());
            if let Some(subsection) = &entry.subsection {
                bytes.push(b' ');
                push_quoted(&mut bytes, subsection);
            }
            bytes.extend(b"]\n");
        }
        bytes.push(b'\t');
        bytes.extend(entry.key.as_bytes());
        if let Some(value) = &entry.value {
            bytes.extend(b" = ");
            push_quoted(&mut bytes, value);
        }
        bytes.push(b'\n');
    }
    bytes
}

impl Entry {
    /// Gives the name as `git config --list` prints it, such as `remote.origin.url`.
    pub fn name(&self) -> Vec<u8> {
        let section = self.section.as_bytes();
        let key = self.key.as_bytes();
        match &self.subsection {
            Some(subsection) => [section, subsection, key].join(&b'.'),
            None if section.is_empty() => key.into(),
            None => [section, key].join(&b'.'),
        }
    }
}

fn push_quoted(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => bytes.extend([b'\\', byte]),
            b'\n' => bytes.extend(b"\\n"),
            _ => bytes.push(byte),
        }
    }
    bytes.push(b'"');
}

/// Its methods return `None` for a mistake in the syntax.
struct Reader<'a> {
    bytes: &'a [u8],
    next: usize,
    /// Where the character that was taken last begins.
    last: usize,
}

impl Reader<'_> {
    fn entries(&mut self) -> Option<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut heading = Vec::new();
        while self.next < self.bytes.len() {
            match self.take() {
                byte if is_space(byte) => {}
                b'#' | b';' => self.skip_line(),
                b'[' => heading = self.heading()?,
                byte if byte.is_ascii_alphabetic() => entries.push(self.entry(&heading, byte)?),
                _ => return None,
            }
        }
        Some(entries)
    }

    /// The section and the subsection, joined by a dot.
    fn heading(&mut self) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        let mut byte = self.take();
        while is_in_name(byte) || byte == b'.' {
            name.push(byte.to_ascii_lowercase());
            byte = self.take();
        }
        if byte == b']' && !name.is_empty() {
            return Some(name);
        }
        if !is_space(byte) {
            return None;
        }
        while is_space(byte) && byte != b'\n' {
            byte = self.take();
        }
        if byte != b'"' {
            return None;
        }
        name.push(b'.');
        loop {
            let byte = match self.take() {
                b'"' => return (self.take() == b']').then_some(name),
                b'\\' => self.take(),
                byte => byte,
            };
            if matches!(byte, b'\n' | 0) {
                return None;
            }
            name.push(byte);
        }
    }

    fn entry(&mut self, heading: &[u8], first: u8) -> Option<Entry> {
        let start = self.last;
        let mut key = String::new();
        let mut byte = first;
        while is_in_name(byte) {
            key.push(byte.to_ascii_lowercase().into());
            byte = self.take();
        }
        while matches!(byte, b' ' | b'\t') {
            byte = self.take();
        }
        let value = match byte {
            b'\n' => None,
            b'=' => Some(self.value()?),
            _ => return None,
        };
        let mut parts = heading.splitn(2, |&byte| byte == b'.');
        let section = String::from_utf8_lossy(parts.next()?).into_owned();
        Some(Entry { section, subsection: parts.next().map(Vec::from), key, value, range: start..self.last })
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        let mut is_quoted = false;
        // Spaces outside quotes count only if something follows them.
        let mut length = 0;
        loop {
            match self.take() {
                b'\n' if is_quoted => return None,
                b'\n' => break,
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_space(byte) && !is_quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.take() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                0 => return None,
                byte => value.push(byte),
            }
            length = value.len();
        }
        value.truncate(length);
        Some(value)
    }

    fn skip_line(&mut self) {
        while self.take() != b'\n' {}
    }

    /// CRLF and the end of the file both read as a line feed.
    fn take(&mut self) -> u8 {
        self.last = self.next;
        let (byte, length) = match self.bytes.get(self.next..).unwrap_or_default() {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (*byte, 1),
        };
        self.next += length;
        byte
    }
}

/// Git's own `isspace`, which knows no form feed and no vertical tab.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_has_its_parts_and_its_place() {
        let text = "\u{feff}[Core] Bare\r\n[remote \"Or\\\"igin\"]\n\turl = \" a\" b\\\n c ; note\r\n[A.B]k=";
        let entries = parse(text.as_bytes()).unwrap();
        let names: Vec<_> = entries.iter().map(|entry| String::from_utf8(entry.name()).unwrap()).collect();
        assert_eq!(names, ["core.bare", "remote.Or\"igin.url", "a.b.k"]);
        let values: Vec<_> = entries.iter().map(|entry| entry.value.as_deref()).collect();
        assert_eq!(values, [None, Some(&b" a b c"[..]), Some(b"")]);
        let places: Vec<_> = entries.iter().map(|entry| &text[entry.range.clone()]).collect();
        assert_eq!(places, ["Bare", "url = \" a\" b\\\n c ; note", "k="]);
    }

    #[test]
    fn a_mistake_or_a_nul_byte_is_refused_with_its_line() {
        for text in
            ["\n[core", "\n[core \"pager\0\"]\nx = y", "[a]\nb = c\0d", "[a]\nb = \"c\nd\"", "[a]\nb # c"]
        {
            assert_eq!(parse(text.as_bytes()), Err(SyntaxError { line: 2 }), "{text:?}");
        }
    }
}
