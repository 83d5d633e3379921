//! The body of a fetch, written afresh from the lines that git's protocol knows.
//!
//! See gitprotocol-pack(5) and gitprotocol-v2(5).

use std::collections::BTreeSet;

use super::Malformed;
use super::packet::{DELIMITER, FLUSH, is_object_id, packet, payload_length};

const MAX_LINE: usize = 1024;
/// These are whole lines in version 2. Some are also the capabilities that follow a `want` in version 0.
const KEYWORDS: &[&str] = &[
    "allow-reachable-sha1-in-want",
    "allow-tip-sha1-in-want",
    "command=bundle-uri",
    "command=fetch",
    "command=ls-refs",
    "command=object-info",
    "deepen-not",
    "deepen-relative",
    "deepen-since",
    "done",
    "filter",
    "include-tag",
    "multi_ack",
    "multi_ack_detailed",
    "no-done",
    "no-progress",
    "object-format=sha1",
    "object-format=sha256",
    "ofs-delta",
    "peel",
    "shallow",
    "side-band",
    "side-band-64k",
    "sideband-all",
    "size",
    "symrefs",
    "thin-pack",
    "unborn",
    "wait-for-done",
];
/// The client says these of itself, in words of its choice, and a fetch works without them.
const LEFT_OUT: &[&str] = &["agent=", "promisor-remote=", "server-option=", "session-id="];

/// A request to `git-upload-pack` or `git-upload-archive`.
#[derive(Default)]
pub struct Fetch {
    pub body: Vec<u8>,
    /// What it holds besides keywords and object ids, such as the names of branches.
    pub texts: BTreeSet<String>,
}

impl Fetch {
    pub fn parse(mut body: &[u8]) -> Result<Self, Malformed> {
        let mut fetch = Self::default();
        while !body.is_empty() {
            let (digits, rest) = body.split_first_chunk::<4>().ok_or(Malformed)?;
            body = rest;
            if digits == FLUSH || digits == DELIMITER {
                fetch.body.extend_from_slice(digits);
                continue;
            }
            let (line, rest) = body.split_at_checked(payload_length(digits)?).ok_or(Malformed)?;
            body = rest;
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            fetch.add(str::from_utf8(line).ok().filter(|line| line.len() <= MAX_LINE).ok_or(Malformed)?)?;
        }
        Ok(fetch)
    }

    fn add(&mut self, line: &str) -> Result<(), Malformed> {
        if LEFT_OUT.iter().any(|start| line.starts_with(start)) {
            return Ok(());
        }
        let known = match line.split_once(' ') {
            None if KEYWORDS.contains(&line) => line.to_owned(),
            Some((kind @ ("want" | "have" | "shallow" | "oid"), rest)) => with_object_id(kind, rest)?,
            Some(("ref-prefix" | "want-ref" | "deepen-not", name)) => {
                self.texts.insert(short_name(name).to_owned());
                line.to_owned()
            }
            Some(("deepen" | "deepen-since" | "filter" | "packfile-uris" | "argument", value)) => {
                self.texts.insert(value.to_owned());
                line.to_owned()
            }
            _ => return Err(Malformed),
        };
        self.body.extend(packet(&[known.as_bytes(), b"\n"]));
        Ok(())
    }
}

/// A capability that is not known is left out, as a client that does not know it would.
fn with_object_id(kind: &str, rest: &str) -> Result<String, Malformed> {
    let mut words = rest.split(' ');
    let id = words.next().filter(|id| is_object_id(id.as_bytes())).ok_or(Malformed)?;
    let mut line = format!("{kind} {}", id.to_ascii_lowercase());
    let asked: Vec<_> = words.collect();
    for capability in KEYWORDS.iter().filter(|known| asked.contains(known)) {
        line.extend([" ", capability]);
    }
    Ok(line)
}

/// git asks for a name in each of the places where it could be (gitrevisions(7)).
fn short_name(name: &str) -> &str {
    let name = name.strip_suffix("/HEAD").unwrap_or(name);
    let places = ["refs/heads/", "refs/tags/", "refs/remotes/", "refs/"];
    places.iter().find_map(|place| name.strip_prefix(place)).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(lines: &[&str]) -> Vec<u8> {
        let packet = |line: &&str| match *line {
            "0000" | "0001" => line.as_bytes().to_vec(),
            line => packet(&[line.as_bytes(), b"\n"]),
        };
        lines.iter().flat_map(packet).collect()
    }

    #[test]
    fn what_the_client_says_of_itself_is_left_out_and_its_names_are_found() {
        let names = ["ref-prefix refs/heads/topic", "ref-prefix refs/remotes/topic/HEAD", "ref-prefix HEAD"];
        let sent = [&["command=ls-refs", "agent=git/data", "0001", "peel"], &names[..], &["0000"]].concat();
        let fetch = Fetch::parse(&body(&sent)).expect("a fetch");
        assert_eq!(fetch.body, body(&[&["command=ls-refs", "0001", "peel"], &names[..], &["0000"]].concat()));
        assert_eq!(Vec::from_iter(fetch.texts), ["HEAD", "topic"]);

        let id = "a".repeat(40);
        let sent =
            body(&[&format!("want {} thin-pack agent=data ofs-delta", id.to_uppercase()), "0000", "done"]);
        let known = body(&[&format!("want {id} ofs-delta thin-pack"), "0000", "done"]);
        assert_eq!(Fetch::parse(&sent).map(|fetch| fetch.body), Ok(known));
    }

    #[test]
    fn anything_else_is_malformed() {
        let long = format!("filter {}", "a".repeat(MAX_LINE));
        for sent in [b"data".to_vec(), b"0009don".to_vec(), b"000000".to_vec()] {
            assert!(Fetch::parse(&sent).is_err());
        }
        for line in ["data", "have data", "command=push", "done data", &long] {
            assert!(Fetch::parse(&body(&[line])).is_err(), "{line}");
        }
    }
}
