//! Where lines go: a run's file, or standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};

use super::file::LogFile;

/// A blocking write is cut into pieces of this size, so that a slow reader shows as progress.
const PIECE: usize = 16 * 1024;

pub(super) enum Output {
    File(Arc<LogFile>),
    /// Standard output, redirected to a file.
    Redirected {
        file: File,
        sync: bool,
    },
    /// Standard output as a pipe, a socket or a terminal, whose reader can stall.
    Stream(File),
}

impl Output {
    pub fn stdout(sync: bool) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(if file.metadata()?.is_file() { Self::Redirected { file, sync } } else { Self::Stream(file) })
    }

    /// Writes what can be written without waiting. `WouldBlock` means that the caller must go on in a thread.
    pub fn write_now(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.write_now(bytes),
            Self::Redirected { file, sync: false } => file.write(bytes),
            Self::Redirected { sync: true, .. } => Err(io::ErrorKind::WouldBlock.into()),
            Self::Stream(stream) => write_without_waiting(stream, bytes),
        }
    }

    pub fn write_waiting(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.write(bytes),
            Self::Redirected { file, .. } => file.write(bytes),
            Self::Stream(stream) => loop {
                match stream.write(&bytes[..bytes.len().min(PIECE)]) {
                    // Whoever started us may have left standard output non-blocking.
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        rustix::event::poll(&mut [PollFd::new(stream, PollFlags::OUT)], None)?;
                    }
                    outcome => return outcome,
                }
            },
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        match self {
            Self::File(file) => file.sync(),
            Self::Redirected { file, sync: true } => file.sync_data(),
            _ => Ok(()),
        }
    }

    pub fn roll(&self, number: u64) {
        if let Self::File(file) = self {
            file.roll(number);
        }
    }
}

/// Setting `O_NONBLOCK` would change standard output for every process that shares it. This flag
/// holds for one call. Where it is not supported, or anything else fails, the thread finds out why.
#[cfg(target_os = "linux")]
fn write_without_waiting(file: &File, bytes: &[u8]) -> io::Result<usize> {
    const CURRENT_OFFSET: u64 = u64::MAX;
    rustix::io::pwritev2(file, &[io::IoSlice::new(bytes)], CURRENT_OFFSET, rustix::io::ReadWriteFlags::NOWAIT)
        .map_err(|_| io::ErrorKind::WouldBlock.into())
}

#[cfg(not(target_os = "linux"))]
fn write_without_waiting(_: &File, _: &[u8]) -> io::Result<usize> {
    Err(io::ErrorKind::WouldBlock.into())
}
