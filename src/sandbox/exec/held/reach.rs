//! Which of the host's files a command could change directly.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::ledger::StoredPath;

/// Each entry holds for its path and all below it, up to the next entry.
#[derive(Default, Serialize, Deserialize)]
pub struct Reach(BTreeMap<StoredPath, bool>);

impl Reach {
    pub fn set(&mut self, real: &Path, is_writable: bool) {
        self.0.insert(real.into(), is_writable);
    }

    /// Makes all of a folder writable, whatever was said of its parts.
    pub fn open(&mut self, real: &Path) {
        self.0.retain(|path, _| !path.starts_with(real));
        self.set(real, true);
    }

    pub fn holds(&self, real: &Path) -> bool {
        real.ancestors().find_map(|step| self.0.get(step)).is_some_and(|is_writable| *is_writable)
    }

    /// What lies in a writable folder, and was kept from the command.
    pub fn exceptions(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, is_writable)| !**is_writable).map(|(path, _)| &**path)
    }
}
