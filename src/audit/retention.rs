//! `log.retain`: pruning the log folder from time to time.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::keys::SigningKey;
use super::prune::PrunePlan;

const LONGEST_PAUSE: Duration = Duration::from_hours(1);

pub(super) struct Retention {
    folder: PathBuf,
    retain: Duration,
    key: Option<Arc<SigningKey>>,
    pruning: Mutex<()>,
}

impl Retention {
    pub fn new(folder: PathBuf, retain: Duration, key: Option<Arc<SigningKey>>) -> Arc<Self> {
        Arc::new(Self { folder, retain, key, pruning: Mutex::default() })
    }

    /// Prunes if a pass is due. The time of the last pass is kept as a file's, so that many short processes
    /// share one schedule.
    pub fn prune_if_due(&self) {
        let _guard = self.pruning.lock();
        let state = self.folder.join("state");
        let last = fs::metadata(state.join("pruned")).and_then(|last| last.modified());
        let since = last.ok().and_then(|last| last.elapsed().ok());
        if since.is_some_and(|since| since < LONGEST_PAUSE.min(self.retain / 10)) {
            return;
        }
        // If the time cannot be stored, the next pass only comes sooner.
        let _ = DirBuilder::new().mode(0o700).create(&state);
        let _ = fs::write(state.join("pruned"), "");
        let pruned = PrunePlan::make(&self.folder, self.retain).and_then(|plan| {
            plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            plan.apply(self.key.as_deref())
        });
        if let Err(error) = pruned {
            tracing::warn!("old logs were not pruned: {error}");
        }
    }
}
