//! A request's path and query, read in every way that an origin might read them.
//!
//! The target is always passed on byte for byte, so nothing here repairs one. A path that some
//! server would resolve to another place is refused, and a segment that some server would split is
//! marked, so that a rule can refuse to vouch for it.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// Bounds the work of matching. Real paths have a few dozen segments at most.
const MAX_SEGMENTS: usize = 256;
/// Each server in a chain may decode once. No honest client encodes this often.
const MAX_LAYERS: usize = 4;

/// Characters that Unicode normalisation or a Windows code page turns into path syntax.
const LOOK_ALIKES: &[(&str, &str)] = &[
    ("\u{2024}", "."),
    ("\u{2025}", ".."),
    ("\u{fe30}", ".."),
    ("\u{fe52}", "."),
    ("\u{ff0e}", "."),
    ("\u{2044}", "/"),
    ("\u{2215}", "/"),
    ("\u{ff0f}", "/"),
    ("\u{2216}", "\\"),
    ("\u{fe68}", "\\"),
    ("\u{ff3c}", "\\"),
    ("\u{ff05}", "%"),
    ("\u{ff1b}", ";"),
    ("\u{ff1f}", "?"),
];

/// A path with no dot segment under any reading. It has no `Debug`, since paths stay out of logs.
pub struct Path<'a> {
    segments: Vec<Segment<'a>>,
}

/// What stands between two literal slashes.
pub struct Segment<'a> {
    text: Cow<'a, [u8]>,
    /// The text with every layer of encoding removed, where that is something else.
    deepest: Option<Vec<u8>>,
}

/// Why a path cannot be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPath {
    #[error("a path must start with '/' and have no '#'")]
    Form,
    #[error("a path may not have a '.' or '..' segment, however it is encoded")]
    DotSegment,
    #[error("a path may not have control characters, or encodings that servers read differently")]
    Encoding,
    #[error("a path may have {MAX_SEGMENTS} segments")]
    TooLong,
}

impl<'a> Path<'a> {
    /// Parses a path without its query: see [`split`].
    pub fn parse(path: &'a str) -> Result<Self, InvalidPath> {
        let rest = path.strip_prefix('/').filter(|rest| !rest.contains('#')).ok_or(InvalidPath::Form)?;
        let mut segments = Vec::new();
        for raw in rest.split('/') {
            if segments.len() == MAX_SEGMENTS {
                return Err(InvalidPath::TooLong);
            }
            segments.push(Segment::parse(raw.as_bytes())?);
        }
        Ok(Self { segments })
    }

    /// Gives the segments, of which there is at least one: `/` has one empty segment.
    pub fn segments(&self) -> &[Segment<'a>] {
        &self.segments
    }
}

impl<'a> Segment<'a> {
    /// Decoded once, as RFC 3986 reads it.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Whether decoding again would reveal a delimiter that `text` does not show.
    pub fn hides_delimiter(&self) -> bool {
        let count = |text: &[u8]| text.iter().filter(|&&byte| is_delimiter(byte)).count();
        self.deepest.as_ref().is_some_and(|deepest| count(deepest) != count(&self.text))
    }

    /// Whether every server takes this for exactly one segment.
    pub fn is_single(&self) -> bool {
        !self.text.is_empty() && !self.deepest().iter().copied().any(is_delimiter)
    }

    /// Whether every server also agrees on its spelling.
    pub fn is_plain(&self) -> bool {
        self.deepest.is_none() && self.is_single()
    }

    /// The segments that the most eager server would find here.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.deepest().split(|byte| matches!(byte, b'/' | b'\\')).map(|piece| {
            // Servlet containers drop `;parameters`, and a second parse ends at `?` or `#`.
            piece.split(|&byte| is_delimiter(byte)).next().unwrap_or_default().trim_ascii()
        })
    }

    fn deepest(&self) -> &[u8] {
        self.deepest.as_deref().unwrap_or(&self.text)
    }

    fn parse(raw: &'a [u8]) -> Result<Self, InvalidPath> {
        let text = Cow::from(percent_decode(raw));
        let segment = Self { deepest: peel(&text)?, text };
        if is_disputed(segment.deepest()) {
            return Err(InvalidPath::Encoding);
        }
        // Windows ignores trailing dots and spaces, so `...` and `.. .` count too.
        let is_dots = |piece: &[u8]| !piece.is_empty() && piece.iter().all(|byte| b". ".contains(byte));
        if segment.pieces().any(is_dots) {
            return Err(InvalidPath::DotSegment);
        }
        Ok(segment)
    }
}

/// Splits a target in origin form into its path and its query.
pub fn split(target: &str) -> (&str, &str) {
    target.split_once('?').unwrap_or((target, ""))
}

