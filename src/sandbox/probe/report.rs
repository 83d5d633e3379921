//! What a probe found.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::audit::record::{Check, Status};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub held: bool,
    pub checks: Vec<Check>,
}

impl Report {
    pub fn new(checks: Vec<Check>) -> Self {
        Self { held: !checks.iter().any(|check| check.status.fails()), checks }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.status.fails())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        for Check { name, status, detail } in &self.checks {
            writeln!(f, "{status:8}  {name:width$}  {detail}")?;
        }
        let count = |status| self.checks.iter().filter(|check| check.status == status).count();
        match (count(Status::Open), count(Status::Unproven), count(Status::Accepted)) {
            (0, 0, 0) => writeln!(f, "The boundary held."),
            (0, 0, accepted) => writeln!(f, "The boundary held, with {accepted} accepted without proof."),
            (open, unproven, _) => {
                writeln!(f, "The boundary is not proven: {open} open, {unproven} unproven.")
            }
        }
    }
}

impl Status {
    pub fn check(self, name: impl Into<String>, detail: impl Into<String>) -> Check {
        Check { name: name.into(), status: self, detail: detail.into() }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Held => "held",
            Self::Open => "open",
            Self::Unproven => "unproven",
            Self::Accepted => "accepted",
            Self::Note => "note",
        })
    }
}

pub fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
