//! What an import has to tell its user.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use crate::config::{Diagnostic, Errors, Place};

/// A way in which the policy differs from the configuration.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub kind: Kind,
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A pattern, or a part of one, that matched nothing.
    Dead,
    /// A pattern that allowed more than it seems to.
    Loose,
    /// Something that the other proxy obeyed and the policy lacks.
    NotCarriedOver,
    /// Something that works another way in outgate.
    Changed,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Dead => "dead",
            Kind::Loose => "loose",
            Kind::NotCarriedOver => "not carried over",
            Kind::Changed => "changed",
        };
        write!(f, "{}: {kind}: {}", self.diagnostic.place, self.diagnostic.message)
    }
}

/// What has been found so far, and the file that is being read.
pub struct Findings {
    /// The other proxy's name.
    pub proxy: &'static str,
    pub file: Place,
    pub notes: Vec<Note>,
    pub errors: Errors,
}

impl Findings {
    pub fn new(proxy: &'static str, file: &str) -> Self {
        Self { proxy, file: Place::whole(file), notes: Vec::new(), errors: Errors::default() }
    }

    pub fn note(&mut self, kind: Kind, line: impl Into<Option<usize>>, message: impl fmt::Display) {
        self.note_at(kind, &Place { line: line.into(), ..self.file.clone() }, message);
    }

    pub fn note_at(&mut self, kind: Kind, place: &Place, message: impl fmt::Display) {
        self.notes.push(Note { kind, diagnostic: Diagnostic::new(place.clone(), message) });
    }

    pub fn refuse(&mut self, line: impl Into<Option<usize>>, message: impl fmt::Display) {
        self.refuse_at(&Place { line: line.into(), ..self.file.clone() }, message);
    }

    pub fn refuse_at(&mut self, place: &Place, message: impl fmt::Display) {
        self.errors.push(place.clone(), message);
    }

    pub fn has_refused(&self) -> bool {
        !self.errors.errors.is_empty()
    }

    /// Each note once, in the order of reading: files as they first appear, then by line.
    pub fn finish(mut self) -> Result<Vec<Note>, Errors> {
        if self.has_refused() {
            return Err(self.errors);
        }
        let mut seen = HashSet::new();
        let mut files = HashMap::new();
        self.notes.retain(|note| seen.insert(note.diagnostic.clone()));
        self.notes.sort_by_cached_key(|note| {
            let Place { file, line } = &note.diagnostic.place;
            let next = files.len();
            (*files.entry(file.clone()).or_insert(next), line.unwrap_or(usize::MAX))
        });
        Ok(self.notes)
    }
}
