//! Why a command could not be confined.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The flags contradict each other or the policy.
    #[error("{0}")]
    Usage(String),
    /// Some part cannot be set up. The text names it, and the remedy where there is one.
    #[error("{0}")]
    Unavailable(String),
    /// The image has no such program.
    #[error("{0}")]
    NotFound(String),
}

impl Error {
    pub(super) fn remedy(self, remedy: &str) -> Self {
        Self::Unavailable(format!("{self}. {remedy}"))
    }
}

pub(super) trait Context<T> {
    /// Puts `what` failed in front of the cause.
    fn context(self, what: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Unavailable(format!("{what}: {cause}")))
    }
}
