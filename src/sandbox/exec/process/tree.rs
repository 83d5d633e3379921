//! Assembling mounts into a tree.
//!
//! Each is attached relative to the one above it and through no symbolic link, so that nothing which is
//! renamed or planted in a shared folder can send it elsewhere.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::streams;
use crate::sandbox::exec::sys::restrict_mounts;

pub struct Tree {
    /// Parents come before their children.
    mounts: Vec<Attached>,
}

struct Attached {
    path: PathBuf,
    mount: OwnedFd,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Host,
    /// One of the sandbox's own folders, where what is missing is made.
    Sandbox {
        writable: bool,
    },
}

impl Tree {
    pub fn with_host_root(mount: OwnedFd) -> Self {
        Self { mounts: vec![Attached { path: "/".into(), mount, owner: Owner::Host }] }
    }

    /// Makes an empty folder the root, and lets go of the host's.
    pub fn with_new_root(mount: OwnedFd) -> io::Result<Self> {
        rustix::mount::move_mount(&mount, "", CWD, "/dev", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        rustix::process::fchdir(&mount)?;
        // pivot_root(2) describes this way, which needs no folder for the old root.
        rustix::process::pivot_root(".", ".")?;
        rustix::mount::unmount(".", UnmountFlags::DETACH)?;
        Ok(Self {
            mounts: vec![Attached { path: "/".into(), mount, owner: Owner::Sandbox { writable: false } }],
        })
    }

    pub fn into_read_only_folders(self) -> Vec<OwnedFd> {
        let read_only =
            self.mounts.into_iter().filter(|attached| attached.owner == Owner::Sandbox { writable: false });
        read_only.map(|attached| attached.mount).collect()
    }

    pub fn attach(&mut self, path: &Path, mount: OwnedFd, owner: Owner) -> io::Result<()> {
        let (folder, name, may_make) = self.parent(path)?;
        let is_folder = streams::kind(mount.as_fd()) == Some(FileType::Directory);
        let point = open_step(&folder, name, is_folder, may_make)?;
        let how = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        rustix::mount::move_mount(&mount, "", point, "", how)?;
        self.mounts.push(Attached { path: path.into(), mount, owner });
        Ok(())
    }

    pub fn link(&self, path: &Path, target: &OsStr) -> io::Result<()> {
        // In a folder of the host's, the link is there already.
        let (folder, name, true) = self.parent(path)? else { return Ok(()) };
        // Another run may be using the same kept home.
        if rustix::fs::readlinkat(&folder, name, [])
            .is_ok_and(|old| old.as_bytes() == target.as_encoded_bytes())
        {
            return Ok(());
        }
        let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
        Ok(rustix::fs::symlinkat(target, folder, name)?)
    }

    /// Writes a file. One that is there already stays, unless `replace` is set.
    pub fn file(&self, path: &Path, text: &str, replace: bool) -> io::Result<()> {
        let (folder, name, true) = self.parent(path)? else {
            return Err(io::Error::other("its folder is the host's"));
        };
        if replace {
            rustix::fs::unlinkat(&folder, name, AtFlags::empty())
                .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })?;
        }
        let how = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        match rustix::fs::openat(folder, name, how, Mode::from(0o600)) {
            Err(Errno::EXIST) => Ok(()),
            made => File::from(made?).write_all(text.as_bytes()),
        }
    }

    /// The folder that holds `path`, its name there, and whether that folder is the sandbox's own.
    fn parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr, bool)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let below = |above: &Attached| parent.strip_prefix(&above.path).ok();
        let (above, rest) =
            self.mounts.iter().rev().find_map(|above| Some((above, below(above)?))).ok_or(Errno::INVAL)?;
        let is_own = above.owner != Owner::Host;
        let mut folder = above.mount.try_clone()?;
        for step in rest {
            folder = open_step(&folder, step, true, is_own)?;
        }
        Ok((folder, name, is_own))
    }
}

/// A detached copy of the mounts at and below `path`, with these `MOUNT_ATTR_*` flags. A symbolic link is
/// copied, not followed.
pub fn copy(path: &Path, flags: u64) -> io::Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let how = how | OpenTreeFlags::AT_SYMLINK_NOFOLLOW | OpenTreeFlags::AT_NO_AUTOMOUNT;
    let tree = rustix::mount::open_tree(CWD, path, how)?;
    restrict_mounts(tree.as_fd(), flags, true)?;
    Ok(tree)
}

fn open_step(folder: &OwnedFd, name: &OsStr, is_folder: bool, may_make: bool) -> io::Result<OwnedFd> {
    let kind = if is_folder { OFlags::DIRECTORY } else { OFlags::empty() };
    let how = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC | kind;
    if may_make {
        let made = if is_folder {
            rustix::fs::mkdirat(folder, name, Mode::from(0o755))
        } else {
            rustix::fs::mknodat(folder, name, FileType::RegularFile, Mode::from(0o644), 0)
        };
        made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
    }
    rustix::fs::openat(folder, name, how, Mode::empty()).map_err(|error| match error {
        Errno::NOTDIR => io::Error::other(format!("{name:?} is a file or a link where a folder must be")),
        error => error.into(),
    })
}
