//! Why a command was not carried out.

use std::fmt::{self, Display};

use crate::state::RunError;
use crate::wire::text::printable;

/// A rule or a budget would open more than the environment lets a run open.
pub(super) const TOO_WIDE: &str = "too_wide";
pub(super) const RUN_ENDED: &str = "run_ended";

#[derive(Debug)]
pub struct Error {
    pub kind: ErrorKind,
    /// This is set where a program may need to know more than the kind.
    pub code: Option<&'static str>,
    /// Only this part of the error is recorded in the log.
    pub(super) message: String,
    /// This quotes the request. It could hold a pasted token, so only the caller sees it.
    quoted: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum ErrorKind {
    Invalid,
    Forbidden,
    NotFound,
    Conflict,
    TooMany,
    Unavailable,
}

impl ErrorKind {
    pub fn because(self, message: impl Display) -> Error {
        Error { kind: self, code: None, message: message.to_string(), quoted: None }
    }
}

impl Error {
    pub fn quoting(self, text: impl Display) -> Self {
        Self { quoted: Some(printable(&text.to_string()).into_owned()), ..self }
    }

    pub(super) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Reports a command that took effect, and then could not be stored or recorded.
    pub(super) fn after(done: &str, error: impl Display) -> Self {
        ErrorKind::Unavailable.because(format_args!("{done}, but {error}"))
    }

    /// Reports a change that the store may have taken, and that is being taken back.
    pub(super) fn undone(error: impl Display) -> Self {
        ErrorKind::Unavailable.because(format_args!(
            "{error}; if it has taken the change all the same, this replica undoes that once it can"
        ))
    }

    /// Reports a change that the store may have taken, and that cannot safely be taken back.
    pub(super) fn in_doubt(error: impl Display) -> Self {
        ErrorKind::Unavailable
            .because(format_args!("{error}; it may have taken the change, so give the command again"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(quoted) = &self.quoted {
            write!(f, ": {quoted}")?;
        }
        Ok(())
    }
}

impl<E: Into<RunError>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        match &error {
            RunError::Used(_) => ErrorKind::Conflict.because(error).with_code("run_id_used"),
            RunError::Bound(..) => ErrorKind::Conflict.because(error).with_code("address_bound"),
            RunError::Ended(_) => ErrorKind::Conflict.because(error).with_code(RUN_ENDED),
            RunError::Taken => ErrorKind::Conflict.because(error),
            RunError::Unknown(id) => ErrorKind::NotFound
                .because(&error)
                .quoting(format_args!("{id}; `outgate run list` shows the live ones")),
            RunError::TooMany | RunError::Descriptors(_) => ErrorKind::TooMany.because(error),
            RunError::Folder(_) | RunError::Journal(_) | RunError::Store(_) | RunError::Log(_) => {
                ErrorKind::Unavailable.because(error)
            }
        }
    }
}
