//! Where a run's log stood when outgate last knew, kept in `state/heads/RUN.json`.
//!
//! A file that was cut short looks like one that a crash left. The head tells the two apart, and
//! is signed like the log, so that whoever cuts the file cannot write a head to match.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::keys::{PublicKey, SigningKey};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    version: u32,
    pub chain: String,
    /// The number that the newest file gets when it rolls.
    pub segment: u64,
    /// The hash of the chain's `run_end`, once it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sig: Option<String>,
}

impl Head {
    pub fn new(chain: String, segment: u64) -> Self {
        Self { version: VERSION, chain, segment, end: None, sig: None }
    }

    /// Reads a head. Returns `None` if there is none, or if a crash came while it was being written.
    pub fn load(path: &Path) -> io::Result<Option<Self>> {
        match fs::read(path).map(|bytes| serde_json::from_slice::<Self>(&bytes).ok()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(Some(head)) if head.version != VERSION => {
                Err(io::Error::other(format!("it has version {}, so use a newer outgate", head.version)))
            }
            loaded => loaded,
        }
    }

    pub fn is_signed_by(&self, key: PublicKey) -> bool {
        let signature = self.sig.as_ref().and_then(|sig| BASE64.decode(sig).ok());
        signature.is_some_and(|signature| key.verifies(self.message().as_bytes(), &signature))
    }

    pub fn save(&mut self, path: &Path, key: Option<&SigningKey>, sync: bool) -> io::Result<()> {
        self.sig = key.map(|key| BASE64.encode(key.sign(self.message().as_bytes())));
        if let Some(folder) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let mut file = File::create(path)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        if sync { file.sync_all() } else { Ok(()) }
    }

    /// Gives the text that is signed. No line of a log begins like it, so a head's signature cannot pass for
    /// a line's.
    fn message(&self) -> String {
        format!("head {} {}", self.chain, self.end.as_deref().unwrap_or("open"))
    }
}
