//! A file system of its own under a proxy's log folder, mounted at `disk` in the lab.

use crate::support::lab::Lab;
use crate::support::proxy::Setup;

/// Mounts ext4 from the file `image`.
pub fn log_on_ext4(lab: &Lab, setup: &Setup) {
    log_on(lab, setup, "truncate -s 16m image; mkfs.ext4 -qF image; mount -o loop image disk");
}

/// `mount` is a script that mounts something at `disk`.
pub fn log_on(lab: &Lab, setup: &Setup, mount: &str) {
    lab.sh(&format!("mkdir -p disk; {mount}; mkdir disk/log; sync -f disk")).success();
    std::os::unix::fs::symlink(lab.path("disk/log"), setup.dir().join("log")).unwrap();
}
