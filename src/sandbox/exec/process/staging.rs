//! Where the sandbox's own folders and files are made, before each is mounted in its place.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;

use super::tree::copy;

/// Every sandbox gets a /dev of its own, which covers this.
const PLACE: &str = "/dev";

pub struct Staging {
    made: usize,
}

impl Staging {
    pub fn mount() -> io::Result<Self> {
        rustix::mount::mount("outgate", PLACE, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)?;
        Ok(Self { made: 0 })
    }

    pub fn folder(&mut self) -> io::Result<OwnedFd> {
        copy(&self.new_folder(PLACE, 0o755)?, 0)
    }

    pub fn private_folder(&mut self) -> io::Result<OwnedFd> {
        copy(&self.new_folder(PLACE, 0o1777)?, 0)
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
