//! Byte ranges (RFC 9110 §14), and asking for a wider one than the client has.

use std::fmt;

use super::body::decimal;

/// The one range that a request asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Range {
    From { first: u64, last: Option<u64> },
    Suffix(u64),
}

/// The part that a 206 carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContentRange {
    pub first: u64,
    pub last: u64,
    pub total: Option<u64>,
}

/// What a client may have of the reply to a widened range.
#[derive(Debug, PartialEq)]
pub enum Narrowed {
    Part(ContentRange),
    /// The client's own range begins past the end.
    Unsatisfiable {
        total: u64,
    },
}

impl Range {
    /// `None` for another unit, several ranges, or a malformed one.
    pub fn parse(value: &[u8]) -> Option<Self> {
        let (first, last) = split(value.strip_prefix(b"bytes=")?.trim_ascii(), b'-')?;
        match (first, last) {
            (b"", length) => decimal(length).filter(|&length| length > 0).map(Self::Suffix),
            (first, b"") => Some(Self::From { first: decimal(first)?, last: None }),
            (first, last) => {
                let first = decimal(first)?;
                Some(Self::From { first, last: Some(decimal(last).filter(|&last| last >= first)?) })
            }
        }
    }

    pub fn widened(self, margin: u64) -> Self {
        // Many servers read a position as a signed number.
        let add = |number: u64| number.saturating_add(margin).min(number.max(i64::MAX as u64));
        match self {
            Self::From { first, last } => {
                Self::From { first: first.saturating_sub(margin), last: last.map(add) }
            }
            Self::Suffix(length) => Self::Suffix(add(length)),
        }
    }

    /// The part of `given` that was asked for, and that lies at least `margin` from each place where the resource was
    /// cut. `None` if that does not include the range's first byte.
    pub fn narrow(self, given: ContentRange, margin: u64) -> Option<Narrowed> {
        let (first, last) = match self {
            Self::From { first, last } => (first, last.unwrap_or(u64::MAX)),
            Self::Suffix(length) => (given.total?.saturating_sub(length), u64::MAX),
        };
        if let Some(total) = given.total.filter(|&total| first >= total) {
            return Some(Narrowed::Unsatisfiable { total });
        }
        let safe_first = if given.first == 0 { 0 } else { given.first.checked_add(margin)? };
        let reaches_end = given.total == Some(given.last + 1);
        let safe_last = if reaches_end { given.last } else { given.last.checked_sub(margin)? };
        let part = ContentRange { first, last: last.min(safe_last), total: given.total };
        (safe_first..=safe_last).contains(&first).then_some(Narrowed::Part(part))
    }
}

impl ContentRange {
    pub fn parse(value: &[u8]) -> Option<Self> {
        let (range, total) = split(value.strip_prefix(b"bytes ")?, b'/')?;
        let (first, last) = split(range, b'-')?;
        let total = if total == b"*" { None } else { Some(decimal(total)?) };
        let part = Self { first: decimal(first)?, last: decimal(last)?, total };
        (part.first <= part.last && part.last < total.unwrap_or(u64::MAX)).then_some(part)
    }

    pub fn length(self) -> u64 {
        self.last - self.first + 1
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::From { first, last: Some(last) } => write!(f, "bytes={first}-{last}"),
            Self::From { first, last: None } => write!(f, "bytes={first}-"),
            Self::Suffix(length) => write!(f, "bytes=-{length}"),
        }
    }
}

impl fmt::Display for ContentRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bytes {}-{}/", self.first, self.last)?;
        match self.total {
            Some(total) => write!(f, "{total}"),
            None => f.write_str("*"),
        }
    }
}

fn split(text: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(mark, text)?;
    Some((&text[..at], &text[at + 1..]))
}
