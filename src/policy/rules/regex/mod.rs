//! Rules that are regexes.
//!
//! Most are an exact name or a suffix in disguise. Those become [`Key`]s and are never compiled. The rest
//! are compiled when a name first comes close to matching, so that loading costs no more than parsing.

mod advice;
mod branch;
mod lint;
mod parse;
mod tree;

use std::sync::{Arc, OnceLock};

use regex::bytes;

use super::key::{Key, Reach};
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

/// Compiles text that [`Regex::parse`] has accepted, and so found valid and small.
fn compile(text: &str) -> bytes::Regex {
    bytes::RegexBuilder::new(text)
        .case_insensitive(true)
        .unicode(false)
        .size_limit(usize::MAX)
        .dfa_size_limit(DFA_CACHE)
        .build()
        .expect("the regex was checked when its rule was loaded")
}
