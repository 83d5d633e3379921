//! Noticing that a guarded file has been replaced from outside.
//!
//! A guard is a mount on the file, and the kernel takes it away when the file is deleted or renamed over.
//! The command cannot do that, but an editor on the host does, and the new file has no guard.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::paths::same_file;
use crate::sandbox::probe::{Check, Status};

/// Each file is held open, so that its inode number cannot pass to its replacement.
#[derive(Default)]
pub struct Watch(Vec<(PathBuf, File)>);

impl Watch {
    pub fn add(&mut self, path: &Path) -> io::Result<()> {
        self.0.push((path.into(), File::options().read(true).custom_flags(libc::O_PATH).open(path)?));
        Ok(())
    }

    pub fn is_intact(&self) -> bool {
        self.replaced().is_none()
    }

    pub fn check(&self) -> Check {
        match self.replaced() {
            None => Status::Held.check("files", "every guarded file is still in its place"),
            Some(path) => Status::Open.check(
                "files",
                format!("{path:?} was replaced from outside, which takes its guard away; keep it out of the writable folders"),
            ),
        }
    }

    fn replaced(&self) -> Option<&Path> {
        let is_same = |path: &Path, file: &File| matches!((path.metadata(), file.metadata()), (Ok(now), Ok(then)) if same_file(&now, &then));
        self.0.iter().find(|(path, file)| !is_same(path, file)).map(|(path, _)| path.as_path())
    }
}
