//! A secret, and the variables and files that one is read from.

use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use super::needles::Needles;
use crate::policy::inspect::{Credential, Form, HeldSecret};

/// For a file, and for all that a command prints. The longest real tokens have a few KiB.
pub const MAX_SECRET: usize = 16 << 10;

/// It has no `Debug`, `Display` or `Serialize`, so that it cannot be printed by accident.
#[derive(Clone)]
pub struct Secret(Arc<Known>);

struct Known {
    text: Zeroizing<String>,
    /// They are made once, since every reply is searched for them.
    needles: OnceLock<Arc<Needles>>,
}

/// Why a source gave no secret. No variant quotes what it gave.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("it is not set")]
    Unset,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it gave no text")]
    Empty,
    #[error("it gave more than {} KiB", MAX_SECRET >> 10)]
    TooLong,
    #[error("it must give one line of printable ASCII, not UTF-16, with nothing but the secret")]
    Unprintable,
    #[error("its JSON must have a `token`, and may have `expires_at` (RFC 3339) or `expires_in` (seconds)")]
    Json,
    #[error("the token that it gave has expired")]
    Expired,
    #[error("it failed ({0})")]
    Failed(std::process::ExitStatus),
    #[error("it did not answer in time")]
    TimedOut,
    #[error("it has just failed for another request")]
    JustFailed,
    #[error("too many requests are waiting for a command")]
    Busy,
    /// It was not asked, for a reason that is not its own.
    #[error("{0}")]
    Denied(crate::wire::Reason),
}

impl Secret {
    /// Drops the final newline and other white space around the text, which a field cannot carry.
    pub fn new(bytes: &[u8]) -> Result<Self, Unavailable> {
        if bytes.len() > MAX_SECRET {
            return Err(Unavailable::TooLong);
        }
        let text = str::from_utf8(bytes).or(Err(Unavailable::Unprintable))?;
        // Some editors begin a file with a byte order mark.
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(Unavailable::Empty),
            // A line break would let the source write other fields.
            text if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) => Err(Unavailable::Unprintable),
            text => {
                Ok(Self(Arc::new(Known { text: Zeroizing::new(text.to_owned()), needles: OnceLock::new() })))
            }
        }
    }

    pub fn from_variable(name: &str) -> Result<Self, Unavailable> {
        Self::new(&Zeroizing::new(std::env::var_os(name).ok_or(Unavailable::Unset)?.into_encoded_bytes()))
    }

    pub fn from_held(held: &HeldSecret) -> Result<Self, Unavailable> {
        Self::new(held.text.as_ref().ok_or(Unavailable::Unset)?.as_bytes())
    }

    pub fn from_file(path: &Path) -> Result<Self, Unavailable> {
        // Opening a pipe would otherwise wait for a writer.
        let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(Unavailable::NotAFile);
        }
        let mut bytes = Zeroizing::new(Vec::new());
        file.take(MAX_SECRET as u64 + 1).read_to_end(&mut bytes)?;
        Self::new(&bytes)
    }

    pub fn reveal(&self) -> &str {
        &self.0.text
    }

    pub(super) fn needles(&self) -> &Arc<Needles> {
        self.0.needles.get_or_init(|| Arc::new(Needles::default().with(self.reveal())))
    }

    pub fn field_value(&self, credential: &Credential) -> Zeroizing<String> {
        match &credential.form {
            Form::Template { before, after } => Zeroizing::new([before, self.reveal(), after].concat()),
            Form::Basic { user } => self.as_password_of(user),
        }
    }

    pub fn as_password_of(&self, user: &str) -> Zeroizing<String> {
        basic(user, self.reveal().as_bytes())
    }
}

/// The value of a field for the Basic scheme (RFC 7617).
pub fn basic(user: &str, password: &[u8]) -> Zeroizing<String> {
    let pair = Zeroizing::new([user.as_bytes(), b":", password].concat());
    Zeroizing::new(["Basic ", &Zeroizing::new(STANDARD.encode(&pair))].concat())
}
