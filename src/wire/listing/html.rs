//! A page with a link for each file.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::bytes::Regex;

use super::member::{ListedFile, Pass};

const START_TAG: &[u8] = b"<a";
const END_TAG: &[u8] = b"</a>";

/// It also matches a link that the bytes end in, since a quoted value there may hold what looks like another.
static ANCHOR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"<a\s(?:[^<>"']|"[^"]*"|'[^']*')*(?:>[^<]*(?:</a>)?|(?:"[^"]*|'[^']*)?\z)"#));
static HREF: LazyLock<Regex> = LazyLock::new(|| attribute("href"));
static UPLOAD_TIME: LazyLock<Regex> = LazyLock::new(|| attribute("data-upload-time"));

/// Gives the number of bytes that it has used.
pub(super) fn read(bytes: &[u8], pass: &mut Pass<'_, '_>) -> usize {
    let mut used = 0;
    let mut rest = if pass.is_last { bytes.len() } else { bytes.len().saturating_sub(START_TAG.len()) };
    for anchor in ANCHOR.find_iter(bytes) {
        if anchor.end() + END_TAG.len() > bytes.len() && !pass.is_last {
            rest = anchor.start();
            break;
        }
        pass.write(&bytes[used..anchor.start()]);
        used = anchor.end();
        match file_of(anchor.as_bytes()) {
            Some(file) => pass.offer(file, anchor.as_bytes()),
            None => pass.write(anchor.as_bytes()),
        }
    }
    let end = used.max(rest);
    pass.write(&bytes[used..end]);
    end
}

fn file_of(anchor: &[u8]) -> Option<ListedFile> {
    let link = value_of(&HREF, anchor)?;
    let name = link.split(['?', '#']).next()?.rsplit('/').next()?;
    Some(ListedFile {
        id: percent_decode_str(name).decode_utf8_lossy().into_owned(),
        name: None,
        time: value_of(&UPLOAD_TIME, anchor).and_then(|time| time.parse().ok()),
        link: Some(link),
    })
}

fn value_of(attribute: &Regex, anchor: &[u8]) -> Option<String> {
    let (_, value) = str::from_utf8(attribute.find(anchor)?.as_bytes()).ok()?.split_once('=')?;
    Some(html_escape::decode_html_entities(value.trim_ascii_start().trim_matches(['"', '\''])).into_owned())
}

fn attribute(name: &str) -> Regex {
    pattern(&format!(r#"\s{name}\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'>]+)"#))
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i-u){text}")).expect("the pattern is valid")
}
