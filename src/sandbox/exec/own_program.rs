//! Running this program afresh, for a job that needs a process of its own.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Prepares `outgate exec FLAG DESCRIPTOR`. It gets no variables, so it holds none of outgate's secrets.
pub fn with_descriptor(flag: &str, descriptor: BorrowedFd<'_>) -> io::Result<Command> {
    rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::empty())?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("outgate").args(["exec", flag, &descriptor.as_raw_fd().to_string()]).env_clear();
    // It gets a process group of its own, so that the terminal's signals pass it by.
    command.process_group(0);
    Ok(command)
}
