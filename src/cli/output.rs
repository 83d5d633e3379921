//! How commands print and how they end.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// A command's answer, or why it has none.
pub type Outcome = Result<ExitCode, Failure>;

/// A message for standard error, and the exit status that goes with it.
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// Bad usage or a bad policy: status 2.
    pub fn usage(message: impl Display) -> Self {
        Self::with_status(2, message)
    }

    /// The command was understood, and the answer is no: status 1.
    pub fn no(message: impl Display) -> Self {
        Self::with_status(1, message)
    }

    pub fn with_status(status: u8, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            let _ = writeln!(io::stderr(), "outgate: {}", self.message);
        }
        ExitCode::from(self.status)
    }
}

/// Reports a failed write to standard output. A reader that has left, such as `head`, is not worth a message.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::with_status(128 + libc::SIGPIPE as u8, ""),
            _ => Self::usage(format_args!("cannot write the output: {error}")),
        }
    }
}

/// Status 0 for yes and 1 for no.
pub fn answer(yes: bool) -> ExitCode {
    ExitCode::from(u8::from(!yes))
}

/// What `--json` prints: one document and a line end.
pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut out = io::stdout().lock();
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)
}
