//! Errors and warnings: where, why, and what to do.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::bounds;
use crate::wire::text::printable;

/// One error or warning. Its message gives the cause and the fix on one line, safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Diagnostic {
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
    /// It advises on whom to serve, which means nothing where one sandbox is the only client.
    #[serde(skip)]
    pub about_clients: bool,
}

/// A line of a file, a whole file, or a flag.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Place {
    pub file: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}

/// Everything that stops a policy from loading.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Errors {
    pub errors: Vec<Diagnostic>,
    /// There were more than [`bounds::ERRORS`].
    pub truncated: bool,
}

impl Diagnostic {
    pub fn new(place: Place, message: impl fmt::Display) -> Self {
        Self { place, message: printable(&message.to_string()).into_owned(), about_clients: false }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)
    }
}

impl Place {
    /// Reads the place in a rule's `source`, which is `FILE:LINE`.
    pub fn of_source(source: &str) -> Self {
        let (file, line) = source.rsplit_once(':').unwrap_or((source, ""));
        Self { line: line.parse().ok(), ..Self::whole(file) }
    }

    pub fn whole(file: &str) -> Self {
        Self { file: printable(file).into(), line: None }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => self.file.fmt(f),
        }
    }
}

impl Errors {
    pub(super) fn push(&mut self, place: Place, message: impl fmt::Display) {
        if self.errors.len() >= bounds::ERRORS {
            self.truncated = true;
            return;
        }
        // An alias or a shared list brings the same mistake up once for each use.
        let error = Diagnostic::new(place, message);
        if !self.errors.contains(&error) {
            self.errors.push(error);
        }
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.errors.as_slice(), self.truncated) {
            ([only], _) => return only.fmt(f),
            (all, false) => write!(f, "{} errors:", all.len())?,
            (first, true) => write!(f, "the first {} errors:", first.len())?,
        }
        self.errors.iter().try_for_each(|error| write!(f, "\n{error}"))
    }
}

impl std::error::Error for Errors {}

/// Drops repeats, and puts the rest in the order of reading: files as they first appear, then by line.
pub(super) fn tidy(diagnostics: &mut Vec<Diagnostic>) {
    let mut seen = HashSet::new();
    diagnostics.retain(|diagnostic| seen.insert(diagnostic.clone()));
    let mut files = HashMap::new();
    for diagnostic in &*diagnostics {
        let next = files.len();
        files.entry(diagnostic.place.file.clone()).or_insert(next);
    }
    diagnostics.sort_by_key(|diagnostic| (files.get(&diagnostic.place.file).copied(), diagnostic.place.line));
}

pub(super) const NOT_SHOWN: &str = "(not shown)";

/// The user's text in backticks, unless it could be a secret pasted in the wrong place. The errors
/// of a failed reload go to the log.
pub(super) fn quoted(text: &str) -> String {
    let mixed = |word: &str| word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit());
    let token = text.split(['.', ':', '/', ' ']).any(|word| word.len() > 24 || mixed(word));
    if token || text.len() > 64 || text.contains(['@', '=', '?']) {
        return NOT_SHOWN.into();
    }
    format!("`{text}`")
}

/// The candidate that `word` is most likely a misspelling of.
pub(super) fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORD: usize = 40;
    if word.len() > LONGEST_WORD {
        return None;
    }
    let word = word.to_ascii_lowercase();
    let distance = |candidate: &str| {
        let edits = strsim::damerau_levenshtein(&word, candidate);
        let shares_a_start = word.len() >= 3 && (candidate.starts_with(&word) || word.starts_with(candidate));
        (edits <= (word.len() / 3).max(1) || shares_a_start).then_some(edits)
    };
    let near = candidates.into_iter().filter_map(|candidate| Some((distance(candidate)?, candidate)));
    near.min_by_key(|&(edits, _)| edits).map(|(_, candidate)| candidate)
}
