//! Rules that are regexes.
//!
//! Most are an exact name or a suffix in disguise. Those become [`Key`]s and are never compiled. The rest
//! are compiled when a name first comes close to matching, so that loading costs no more than parsing.

mod advice;
mod branch;
mod lint;
mod tree;

use std::sync::{Arc, OnceLock};

use regex::bytes;

use self::branch::Branch;
use self::tree::Tree;
pub(super) use self::tree::{MAX_DEPTH, MAX_LENGTH, MAX_SIZE};
use super::key::{Chars, Key, Reach};
use super::{RuleError, RuleWarning};
use crate::wire::Name;

/// Bytes of lazy DFA, for each regex and thread that runs it.
const DFA_CACHE: usize = 64 << 10;

/// An anchored regex over names, which ignores case.
#[derive(Clone, Debug)]
pub struct Regex(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    text: Box<str>,
    /// The branches that a look-up settles.
    keys: Vec<Key>,
    /// For each other branch, pieces of text that all its names hold.
    clues: Vec<Vec<String>>,
    compiled: OnceLock<bytes::Regex>,
}

impl Regex {
    pub(super) fn parse(text: &str) -> Result<(Self, Vec<RuleWarning>), RuleError> {
        if let Some(keys) = common_form(text) {
            return Ok((Self::new(text, keys, Vec::new()), Vec::new()));
        }
        let tree = Tree::parse(text).map_err(|error| advice::for_syntax(text, error))?;
        let branches = Branch::all(&tree.root);
        let warnings = lint::check(&tree, &branches)?;
        let (mut keys, mut clues) = (Vec::new(), Vec::new());
        for branch in &branches {
            match branch.key() {
                Some(key) => keys.push(key),
                None => clues.push(branch.clues()),
            }
        }
        Ok((Self::new(text, keys, clues), warnings))
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub(super) fn matches(&self, name: &Name) -> bool {
        let Inner { text, keys, clues, compiled } = &*self.0;
        let is_close = |clues: &Vec<String>| clues.iter().all(|clue| name.as_str().contains(clue));
        keys.iter().any(|key| key.matches(name))
            || (clues.iter().any(is_close)
                && compiled.get_or_init(|| compile(text)).is_match(name.as_str().as_bytes()))
    }

    pub(super) fn is_wildcard(&self) -> bool {
        !self.0.clues.is_empty() || self.0.keys.iter().any(|key| key.reach != Reach::Itself)
    }

    pub(super) fn weight(&self) -> usize {
        // `(^|\.)example\.com$` has two keys, and is no heavier than `.example.com`.
        (self.0.keys.len() + self.0.clues.len()).saturating_sub(1).max(1)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys.iter().filter(|key| key.reach == Reach::Itself).map(|key| &key.domain)
    }

    pub(super) fn keys(&self) -> &[Key] {
        &self.0.keys
    }

    pub(super) fn clues(&self) -> &[Vec<String>] {
        &self.0.clues
    }

    fn new(text: &str, keys: Vec<Key>, clues: Vec<Vec<String>>) -> Self {
        Self(Arc::new(Inner { text: text.into(), keys, clues, compiled: OnceLock::new() }))
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Regex {}

/// Reads the forms that long lists are made of, several times as fast as the regex parser would.
fn common_form(text: &str) -> Option<Vec<Key>> {
    const BELOW: Reach = Reach::Below(Chars::ALL);
    const NO_UNDERSCORE: Reach = Reach::Below(Chars::of("abcdefghijklmnopqrstuvwxyz0123456789.-"));
    const FORMS: [(&str, &[Reach]); 7] = [
        (r"^[a-z0-9.-]+\.", &[NO_UNDERSCORE]),
        (r"^(.*\.)?", &[Reach::Itself, BELOW]),
        (r"(^|\.)", &[Reach::Itself, BELOW]),
        (r"^.+\.", &[BELOW]),
        (r"^.*\.", &[BELOW]),
        (r"\.", &[BELOW]),
        ("^", &[Reach::Itself]),
    ];
    let body = text.strip_suffix('$')?;
    let (escaped, reaches) =
        FORMS.iter().find_map(|(start, reaches)| Some((body.strip_prefix(start)?, reaches)))?;
    let mut name = String::with_capacity(escaped.len());
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        name.push(match character {
            '\\' => characters.next().filter(|escaped| *escaped == '.')?,
            '.' => return None,
            other => other,
        });
    }
    let domain = branch::exact_name(&name)?;
    Some(reaches.iter().map(|&reach| Key { domain: domain.clone(), reach }).collect())
}

/// Compiles text that [`Tree::parse`] has accepted, and so found valid and small.
fn compile(text: &str) -> bytes::Regex {
    bytes::RegexBuilder::new(text)
        .case_insensitive(true)
        .unicode(false)
        .size_limit(usize::MAX)
        .dfa_size_limit(DFA_CACHE)
        .build()
        .expect("the regex was checked when its rule was loaded")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_common_form_gives_the_keys_that_the_parser_would() {
        for start in [r"^[a-z0-9.-]+\.", r"^(.*\.)?", r"(^|\.)", r"^.+\.", r"^.*\.", r"\.", "^"] {
            let text = format!(r"{start}A-1\.test$");
            let tree = Tree::parse(&text).unwrap();
            let parsed: Vec<_> = Branch::all(&tree.root).iter().map(|branch| branch.key().unwrap()).collect();
            assert_eq!(common_form(&text), Some(parsed), "{text}");
        }
    }
}
