//! The three descriptors that the command inherits. They still belong to the host, so they are checked.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::fs::{FileType, fstat};
use rustix::net::{AddressFamily, SocketType, getpeername, sockopt};

use crate::sandbox::exec::error::Error;
use crate::sandbox::exec::files::{Layout, View};

pub const ALL: [(&str, BorrowedFd<'static>); 3] = [
    ("input", rustix::stdio::stdin()),
    ("output", rustix::stdio::stdout()),
    ("error", rustix::stdio::stderr()),
];

pub fn check(layout: &Layout) -> Result<(), Error> {
    for (number, (name, stream)) in ALL.into_iter().enumerate() {
        let problem = match kind(stream) {
            Some(FileType::Directory) => "a folder, which leads to the host's files",
            Some(FileType::Socket) if !is_like_a_pipe(stream) => "a socket that could be aimed elsewhere",
            // Through /proc/self/fd it could be opened afresh, on the host's mount, where it has no guard.
            Some(FileType::RegularFile) if path(number).is_some_and(|path| is_guarded(layout, path)) => {
                "a guarded file"
            }
            _ => continue,
        };
        return Err(Error::Unavailable(format!(
            "standard {name} is {problem}; use a pipe instead, as with `cat`"
        )));
    }
    Ok(())
}

pub fn kind(stream: BorrowedFd<'_>) -> Option<FileType> {
    fstat(stream).ok().map(|found| FileType::from_raw_mode(found.st_mode))
}

pub fn path(number: usize) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{number}")).ok()
}

/// A connected Unix stream, as Node and systemd hand to their children, can never be connected again.
fn is_like_a_pipe(socket: BorrowedFd<'_>) -> bool {
    sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX)
        && sockopt::socket_type(socket) == Ok(SocketType::STREAM)
        && getpeername(socket).is_ok()
}

fn is_guarded(layout: &Layout, path: PathBuf) -> bool {
    let in_writable = path.parent().is_some_and(|folder| *layout.view(folder) == View::Writable);
    in_writable && *layout.view(&path) != View::Writable
}
