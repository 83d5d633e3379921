//! A temporary copy of a log that goes only to standard output, so that the console has something to read.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::TempDir;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::audit::Journal;
use crate::audit::read::Stamp;

/// Past this, the copy starts afresh.
const MAX_BYTES: usize = 256 << 20;

pub(super) struct Spool {
    folder: TempDir,
    missed: Arc<AtomicU64>,
}

impl Spool {
    pub fn start(journal: &Journal) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("outgate-console-").tempdir()?;
        let missed = Arc::default();
        let lines = journal.subscribe();
        let path = folder.path().to_owned();
        let count = Arc::clone(&missed);
        std::thread::Builder::new().spawn(move || copy(lines, &path, &count))?;
        Ok(Self { folder, missed })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// How many records the copy lacks.
    pub fn missed(&self) -> u64 {
        self.missed.load(Ordering::Relaxed)
    }
}

fn copy(mut lines: Receiver<Arc<[u8]>>, folder: &Path, missed: &AtomicU64) {
    let mut open = None;
    let mut bytes = 0;
    let mut records = 0;
    loop {
        let lost = match lines.blocking_recv() {
            Ok(line) if append(folder, &mut open, &line).is_some() => {
                bytes += line.len();
                records += 1;
                0
            }
            Ok(_) => 1,
            Err(RecvError::Lagged(lost)) => lost,
            Err(RecvError::Closed) => return,
        };
        missed.fetch_add(lost, Ordering::Relaxed);
        if bytes > MAX_BYTES {
            // A file that stays only takes room until outgate ends.
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|file| drop(fs::remove_file(file.path())));
            missed.fetch_add(records, Ordering::Relaxed);
            open = None;
            bytes = 0;
            records = 0;
        }
    }
}

/// Appends a line to its run's file. `open` keeps the run and the file of the line before, which is usually
/// the same.
fn append(folder: &Path, open: &mut Option<(String, File)>, line: &[u8]) -> Option<()> {
    let Stamp { run, .. } = Stamp::peek(line)?;
    if open.as_ref().is_none_or(|(last, _)| *last != run) {
        let file =
            File::options().append(true).create(true).open(folder.join(format!("{run}.jsonl"))).ok()?;
        *open = Some((run, file));
    }
    open.as_mut()?.1.write_all(line).ok()
}
