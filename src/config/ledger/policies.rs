//! The policies and lists that outgate knows, and the text of each that was last obeyed.
//!
//! For a file whose path gives NAME: `NAME.path` links to it, `NAME.text` is that text, and `NAME.doubt` says that it
//! was refused.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::stored::{StoredPath, name_for, write_whole};
use crate::config::text;

/// Its text follows the file's name.
#[derive(Debug, thiserror::Error)]
#[error(
    "changed while the sandbox of run {run} could write it, so it is not obeyed; `outgate review {run}` shows \
     the change, and lets you accept it"
)]
pub struct Unaccepted {
    pub run: String,
}

#[derive(Serialize, Deserialize)]
pub struct Doubted {
    pub path: StoredPath,
    pub run: String,
}

pub fn accepted(ledger: &Path, file: &Path) -> Option<Vec<u8>> {
    fs::read(entry(ledger, file, "text")).ok()
}

pub fn accept(ledger: &Path, file: &Path, content: &[u8]) -> io::Result<()> {
    if accepted(ledger, file).is_some_and(|accepted| accepted == content) {
        return Ok(());
    }
    write_whole(&entry(ledger, file, "text"), content)?;
    match std::os::unix::fs::symlink(file, entry(ledger, file, "path")) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub fn doubt(ledger: &Path, file: &Path, run: &str) -> io::Result<()> {
    let doubted = Doubted { path: file.into(), run: run.into() };
    write_whole(&entry(ledger, file, "doubt"), &serde_json::to_vec(&doubted)?)
}

pub fn doubted(ledger: &Path) -> Vec<Doubted> {
    entries(ledger, "doubt").filter_map(|note| serde_json::from_slice(&fs::read(note).ok()?).ok()).collect()
}

/// Forgets those that are gone.
pub fn known(ledger: &Path) -> Vec<PathBuf> {
    let files = entries(ledger, "path").filter_map(|link| link.read_link().ok());
    let (known, gone): (Vec<_>, Vec<_>) = files.partition(|file| file.symlink_metadata().is_ok());
    for file in gone {
        for kind in ["text", "doubt", "path"] {
            // What stays is tried again by the next run.
            let _ = fs::remove_file(entry(ledger, &file, kind));
        }
    }
    known
}

/// A folder has none, and a pipe is not opened, since that would wait for a writer.
pub fn content_of(file: &Path) -> io::Result<Vec<u8>> {
    if file.is_file() { text::read_bytes(file).map_err(io::Error::other) } else { Ok(Vec::new()) }
}

fn entry(ledger: &Path, file: &Path, kind: &str) -> PathBuf {
    ledger.join("policies").join(name_for(file)).with_extension(kind)
}

fn entries(ledger: &Path, kind: &str) -> impl Iterator<Item = PathBuf> {
    let all = ledger.join("policies").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(move |path| path.extension().is_some_and(|own| own == kind))
}
