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

    /// Lets `folder` take writes, which go to the scratch space.
    pub fn overlay(&mut self, folder: &Path) -> io::Result<()> {
        let upper = self.new_folder(SCRATCH, folder.metadata()?.permissions().mode())?;
        let work = self.new_folder(SCRATCH, 0o700)?;
        // Naming it "." spares escaping its path. With `volatile`, unmounting does not sync the whole disk.
        std::env::set_current_dir(folder)?;
        let (upper, work) = (upper.display(), work.display());
        let options = CString::new(format!("userxattr,volatile,lowerdir=.,upperdir={upper},workdir={work}"))?;
        Ok(rustix::mount::mount("outgate", folder, "overlay", PLAIN, &*options)?)
    }

    pub fn folder_in_memory(&mut self, mode: u32) -> io::Result<OwnedFd> {
        copy(&self.new_folder(PLACE, mode)?, 0)
    }

    pub fn scratch_folder(&mut self, mode: u32) -> io::Result<OwnedFd> {
        copy(&self.new_folder(SCRATCH, mode)?, 0)
    }

    /// A read-only file.
    pub fn text(&mut self, text: &str) -> io::Result<OwnedFd> {
        let path = self.new_name(PLACE);
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        copy(&path, libc::MOUNT_ATTR_RDONLY)
    }

    fn new_folder(&mut self, parent: &str, mode: u32) -> io::Result<PathBuf> {
        let path = self.new_name(parent);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        Ok(path)
    }

    fn new_name(&mut self, parent: &str) -> PathBuf {
        self.made += 1;
        Path::new(parent).join(self.made.to_string())
    }
}
