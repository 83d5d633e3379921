//! Finding the links in a registry's listing of a package, as it streams past.

use std::sync::LazyLock;

use json_event_parser::{JsonEvent, LowLevelJsonParser};
use regex::bytes::Regex;

/// A JSON string must be held whole to be read. The longest in a listing is its README.
const MAX_HELD: usize = 1 << 20;
const MAX_DEPTH: usize = 256;
/// An attribute that is split between two pieces is found if it is no longer than this.
const MAX_ATTRIBUTE: usize = 8 << 10;

static HREF: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i-u)\shref\s*=\s*(?:"[^"]*"|'[^']*')"#).expect("the pattern is valid"));

/// The keys that lead to a link in a JSON listing. `*` stands for any key, and for any place in a list.
pub type KeyPath = &'static [&'static str];

pub struct LinkFinder {
    /// These bytes are the start of something that has not ended yet.
    held: Vec<u8>,
    syntax: Syntax,
}

/// The rest of the listing cannot be searched.
#[derive(Debug, PartialEq)]
pub struct Unreadable;

enum Syntax {
    Html,
    Json(JsonWalk),
}

struct JsonWalk {
    parser: LowLevelJsonParser,
    links: &'static [KeyPath],
    /// For each open object or list, the key of its current member, if any of `links` has that key.
    keys: Vec<Option<&'static str>>,
}

impl LinkFinder {
    pub fn in_html() -> Self {
        Self { held: Vec::new(), syntax: Syntax::Html }
    }

    /// A package's author writes most of its listing, so only the values at `links` count.
    pub fn in_json(links: &'static [KeyPath]) -> Self {
        let parser = LowLevelJsonParser::new().with_max_stack_size(MAX_DEPTH);
        Self { held: Vec::new(), syntax: Syntax::Json(JsonWalk { parser, links, keys: Vec::new() }) }
    }

    /// Calls `found` with each link that ends in this piece.
    pub fn read(&mut self, piece: &[u8], found: &mut dyn FnMut(&str)) -> Result<(), Unreadable> {
        self.held.extend_from_slice(piece);
        let used = match &mut self.syntax {
            Syntax::Html => read_html(&self.held, found),
            Syntax::Json(walk) => walk.read(&self.held, found)?,
        };
        self.held.drain(..used);
        if self.held.len() > MAX_HELD { Err(Unreadable) } else { Ok(()) }
    }
}

impl JsonWalk {
    /// Gives the number of bytes that it has used.
    fn read(&mut self, bytes: &[u8], found: &mut dyn FnMut(&str)) -> Result<usize, Unreadable> {
        let mut used = 0;
        loop {
            let step = self.parser.parse_next(&bytes[used..], false);
            used += step.consumed_bytes;
            let Some(event) = step.event else { return Ok(used) };
            match event.or(Err(Unreadable))? {
                JsonEvent::StartObject | JsonEvent::StartArray => self.keys.push(None),
                JsonEvent::EndObject | JsonEvent::EndArray => _ = self.keys.pop(),
                JsonEvent::ObjectKey(key) => self.enter(&key),
                JsonEvent::String(link) if self.is_at_link() => found(&link),
                _ => {}
            }
        }
    }

    fn enter(&mut self, key: &str) {
        let known = self.links.iter().copied().flatten().copied().find(|known| *known == key);
        if let Some(current) = self.keys.last_mut() {
            *current = known;
        }
    }

    fn is_at_link(&self) -> bool {
        let fits = |(wanted, key): (&&str, &Option<&str>)| *wanted == "*" || *key == Some(wanted);
        self.links.iter().any(|link| link.len() == self.keys.len() && link.iter().zip(&self.keys).all(fits))
    }
}

/// Gives the number of bytes that it has used.
fn read_html(bytes: &[u8], found: &mut dyn FnMut(&str)) -> usize {
    let mut used = 0;
    for attribute in HREF.find_iter(bytes) {
        used = attribute.end();
        if let Some(link) = value_of(attribute.as_bytes()) {
            found(&link);
        }
    }
    used.max(bytes.len().saturating_sub(MAX_ATTRIBUTE))
}

fn value_of(attribute: &[u8]) -> Option<String> {
    let (_, quoted) = str::from_utf8(attribute).ok()?.split_once('=')?;
    let quoted = quoted.trim_ascii_start();
    Some(html_escape::decode_html_entities(quoted.get(1..quoted.len() - 1)?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links(mut finder: LinkFinder, listing: &str, piece: usize) -> Vec<String> {
        let mut links = Vec::new();
        for piece in listing.as_bytes().chunks(piece) {
            assert_eq!(finder.read(piece, &mut |link| links.push(link.to_owned())), Ok(()));
        }
        links
    }

    #[test]
    fn only_a_value_at_a_links_place_is_one_however_the_listing_is_split() {
        let listing = r#"{"readme": "\"tarball\": \"/no\"", "tarball": "/no", "versions": {
            "1.0.0": {"config": {"dist": {"tarball": "/no"}}, "dist": {"size": 1, "tarball": "\/a.tgz"}},
            "dist": {"dist": {"signatures": [{"tarball": "/no"}], "tarball": "/b.tgz"}}}}"#;
        for piece in [1, 7, listing.len()] {
            let finder = LinkFinder::in_json(&[&["versions", "*", "dist", "tarball"]]);
            assert_eq!(links(finder, listing, piece), ["/a.tgz", "/b.tgz"]);
        }
    }

    #[test]
    fn a_pages_links_are_found_however_it_is_split() {
        let page = "<a data-requires-python=\">=3\" href=\"a.whl?b=1&amp;c=2#sha256=0\">a</a>\n<A\nHREF = '../b&#43;.zip'>";
        for piece in [1, 7, page.len()] {
            assert_eq!(links(LinkFinder::in_html(), page, piece), ["a.whl?b=1&c=2#sha256=0", "../b+.zip"]);
        }
    }

    #[test]
    fn a_string_without_end_is_not_held_for_ever() {
        let mut finder = LinkFinder::in_json(&[]);
        assert_eq!(finder.read(&[&b"\""[..], &vec![b'a'; MAX_HELD]].concat(), &mut |_| {}), Err(Unreadable));
    }
}