/// Whether some server ends a segment, or the whole path, at this byte.
pub fn is_delimiter(byte: u8) -> bool {
    matches!(byte, b'/' | b'\\' | b';' | b'?' | b'#')
}

/// Each name and value in a query, decoded. Older frameworks also split at `;`.
pub fn parameters(query: &str) -> impl Iterator<Item = (Cow<'_, [u8]>, Cow<'_, [u8]>)> {
    query.split(['&', ';']).filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (percent_decode(name.as_bytes()).into(), percent_decode(value.as_bytes()).into())
    })
}

/// Removes the layers of encoding below the first. `None` if there are none.
fn peel(text: &[u8]) -> Result<Option<Vec<u8>>, InvalidPath> {
    if text.is_ascii() && !text.contains(&b'%') {
        return Ok(None);
    }
    let mut deepest: Option<Vec<u8>> = None;
    for _ in 0..MAX_LAYERS {
        let current = deepest.as_deref().unwrap_or(text);
        let next: Vec<u8> = percent_decode(&fold_look_alikes(current)).collect();
        if next == current {
            return Ok(deepest);
        }
        deepest = Some(next);
    }
    Err(InvalidPath::Encoding)
}

fn fold_look_alikes(mut text: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(text.len());
    while let Some((&byte, rest)) = text.split_first() {
        let mut look_alikes = if byte.is_ascii() { &[] } else { LOOK_ALIKES }.iter();
        match look_alikes.find_map(|(from, to)| Some((text.strip_prefix(from.as_bytes())?, to))) {
            Some((rest, to)) => {
                folded.extend_from_slice(to.as_bytes());
                text = rest;
            }
            None => {
                folded.push(byte);
                text = rest;
            }
        }
    }
    folded
}

/// Control characters end or vanish from a path in some parsers. Overlong UTF-8 and IIS's `%uXXXX`
/// are other spellings of `.` and `/`.
fn is_disputed(text: &[u8]) -> bool {
    (0..text.len()).filter_map(|start| text.get(start..)).any(|rest| match rest {
        [0x00..=0x1f | 0x7f | 0xc0 | 0xc1, ..]
        | [0xe0, 0x80..=0x9f, ..]
        | [0xf0, 0x80..=0x8f, ..]
        | [0xf8 | 0xfc, 0x80, ..] => true,
        [b'%', b'u' | b'U', a, b, c, d, ..] => [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(path: &str) -> Option<InvalidPath> {
        Path::parse(path).err()
    }

    #[test]
    fn a_dot_segment_is_found_however_it_is_written() {
        for dots in [
            "..",
            ".",
            "%2e%2E",
            ".%2e",
            "%252e%252e",
            "%25252e.",
            "%%32%65%%32%65",
            "..;",
            "..;jsessionid=1",
            "..%3bx",
            "..%3f",
            "..%23",
            "..%20",
            "...",
            "a%2f..",
            "a%252f..%252fb",
            "a\\..",
            "a%5c..%5cb",
            "%ef%bc%8e%ef%bc%8e",
            "%e2%80%a5",
            "a%ef%bc%8f..",
        ] {
            assert_eq!(error(&format!("/v1/{dots}/x")), Some(InvalidPath::DotSegment), "{dots}");
            assert_eq!(error(&format!("/v1/{dots}")), Some(InvalidPath::DotSegment), "{dots}");
        }
    }

    #[test]
    fn encodings_that_servers_dispute_are_refused() {
        for text in [
            "%c0%ae%c0%ae",
            "%c1%9c",
            "%e0%80%ae",
            "%f0%80%80%ae",
            "%u002e",
            "%25u002e",
            ".%09.",
            "a%00",
            "%0a",
        ] {
            assert_eq!(error(&format!("/{text}")), Some(InvalidPath::Encoding), "{text}");
        }
        assert_eq!(error("/%252525252541"), Some(InvalidPath::Encoding));
    }

    #[test]
    fn ordinary_paths_pass() {
        for path in [
            "/",
            "/@scope%2fname",
            "/.well-known/x",
            "/compare/a...b",
            "/a..b/..c/d..",
            "/caf%C3%A9/caf%E9",
            "/100%25",
            "/50%",
            "/a;v=1/b",
            "/a//b/",
            "/torch-2.0%2Bcpu.whl",
        ] {
            assert_eq!(error(path), None, "{path}");
        }
    }

    #[test]
    fn only_origin_form_of_bounded_length_is_a_path() {
        for path in ["", "*", "a/b", "/a#b"] {
            assert_eq!(error(path), Some(InvalidPath::Form), "{path}");
        }
        assert_eq!(error(&"/a".repeat(MAX_SEGMENTS)), None);
        assert_eq!(error(&"/a".repeat(MAX_SEGMENTS + 1)), Some(InvalidPath::TooLong));
    }
}
