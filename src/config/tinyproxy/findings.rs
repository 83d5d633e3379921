//! What an import has to tell its user.

use std::fmt;

use serde::Serialize;

use crate::config::{Diagnostic, Errors, Place};

/// A way in which the policy differs from what the two files say.
#[derive(Debug, Serialize)]
pub struct Note {
    pub kind: Kind,
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A filter line, or a part of one, that allowed nothing in tinyproxy.
    Dead,
    /// A filter line that allowed more than it seems to.
    Loose,
    /// Something that tinyproxy obeyed and the policy lacks.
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
    pub file: Place,
    pub notes: Vec<Note>,
    pub errors: Errors,
}

impl Findings {
    pub fn new(file: &str) -> Self {
        Self { file: Place::whole(file), notes: Vec::new(), errors: Errors::default() }
    }

    pub fn note(&mut self, kind: Kind, line: impl Into<Option<usize>>, message: impl fmt::Display) {
        let place = Place { line: line.into(), ..self.file.clone() };
        self.notes.push(Note { kind, diagnostic: Diagnostic::new(place, message) });
    }

    pub fn refuse(&mut self, line: impl Into<Option<usize>>, message: impl fmt::Display) {
        self.errors.push(Place { line: line.into(), ..self.file.clone() }, message);
    }
}
