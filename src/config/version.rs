//! Which version of each file a load read, so that a policy is never made of two.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::links::MAX_LINKS;

/// A file by the name that the policy gives it, and its state just before it was read.
#[derive(Clone, PartialEq, Eq)]
pub struct FileVersion {
    pub path: PathBuf,
    /// `None` for what is missing, and for a pipe.
    pub stamp: Option<Stamp>,
}

/// Changes whenever a file is written or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: (u64, u64),
    len: u64,
    changed: (i64, i64),
}

/// Follows each symbolic link once in a load. A link that is repointed meanwhile, as Kubernetes does
/// to update a ConfigMap, keeps leading to the version that the load began with.
#[derive(Default)]
pub(super) struct PinnedLinks(HashMap<PathBuf, Option<PathBuf>>);

impl FileVersion {
    /// Whatever has this file's name now.
    pub fn current(&self) -> Self {
        Self { path: self.path.clone(), stamp: Stamp::of(&self.path) }
    }
}

impl Stamp {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            inode: (file.dev(), file.ino()),
            len: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

impl PinnedLinks {
    /// A loop of links is left for `open` to report.
    pub fn resolve(&mut self, path: &Path) -> PathBuf {
        self.follow(PathBuf::from("."), path, &mut 0)
    }

    fn follow(&mut self, mut resolved: PathBuf, rest: &Path, followed: &mut usize) -> PathBuf {
        for part in rest.components() {
            // Only the kernel can follow a link in /proc, such as the one from /dev/stdin to a pipe.
            if resolved.starts_with("/proc") || *followed == MAX_LINKS {
                resolved.push(part);
            } else if part == Component::ParentDir && resolved.file_name().is_some() {
                resolved.pop();
            } else if part != Component::CurDir {
                resolved.push(part);
                let link = self.0.entry(resolved.clone()).or_insert_with(|| fs::read_link(&resolved).ok());
                if let Some(target) = link.clone() {
                    *followed += 1;
                    resolved.pop();
                    resolved = self.follow(resolved, &target, followed);
                }
            }
        }
        resolved
    }
}
