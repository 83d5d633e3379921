//! Where the sandbox's own folders and files are made, before each is mounted in its place.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags};

use super::tree::copy;
use crate::sandbox::exec::files::Scratch;

/// Every sandbox gets a /dev of its own, which covers these.
const PLACE: &str = "/dev";
const SCRATCH: &str = "/dev/scratch";

const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub struct Staging {
    made: usize,
}

impl Staging {
    /// `scratch` is a detached mount. Without it, the scratch space shares the `memory_limit`.
    pub fn mount(scratch: Option<OwnedFd>, memory_limit: u64) -> io::Result<Self> {
        let options = CString::new(format!("size={memory_limit}"))?;
        rustix::mount::mount("outgate", PLACE, "tmpfs", PLAIN, &*options)?;
        fs::create_dir(SCRATCH)?;
        if let Some(scratch) = scratch {
            rustix::mount::move_mount(scratch, "", CWD, SCRATCH, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        }
        Ok(Self { made: 0 })
    }

    pub fn folder_in_memory(&mut self, mode: u32) -> io::Result<OwnedFd> {
        new_folder(&self.new_name(), mode)
    }

    /// Makes the private folder that the command finds at `path`.
    pub fn scratch_folder(&self, path: &Path, mode: u32) -> io::Result<OwnedFd> {
        new_folder(&Path::new(SCRATCH).join(Scratch::name_of(path)), mode)
    }

    /// Makes a read-only file that holds `text`.
    pub fn text(&mut self, text: &str) -> io::Result<OwnedFd> {
        let path = self.new_name();
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        copy(&path, libc::MOUNT_ATTR_RDONLY)
    }

    fn new_name(&mut self) -> PathBuf {
        self.made += 1;
        Path::new(PLACE).join(self.made.to_string())
    }
}

fn new_folder(path: &Path, mode: u32) -> io::Result<OwnedFd> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    copy(path, 0)
}
