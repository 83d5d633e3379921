//! Patterns for paths, repositories and branches.

use crate::policy::wildcard::{glob, wildcard};
use crate::wire::path::{self, InvalidPath, Path, Segment};

/// `*` stands for any part of one segment, and `**` for any number of whole segments.
///
/// A path matches only if it lies inside the pattern however an origin splits it. So a segment with
/// an encoded slash, a backslash or a `;` needs a final `**`, or a pattern that spells that byte out.
#[derive(Clone, Debug)]
pub(super) struct PathPattern {
    parts: Vec<Part>,
    /// Ends in `/**`.
    open: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Segment(Vec<u8>),
    AnySegments,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidPattern {
    #[error(transparent)]
    Path(#[from] InvalidPath),
    #[error("'**' must be a whole segment, as in /v1/**; '*' stands for part of one")]
    Stars,
    #[error("'%2A' would read as a wildcard; write '*'")]
    EncodedStar,
    #[error("'{0}' is not a wildcard here; use '*' for one segment and '**' for several")]
    Foreign(char),
    #[error(
        "no path can match this; write the path as a client sends it, and end it in '**' to cover what lies below"
    )]
    MatchesNothing,
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, InvalidPattern> {
        if let Some(foreign) = text.chars().find(|&character| "{}^|".contains(character)) {
            return Err(InvalidPattern::Foreign(foreign));
        }
        if text.to_ascii_lowercase().contains("%2a") {
            return Err(InvalidPattern::EncodedStar);
        }
        let part = |segment: &Segment<'_>| match segment.text() {
            b"**" => Ok(Part::AnySegments),
            text if text.windows(2).any(|pair| pair == b"**") => Err(InvalidPattern::Stars),
            text => Ok(Part::Segment(text.to_vec())),
        };
        let mut parts = Path::parse(text)?.segments().iter().map(part).collect::<Result<Vec<_>, _>>()?;
        let open = parts.pop_if(|last| *last == Part::AnySegments).is_some();
        let pattern = Self { parts, open };
        if !pattern.matches(&Path::parse(&example_of(text))?) {
            return Err(InvalidPattern::MatchesNothing);
        }
        Ok(pattern)
    }

    pub fn matches(&self, path: &Path<'_>) -> bool {
        let is_star = |part: &Part| *part == Part::AnySegments;
        let fits = |part: &Part, segment: &Segment<'_>| match part {
            Part::Segment(pattern) => segment_matches(pattern, segment),
            Part::AnySegments => segment.is_single(),
        };
        wildcard(&self.parts, path.segments(), self.open, is_star, fits)
    }

    /// Matches the folders that the most eager server would find in a path, whatever their case.
    pub fn may_match(&self, folders: &[Vec<u8>]) -> bool {
        let mut parts = Vec::new();
        for part in &self.parts {
            match part {
                Part::Segment(text) => {
                    let pieces = text.split(|&byte| byte == b'/').filter(|piece| !piece.is_empty());
                    parts.extend(pieces.map(|piece| Some(piece.to_ascii_lowercase())));
                }
                Part::AnySegments => parts.push(None),
            }
        }
        let fits =
            |part: &Option<Vec<u8>>, folder: &Vec<u8>| part.as_ref().is_none_or(|own| glob(own, folder));
        wildcard(&parts, folders, self.open, Option::is_none, fits)
    }
}

/// What a pattern must match if it matches anything. No escape takes the letter for a digit.
pub(super) fn example_of(pattern: &str) -> String {
    pattern.replace('*', "x")
}

fn segment_matches(pattern: &[u8], segment: &Segment<'_>) -> bool {
    let text = segment.text();
    if !pattern.contains(&b'*') {
        return pattern == text;
    }
    let fits =
        |&wanted: &u8, &byte: &u8| if wanted == b'*' { !path::is_delimiter(byte) } else { wanted == byte };
    // Servers that merge slashes would skip an empty segment.
    !text.is_empty()
        && !segment.hides_delimiter()
        && wildcard(pattern, text, false, |&byte| byte == b'*', fits)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        PathPattern::parse(pattern).unwrap().matches(&Path::parse(path).unwrap())
    }

    #[test]
    fn a_path_matches_only_if_every_reading_of_it_does() {
        let cases: [(&str, &[&str], &[&str]); 8] = [
            ("/**", &["/", "/@scope%2fname", "//a;b"], &[]),
            (
                "/v1/messages",
                &["/v1/messages", "/v1/%6dessages"],
                &[
                    "/v1/messages/",
                    "/v1/Messages",
                    "/v1%2fmessages",
                    "/v1/%256dessages",
                    "/v1/messages;x",
                    "//v1/messages",
                ],
            ),
            ("/v1/models/**", &["/v1/models", "/v1/models/", "/v1/models/a%2fb/c"], &["/v1", "/v1/modelsx"]),
            (
                "/a/*/c",
                &["/a/b/c", "/a/100%25/c"],
                &[
                    "/a//c",
                    "/a/b/b/c",
                    "/a/b%2fb/c",
                    "/a/b%252fb/c",
                    "/a/b%5cb/c",
                    "/a/b%3f/c",
                    "/a/;/c",
                    "/a/b%ef%bc%8fb/c",
                ],
            ),
            ("/*.tgz", &["/a.tgz", "/a.tgz.tgz"], &["/a;.tgz", "/a%23.tgz", "/a.tgz.x"]),
            ("/@acme%2f*", &["/@acme%2Fapp"], &["/@acme%2fapp%2fx", "/@acme/app"]),
            ("/**/x/*", &["/x/a", "/x/x/x/a"], &["/a%3f/x/a", "/x/a/b"]),
            ("/a/**/b/**", &["/a/b", "/a/1/2/b/3%2f4"], &["/a/1/2"]),
        ];
        for (pattern, inside, outside) in cases {
            inside.iter().for_each(|path| assert!(matches(pattern, path), "{pattern} {path}"));
            outside.iter().for_each(|path| assert!(!matches(pattern, path), "{pattern} {path}"));
        }
    }

    /// What an origin that decodes `layers` times and resolves everything makes of a path.
    fn resolve(path: &str, layers: usize) -> Vec<String> {
        let decode = |text: String, _| percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into();
        let decoded = (0..layers).fold(path.to_owned(), decode);
        let mut resolved = Vec::new();
        for segment in decoded.split(['?', '#']).next().unwrap().split(['/', '\\']) {
            match segment.split(';').next().unwrap() {
                "" | "." => {}
                ".." => drop(resolved.pop()),
                name => resolved.push(name.to_owned()),
            }
        }
        resolved
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn glob_agrees_with_a_regex(pattern in "[ab*]{0,6}", text in "[ab]{0,8}") {
            let regex = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            prop_assert_eq!(glob(pattern.as_bytes(), text.as_bytes()), regex.is_match(&text));
        }

        #[test]
        fn no_origin_resolves_a_matching_path_to_outside(tail in r"(a|\.|/|\\|;|%|25|2e|2f|%2e|%2f|%5c|%3f){0,7}") {
            let path = format!("/in/{tail}");
            let Ok(parsed) = Path::parse(&path) else { return Ok(()) };
            for layers in 0..4 {
                let resolved = resolve(&path, layers);
                prop_assert_eq!(resolved.first().map(String::as_str), Some("in"));
                if PathPattern::parse("/in/*").unwrap().matches(&parsed) {
                    prop_assert_eq!(resolved.len(), 2);
                }
            }
        }
    }
}
