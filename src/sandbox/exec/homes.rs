//! The homes that are kept for projects.
//!
//! Projects share none, so that what one of them plants there never runs in another, and none can read another's
//! files. Each lies at `KIND/NAME-HASH`, with a link beside it that names its project.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::files::{entries, remove_tree, walk};
use crate::config::{folders, ledger};

/// The kind of home that `--home project` gives without an agent.
const PLAIN: &str = "project";

pub struct ProjectHome {
    pub path: PathBuf,
}

impl ProjectHome {
    /// The folder that holds them all.
    pub fn folder() -> Option<PathBuf> {
        Some(folders::data()?.join("homes"))
    }

    /// Makes it if it is missing. It cannot be removed while the returned file is open.
    pub fn open(project: &Path, agent: Option<&str>) -> io::Result<(Self, File)> {
        let all =
            Self::folder().ok_or_else(|| io::Error::other("there is no home folder; set XDG_DATA_HOME"))?;
        let home = Self { path: all.join(agent.unwrap_or(PLAIN)).join(name_for(project)) };
        DirBuilder::new().recursive(true).mode(0o700).create(&home.path)?;
        match std::os::unix::fs::symlink(project, home.project_link()) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let lock = File::open(&home.path)?;
        lock.lock_shared()?;
        Ok((home, lock))
    }

    pub fn all() -> Vec<Self> {
        let kinds = Self::folder().into_iter().flat_map(|all| entries(&all));
        let mut paths: Vec<_> = kinds.flat_map(|kind| entries(&kind)).collect();
        paths.retain(|path| path.is_dir() && !path.is_symlink());
        paths.sort();
        paths.into_iter().map(|path| Self { path }).collect()
    }

    /// `None` for a home that has not been used since outgate began to note this.
    pub fn project(&self) -> Option<PathBuf> {
        self.project_link().read_link().ok()
    }

    pub fn is_for(&self, project: &Path) -> bool {
        self.path.ends_with(name_for(project))
    }

    pub fn agent(&self) -> Option<String> {
        let kind = self.path.parent()?.file_name()?.to_string_lossy();
        (kind != PLAIN).then(|| kind.into_owned())
    }

    pub fn bytes(&self) -> u64 {
        walk(&self.path).flatten().filter(|(_, found)| found.is_file()).map(|(_, found)| found.len()).sum()
    }

    pub fn remove(&self) -> io::Result<()> {
        let lock = File::open(&self.path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("a run is using it"),
            TryLockError::Error(error) => error,
        })?;
        remove_tree(&self.path)?;
        if self.project_link().is_symlink() { fs::remove_file(self.project_link()) } else { Ok(()) }
    }

    fn project_link(&self) -> PathBuf {
        self.path.with_added_extension("project")
    }
}

fn name_for(project: &Path) -> String {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).take(40).collect();
    format!("{name}-{}", ledger::name_for(project))
}
