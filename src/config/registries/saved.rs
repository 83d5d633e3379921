//! What earlier searches found. It is kept in the ledger, where no sandbox can write.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::settings::Settings;
use crate::config::ledger::{Ledger, write_whole};

/// A user may go back and forth between a few sets of settings.
const FILES_KEPT: usize = 32;
const FIRST_WAIT: Duration = Duration::from_mins(1);

#[derive(Serialize, Deserialize)]
pub struct Saved {
    #[serde(flatten)]
    pub document: Document,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Unfinished>,
}

#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    pub tries: u32,
    pub at: Timestamp,
    /// This is the fingerprint of the way out that the search took.
    pub way_out: String,
}

impl Saved {
    /// A file that cannot be read is as good as none, since a search can make it again.
    pub fn read(ledger: &Ledger, settings: &Settings) -> Option<Self> {
        let Self { document, unfinished } =
            serde_json::from_slice(&fs::read(path(ledger, settings)).ok()?).ok()?;
        Some(Self { document: document.checked().ok()?, unfinished })
    }

    pub fn write(&self, ledger: &Ledger, settings: &Settings) -> io::Result<()> {
        write_whole(&path(ledger, settings), &serde_json::to_vec_pretty(self)?)?;
        let files = folder(ledger).read_dir()?.flatten();
        let mut files: Vec<_> =
            files.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path()))).collect();
        files.sort();
        files.iter().rev().skip(FILES_KEPT).try_for_each(|(_, path)| fs::remove_file(path))
    }
}

impl Unfinished {
    /// A manager that never works must not hold up every run, so each wait is eight times the last.
    pub fn is_due(&self, way_out: &str, now: Timestamp) -> bool {
        let wait = FIRST_WAIT * 8_u32.pow(self.tries.clamp(1, 5) - 1);
        self.way_out != way_out || now.duration_since(self.at).unsigned_abs() >= wait
    }
}

fn folder(ledger: &Ledger) -> PathBuf {
    ledger.folder().join("registries")
}

fn path(ledger: &Ledger, settings: &Settings) -> PathBuf {
    folder(ledger).join(format!("{}-{}.json", settings.kind, settings.fingerprint()))
}
