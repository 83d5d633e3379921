//! The files that the policy comes from: noticing that they change, and loading a finished version.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::writers::{Writer, Writers};
use crate::config::{self, Config, FileVersion, Sources, Stamp};

/// How long a new version must stay as it is, if its writer was not seen to close it.
const QUIET: Duration = Duration::from_millis(500);
/// How long a load waits for a writer.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

pub struct PolicyFiles {
    sources: Sources,
    /// What the last load read, whether or not it was a valid policy.
    loaded: Vec<FileVersion>,
    /// The newest version of each file that is known to be complete.
    finished: HashMap<PathBuf, Option<Stamp>>,
    /// What the last call of `have_changed` found.
    last_look: Vec<FileVersion>,
    writers: Writers,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0}")]
    Invalid(config::Errors),
    #[error("{} is still being written; reload once its writer has closed it", .0.display())]
    Unfinished(PathBuf),
}

impl PolicyFiles {
    /// `loaded` is what the load at start-up read.
    pub fn new(sources: Sources, loaded: Vec<FileVersion>) -> Self {
        let mut files = Self {
            sources,
            loaded: Vec::new(),
            finished: HashMap::default(),
            last_look: Vec::default(),
            writers: Writers::default(),
        };
        files.accept(loaded);
        files
    }

    /// Loads the policy, and loads it again if any file changed or had a writer meanwhile. It blocks.
    pub(super) fn load(&mut self) -> Result<Config, LoadError> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (config, read) = config::load_with_versions(&self.sources);
            match self.await_writers(&read, deadline)? {
                Some(changed) if Instant::now() >= deadline => return Err(LoadError::Unfinished(changed)),
                Some(_) => std::thread::sleep(POLL),
                None => {
                    self.accept(read);
                    return config.map_err(LoadError::Invalid);
                }
            }
        }
    }

    /// Returns true if the files differ from those last loaded, and have been left alone since the last call.
    pub(super) fn have_changed(&mut self) -> bool {
        let now: Vec<_> = self.loaded.iter().map(FileVersion::current).collect();
        let being_written = now.iter().any(|file| self.writers.of(&file.path) == Some(Writer::Open));
        let before = std::mem::replace(&mut self.last_look, now);
        !being_written && before == self.last_look && before != self.loaded
    }

    /// Waits until every file that was `read` is finished, or names one that has changed since.
    fn await_writers(
        &mut self,
        read: &[FileVersion],
        deadline: Instant,
    ) -> Result<Option<PathBuf>, LoadError> {
        let since = Instant::now();
        loop {
            let unfinished = read.iter().find(|file| !self.is_finished(file, since.elapsed()));
            // This comes second, so that a writer's close cannot vouch for what was read before it.
            if let Some(changed) = read.iter().find(|file| file.current() != **file) {
                return Ok(Some(changed.path.clone()));
            }
            match unfinished {
                None => return Ok(None),
                Some(file) if Instant::now() >= deadline => {
                    return Err(LoadError::Unfinished(file.path.clone()));
                }
                Some(_) => std::thread::sleep(POLL),
            }
        }
    }

    fn is_finished(&mut self, file: &FileVersion, unchanged_for: Duration) -> bool {
        match self.writers.of(&file.path) {
            Some(writer) => writer == Writer::Closed,
            None if file.stamp.is_none() => true,
            None => self.finished.get(&file.path) == Some(&file.stamp) || unchanged_for >= QUIET,
        }
    }

    fn accept(&mut self, loaded: Vec<FileVersion>) {
        for file in &loaded {
            self.writers.of(&file.path);
            self.finished.insert(file.path.clone(), file.stamp);
        }
        self.writers.forget_closed();
        self.loaded = loaded;
    }
}
