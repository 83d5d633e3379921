//! Finds the allowed name that a refused one resembles.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use super::groups::{domain, is_address};

/// The most allowed names that are compared.
pub const MAX_NAMES: usize = 10_000;
/// Shorter words are one edit from too many others.
const MIN_WORD: usize = 5;
/// A longer name is not one that somebody mistypes or imitates.
const MAX_NAME: usize = 64;

/// Cyrillic and Greek letters, and digits, beside the Latin letters that they pass for.
const DISGUISES: &str = "аеорсухіјѕһԁԛԝӏɡıοανρτικ0135";
const LETTERS: &str = "aeopcyxljshdqwlgloavptlkoles";

pub struct Lookalikes {
    names: Near,
    /// The label that was registered, such as `github`.
    words: Near,
    domains: BTreeSet<Box<str>>,
}

impl Lookalikes {
    pub fn new<'a>(allowed: impl IntoIterator<Item = &'a str>) -> Self {
        let mut index = Self { names: Near::default(), words: Near::default(), domains: BTreeSet::new() };
        for name in allowed.into_iter().filter(|name| !is_address(name)).take(MAX_NAMES) {
            index.names.insert(name, name);
            if index.domains.insert(domain(name).into()) {
                index.words.insert(first_label(domain(name)), domain(name));
            }
        }
        index
    }

    /// The allowed name or domain that `host` resembles, and in what way.
    pub fn find(&self, host: &str) -> Option<(&str, &'static str)> {
        if is_address(host) {
            return None;
        }
        match self.names.closest(host) {
            Some((name, _)) if name == host => return None,
            Some((name, 0)) => return Some((name, "differs only in look-alike characters from")),
            Some((name, _)) if first_label(name).len() >= MIN_WORD || domain(name) != domain(host) => {
                let is_long = first_label(name).len().max(first_label(domain(name)).len()) >= MIN_WORD;
                if is_long {
                    return Some((name, "is one character away from"));
                }
            }
            _ => {}
        }
        // Another host of the same owner is a sibling, not an imitation.
        let own = domain(host);
        if self.domains.contains(own) {
            return None;
        }
        if let Some(contained) = self.contained_domain(host) {
            return Some((contained, "is under another domain, but contains"));
        }
        let word = first_label(own);
        match self.words.closest(word) {
            Some((other, _)) if first_label(other) == word && word.len() >= MIN_WORD => {
                Some((other, "has a domain that differs only in its ending from"))
            }
            Some((other, _)) if first_label(other).len() >= MIN_WORD => {
                Some((other, "has a domain close to"))
            }
            _ => self
                .contained_word(host)
                .map(|other| (other, "is under another domain, but borrows the name of")),
        }
    }

    /// Finds a known domain inside a host's name, such as `github.com` in `github.com.other.test`.
    fn contained_domain(&self, host: &str) -> Option<&str> {
        let mut starts = host.match_indices('.').map(|(dot, _)| &host[..dot]);
        starts.find_map(|start| self.domains.get(domain(start)).map(Box::as_ref))
    }

    /// Finds a known word inside a host's name, such as `github` in `github-login.test` or `mygithub.test`.
    fn contained_word(&self, host: &str) -> Option<&str> {
        let parts = host.rsplit_once('.')?.0.split(['.', '-', '_']).filter(|part| part.is_ascii());
        let mut ends = parts.flat_map(|part| {
            (MIN_WORD..=part.len()).flat_map(move |length| [&part[..length], &part[part.len() - length..]])
        });
        ends.find_map(|word| self.words.exact.get(word).map(Box::as_ref))
    }
}

/// Finds a text within one edit without comparing it to each: two such texts are equal once at most
/// one character is deleted from each.
#[derive(Default)]
struct Near {
    exact: HashMap<Box<str>, Box<str>>,
    /// This maps the hash of each such deletion to an index into `entries`.
    deletions: HashMap<u64, usize>,
    entries: Vec<(String, Box<str>)>,
    hasher: RandomState,
}

impl Near {
    fn insert(&mut self, text: &str, value: &str) {
        self.exact.insert(text.into(), value.into());
        let skeleton = skeleton(text);
        for (deleted, hash) in self.hashes(&skeleton).into_iter().enumerate() {
            if deleted == 0 || !self.deletions.contains_key(&hash) {
                self.deletions.insert(hash, self.entries.len());
            }
        }
        self.entries.push((skeleton, value.into()));
    }

    /// The value of the closest text, and the number of edits apart from look-alike characters.
    fn closest(&self, text: &str) -> Option<(&str, usize)> {
        if let Some(value) = self.exact.get(text) {
            return Some((value, 0));
        }
        let skeleton = skeleton(text);
        let candidates = self.hashes(&skeleton).into_iter().filter_map(|hash| self.deletions.get(&hash));
        let distances = candidates.map(|&entry| &self.entries[entry]);
        let distances = distances.map(|(other, value)| (&**value, strsim::osa_distance(other, &skeleton)));
        distances.filter(|&(_, edits)| edits <= 1).min_by_key(|&(_, edits)| edits)
    }

    /// Hashes the text, and then the text without each of its characters in turn.
    fn hashes(&self, text: &str) -> Vec<u64> {
        if text.len() > MAX_NAME {
            return Vec::new();
        }
        let deletions = text.char_indices().map(|(at, c)| [&text[..at], &text[at + c.len_utf8()..]].concat());
        [text.to_owned()].into_iter().chain(deletions).map(|text| self.hasher.hash_one(text)).collect()
    }
}

/// Gives one spelling for all names that look the same at a glance.
fn skeleton(name: &str) -> String {
    let unmask = |character| match DISGUISES.chars().zip(LETTERS.chars()).find(|pair| pair.0 == character) {
        Some((_, letter)) => letter,
        None if character == 'i' => 'l',
        None => character,
    };
    idna::domain_to_unicode(name)
        .0
        .chars()
        .map(unmask)
        .collect::<String>()
        .replace("rn", "m")
        .replace("vv", "w")
}

fn first_label(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imitations_are_found_and_strangers_and_siblings_are_not() {
        assert_eq!(DISGUISES.chars().count(), LETTERS.chars().count());
        let index = Lookalikes::new(["github.com", "api.anthropic.com", "go.dev", "mirror.example.co.uk"]);
        let cyrillic = idna::domain_to_ascii("ɡіthub.com").unwrap();
        for (host, resembles) in [
            ("g1thub.com", "github.com"),
            (&cyrillic, "github.com"),
            ("gihtub.com", "github.com"),
            ("github.co", "github.com"),
            ("github.net", "github.com"),
            ("github.com.other.test", "github.com"),
            ("mygithub.com", "github.com"),
            ("github-login.test", "github.com"),
            ("api.anthropic.corn", "api.anthropic.com"),
            ("www.antropic.com", "anthropic.com"),
            ("miror.example.co.uk", "mirror.example.co.uk"),
        ] {
            assert_eq!(index.find(host).map(|found| found.0), Some(resembles), "{host}");
        }
        for host in
            ["github.com", "gist.github.com", "app.anthropic.com", "gitlab.com", "ho.dev", "other.co.uk"]
        {
            assert_eq!(index.find(host), None, "{host}");
        }
    }
}
