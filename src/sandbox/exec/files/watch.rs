//! Noticing that the host has undone a guard.
//!
//! In a writable folder a guard is a mount on the file, and the kernel takes it away when the file is deleted
//! or renamed over. The command cannot do that, but an editor on the host does. The host can also make a
//! secret of a file that the command could read all along.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::paths::same_file;
use crate::sandbox::probe::{Check, Status};

#[derive(Default)]
pub struct Watch {
    /// Each is held open, so that its inode number cannot pass to its replacement.
    covered: Vec<(PathBuf, File)>,
    secrets: Vec<Secrets>,
    pub(super) has_secrets_in_writable: bool,
}

struct Secrets {
    /// The paths are as the policy writes them.
    paths: Vec<PathBuf>,
    layout: Layout,
    /// The device and inode of what is mounted, which stays in sight wherever the host moves it.
    mounted: HashSet<(u64, u64)>,
}

impl Watch {
    pub fn is_intact(&self) -> bool {
        self.problem().is_none()
    }

    pub fn check(&self) -> Check {
        match self.problem() {
            None => Status::Held.check("files", "every guarded file is still in its place"),
            Some(problem) => Status::Open.check("files", problem),
        }
    }

    pub fn not_enforced(&self) -> Option<String> {
        self.has_secrets_in_writable.then(|| "hiding a new version of a secret in a writable folder".into())
    }

    pub(super) fn add(&mut self, path: &Path) -> io::Result<()> {
        self.covered.push((path.into(), File::options().read(true).custom_flags(libc::O_PATH).open(path)?));
        Ok(())
    }

    pub(super) fn add_secrets(&mut self, paths: Vec<PathBuf>, layout: &Layout) {
        if paths.is_empty() {
            return;
        }
        let shown = layout.layers.keys().filter(|path| layout.is_in_sight(path));
        let mut mounted: HashSet<_> = shown.filter_map(|path| identity(path)).collect();
        // The folders that lead to a secret now have been dealt with.
        for real in paths.iter().filter_map(|path| path.canonicalize().ok()) {
            for step in real.ancestors().filter_map(identity) {
                mounted.remove(&step);
            }
        }
        self.secrets.push(Secrets { paths, layout: layout.clone(), mounted });
    }

    fn problem(&self) -> Option<String> {
        let is_same = |path: &Path, file: &File| matches!((path.metadata(), file.metadata()), (Ok(now), Ok(then)) if same_file(&now, &then));
        if let Some((path, _)) = self.covered.iter().find(|(path, file)| !is_same(path, file)) {
            return Some(format!(
                "{path:?} was replaced from outside, which takes its guard away; keep it out of the writable folders, \
                 or in a folder of its own. To open a host for a running command, use `outgate grant add`"
            ));
        }
        let path = self.secrets.iter().find_map(Secrets::in_sight)?;
        Some(format!(
            "{path:?} now leads to a file that the command could read, so treat that secret as disclosed; write \
             each new version beside the old one"
        ))
    }
}

impl Secrets {
    fn in_sight(&self) -> Option<&PathBuf> {
        let is_mounted =
            |real: &Path| real.ancestors().filter_map(identity).any(|step| self.mounted.contains(&step));
        let is_shown = |real: PathBuf| self.layout.is_in_sight(&real) || is_mounted(&real);
        self.paths.iter().find(|path| path.canonicalize().is_ok_and(is_shown))
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}
