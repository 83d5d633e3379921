//! When sandboxes could write to a folder.
//!
//! The kernel stamps each change to a file with the time, and no command can set that stamp. So a file whose stamp
//! lies in such a period may be a sandbox's work, though outgate knew nothing of the file at the time.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::links::Resolved;

/// One line of a folder's file. A period is written when it begins, and again when it has ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Period {
    pub(super) run: String,
    start: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) end: Option<Timestamp>,
    /// The identities of the writable folders.
    folders: Vec<String>,
    /// The identities of the files and folders in them that the sandbox could not change.
    guarded: Vec<String>,
}

impl Period {
    pub fn new(run: &str, start: Timestamp, folders: &[&Path], guarded: &[&Path]) -> Self {
        let identities = |paths: &[&Path]| paths.iter().filter_map(|path| identity_of(path)).collect();
        Self { run: run.into(), start, end: None, folders: identities(folders), guarded: identities(guarded) }
    }

    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// Appends the period to the file of each of its folders. `end` is `None` while the sandbox lives.
    pub fn write(&self, ledger: &Path, end: Option<Timestamp>) -> io::Result<()> {
        // The empty line cuts off whatever a full disk left of an earlier one.
        let line = [b"\n", &serde_json::to_vec(&Self { end, ..self.clone() })?[..], b"\n"].concat();
        DirBuilder::new().recursive(true).mode(0o700).create(ledger.join("periods"))?;
        for folder in &self.folders {
            File::options().append(true).create(true).open(file_of(ledger, folder))?.write_all(&line)?;
        }
        Ok(())
    }

    fn holds(&self, time: Timestamp) -> bool {
        self.start <= time && self.end.is_none_or(|end| time <= end)
    }
}

/// Whether a sandbox could ever write anywhere on the way to the file.
pub fn has_any(ledger: &Path, found: &Resolved) -> bool {
    found.steps.iter().filter_map(|step| identity_of(step)).any(|folder| file_of(ledger, &folder).exists())
}

/// The period in which a link on the way may have been made, or with `whole` also the file written or moved.
pub fn writer(ledger: &Path, found: &Resolved, whole: bool) -> Option<Period> {
    let links = found.links.iter().map(|link| link.path.as_path());
    let file = (whole && found.exists).then_some(found.real.as_path());
    links.chain(file).find_map(|path| writers_of(ledger, path).into_iter().next())
}

pub fn writers_of(ledger: &Path, real: &Path) -> Vec<Period> {
    let steps: Vec<_> = real.ancestors().filter_map(|step| step.symlink_metadata().ok()).collect();
    let Some(own) = steps.first() else { return Vec::new() };
    let born = own.created().ok().and_then(|time| Timestamp::try_from(time).ok());
    let mut writers = Vec::new();
    for (depth, folder) in steps.iter().enumerate() {
        let below = &steps[..depth];
        let may_have_written = |period: &Period| {
            let is_guarded = below.iter().any(|step| period.guarded.contains(&identity(step)));
            let is_stamped = period.holds(changed(own)) || born.is_some_and(|born| period.holds(born));
            // An older file may have been brought here by renaming a folder above it.
            let may_be_moved =
                changed(own) < period.start && below.iter().any(|step| period.holds(changed(step)));
            !is_guarded && (is_stamped || may_be_moved)
        };
        writers.extend(read(&file_of(ledger, &identity(folder))).into_iter().filter(may_have_written));
    }
    writers
}

fn read(file: &Path) -> Vec<Period> {
    let text = fs::read(file).unwrap_or_default();
    let lines =
        text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Period>(line).ok());
    let newest: BTreeMap<_, _> = lines.map(|period| ((period.start, period.run.clone()), period)).collect();
    newest.into_values().collect()
}

fn file_of(ledger: &Path, identity: &str) -> PathBuf {
    ledger.join("periods").join(identity)
}

fn identity_of(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().map(|found| identity(&found))
}

/// It stays the same when the file is moved, and when a restart gives its device another number.
fn identity(found: &Metadata) -> String {
    let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    format!("{}-{}", found.ino(), born.as_nanos())
}

fn changed(found: &Metadata) -> Timestamp {
    Timestamp::new(found.ctime(), found.ctime_nsec() as i32).unwrap_or(Timestamp::MAX)
}
