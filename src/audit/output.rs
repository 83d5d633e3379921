//! Where lines go: a run's file, or standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags};

use super::folder::RunFile;

/// A blocking write is cut into pieces of this size, so that a slow reader shows as progress.
const PIECE: usize = 16 * 1024;

pub(super) struct Output {
    file: File,
    /// Where the file stands in the log folder, unless it is standard output.
    place: Option<RunFile>,
    /// False for a pipe, a socket or a terminal, whose reader can stall.
    regular: bool,
    sync: bool,
}

impl Output {
    pub fn file(file: File, place: RunFile, sync: bool) -> Self {
        Self { file, place: Some(place), regular: true, sync }
    }

    pub fn stdout(sync: bool) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let regular = file.metadata()?.is_file();
        Ok(Self { file, place: None, regular, sync: sync && regular })
    }

    /// Writes what can be written without waiting. `WouldBlock` asks for a thread.
    pub fn write_now(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match (self.regular, self.sync) {
            (true, false) => self.file.write(bytes),
            (true, true) => Err(io::ErrorKind::WouldBlock.into()),
            (false, _) => write_without_waiting(&self.file, bytes),
        }
    }

    pub fn write_waiting(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = if self.regular { bytes } else { &bytes[..bytes.len().min(PIECE)] };
        loop {
            match self.file.write(piece) {
                // Whoever started us may have left standard output non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    rustix::event::poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None)?;
                }
                outcome => return outcome,
            }
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.sync { self.file.sync_data() } else { Ok(()) }
    }

    /// Ends segment `number`. If that fails, the old file grows on: no record is lost over it.
    pub fn roll(&mut self, number: u64) {
        match self.place.as_ref().map(|place| place.roll(number)) {
            Some(Ok(file)) => self.file = file,
            Some(Err(error)) => tracing::warn!("cannot start a new segment of the log: {error}"),
            None => {}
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
