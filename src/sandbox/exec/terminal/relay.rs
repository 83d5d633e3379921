//! Copying between the user's terminal and the sandbox's. Neither can block outgate.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::Signal;
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, QueueSelector, SpecialCodeIndex, Termios, tcflush, tcgetattr,
    tcgetwinsize, tcsetattr, tcsetwinsize,
};

use crate::sandbox::exec::channel::is_readable;
use crate::sandbox::exec::signals::in_foreground;

/// A terminal gives no more in one read.
const CHUNK_LEN: usize = 4096;
const SIGNAL_KEYS: [(SpecialCodeIndex, Signal); 2] =
    [(SpecialCodeIndex::VINTR, Signal::INT), (SpecialCodeIndex::VQUIT, Signal::QUIT)];

pub struct Relay {
    user: OwnedFd,
    controller: OwnedFd,
    /// While the keys are relayed, these are the modes to put back.
    saved: Option<Termios>,
    was_ever_attached: bool,
    typed: Vec<u8>,
    printed: Vec<u8>,
    /// `printed` has a line feed that must not become a new line, as in the screen of an editor.
    is_verbatim: bool,
    key: Option<Signal>,
}

impl Relay {
    pub fn new(user: OwnedFd, controller: OwnedFd) -> Result<Self> {
        rustix::io::ioctl_fionbio(&controller, true)?;
        let relay = Self {
            user,
            controller,
            saved: None,
            was_ever_attached: false,
            typed: Vec::new(),
            printed: Vec::new(),
            is_verbatim: false,
            key: None,
        };
        relay.copy_size();
        Ok(relay)
    }

    pub fn is_attached(&self) -> bool {
        self.saved.is_some()
    }

    /// Has the user's terminal give each key as it is, unless outgate is in the background.
    pub fn attach(&mut self) -> bool {
        let saved = self.saved.take().or_else(|| tcgetattr(&self.user).ok());
        let Some(saved) = saved.filter(|_| in_foreground(&self.user)) else { return false };
        if edits_lines(&self.user) {
            // A program that has begun in the background may have chosen modes of its own by now.
            if !self.was_ever_attached && edits_lines(&self.controller) {
                let _ = tcsetattr(&self.controller, OptionalActions::Now, &saved);
            }
            self.take_lines(saved.special_codes[SpecialCodeIndex::VEOF]);
        }
        self.was_ever_attached = true;
        self.saved = tcsetattr(&self.user, OptionalActions::Now, &raw(&saved)).is_ok().then_some(saved);
        self.copy_size();
        self.is_attached()
    }

    pub fn detach(&mut self) {
        let Some(saved) = self.saved.take().filter(|_| in_foreground(&self.user)) else { return };
        // If another program has put back its own modes meanwhile, those are older than the saved ones.
        if tcgetattr(&self.user).is_ok_and(|modes| modes.local_modes == raw(&saved).local_modes) {
            // The terminal's answers to the command must not reach the shell. This fails only if it is gone.
            let _ = tcflush(&self.user, QueueSelector::IFlush);
            let _ = tcsetattr(&self.user, OptionalActions::Now, &saved);
        }
    }

    pub fn copy_size(&self) {
        // This fails only if the terminal is gone.
        let _ = tcgetwinsize(&self.user).and_then(|size| tcsetwinsize(&self.controller, size));
    }

    /// The length of the lines that have been typed, and that no program has read. `None` if there is no line.
    pub fn waiting_lines(&self) -> Option<u64> {
        let has_line = in_foreground(&self.user) && edits_lines(&self.user) && is_readable(&self.user);
        has_line.then(|| rustix::io::ioctl_fionread(&self.user).unwrap_or(0))
    }

    pub fn take_key(&mut self) -> Option<Signal> {
        self.key.take()
    }

    /// Relays until one of `others` can be read, or `limit` has passed. It fails once either terminal has hung up.
    pub fn run(&mut self, others: [BorrowedFd<'_>; 2], limit: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            let takes_keys = self.is_attached() && self.typed.is_empty();
            let mut waits = [
                interest(self.user.as_fd(), takes_keys, !self.printed.is_empty()),
                interest(self.controller.as_fd(), self.printed.is_empty(), !self.typed.is_empty()),
                interest(others[0], true, false),
                interest(others[1], true, false),
            ];
            wait(&mut waits, limit.saturating_sub(started.elapsed()))?;
            let [user, controller, others @ ..] = waits.map(|each| each.revents());

            if user.contains(PollFlags::HUP) {
                return Err(Errno::IO);
            }
            if user.contains(PollFlags::IN) {
                self.read_typed()?;
            }
            // After a hang-up, reading gives what is left and then fails.
            if self.printed.is_empty() && controller.intersects(PollFlags::IN | PollFlags::HUP) {
                self.read_printed()?;
            }
            write_some(&self.controller, &mut self.typed)?;
            self.write_printed()?;
            if others.iter().any(|events| !events.is_empty()) || started.elapsed() >= limit {
                return Ok(());
            }
        }
    }

    /// Shows all that has been printed so far. False if the user's terminal has not taken it within `limit`.
    pub fn drain(&mut self, limit: Duration) -> bool {
        let started = Instant::now();
        loop {
            if self.printed.is_empty() && !matches!(self.read_printed(), Ok(1..)) {
                return true;
            }
            let Some(left) = limit.checked_sub(started.elapsed()) else { return false };
            if wait(&mut [interest(self.user.as_fd(), false, true)], left)
                .and_then(|()| self.write_printed())
                .is_err()
            {
                return true;
            }
        }
    }

    /// Takes the lines that were typed ahead. In raw mode, the key that ends the input would be read as a NUL.
    fn take_lines(&mut self, end_key: u8) {
        let mut line = [0; CHUNK_LEN];
        while self.typed.len() < CHUNK_LEN
            && let Ok(length) = rustix::io::read(&self.user, &mut line)
        {
            self.typed.extend(&line[..length]);
            if !matches!(line[..length].last(), Some(b'\n' | b'\r')) {
                self.typed.push(end_key);
            }
        }
    }

    fn read_typed(&mut self) -> Result<()> {
        read_some(&self.user, &mut self.typed)?;
        let Some(Termios { special_codes, .. }) = &self.saved else { return Ok(()) };
        let is_typed = |key: u8| key != libc::_POSIX_VDISABLE && self.typed.contains(&key);
        let pressed = SIGNAL_KEYS.into_iter().find(|(key, _)| is_typed(special_codes[*key]));
        self.key = pressed.map(|(_, signal)| signal).or(self.key);
        Ok(())
    }

    /// Both terminals would put a carriage return before each line feed, so the first one's is taken out.
    fn read_printed(&mut self) -> Result<usize> {
        let length = read_some(&self.controller, &mut self.printed)?;
        let adds_returns =
            tcgetattr(&self.user)?.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR);
        let has_bare_feed = || self.printed.find_iter("\n").any(|at| !self.printed[..at].ends_with(b"\r"));
        self.is_verbatim = adds_returns && self.is_attached() && has_bare_feed();
        if adds_returns && !self.is_verbatim {
            self.printed = self.printed.replace("\r\n", "\n");
        }
        Ok(length)
    }

    fn write_printed(&mut self) -> Result<()> {
        if self.printed.is_empty() || !self.is_verbatim || !self.is_attached() {
            return write_some(&self.user, &mut self.printed);
        }
        let usual = tcgetattr(&self.user)?;
        let mut verbatim = usual.clone();
        verbatim.output_modes.remove(OutputModes::OPOST);
        tcsetattr(&self.user, OptionalActions::Now, &verbatim)?;
        let written = write_some(&self.user, &mut self.printed);
        tcsetattr(&self.user, OptionalActions::Now, &usual).and(written)
    }
}

/// Whether a terminal is in its ordinary mode. A pager takes single keys, and a password is not echoed.
fn edits_lines(terminal: &OwnedFd) -> bool {
    tcgetattr(terminal).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO))
}

fn raw(usual: &Termios) -> Termios {
    let mut raw = usual.clone();
    raw.make_raw();
    // outgate's own messages, and the other programs of a pipeline, print lines as before.
    raw.output_modes = usual.output_modes;
    raw
}

fn interest(descriptor: BorrowedFd<'_>, reads: bool, writes: bool) -> PollFd<'_> {
    let mut events = PollFlags::empty();
    events.set(PollFlags::IN, reads);
    events.set(PollFlags::OUT, writes);
    PollFd::from_borrowed_fd(descriptor, events)
}

fn wait(waits: &mut [PollFd<'_>], limit: Duration) -> Result<()> {
    let limit = Timespec::try_from(limit).ok();
    retry_on_intr(|| poll(waits, limit.as_ref())).map(drop)
}

fn read_some(from: &OwnedFd, bytes: &mut Vec<u8>) -> Result<usize> {
    let mut chunk = [0; CHUNK_LEN];
    let length = or_nothing(rustix::io::read(from, &mut chunk))?;
    bytes.extend_from_slice(&chunk[..length]);
    Ok(length)
}

fn write_some(to: &OwnedFd, bytes: &mut Vec<u8>) -> Result<()> {
    if !bytes.is_empty() {
        let length = or_nothing(rustix::io::write(to, bytes))?;
        bytes.drain(..length);
    }
    Ok(())
}

fn or_nothing(moved: Result<usize>) -> Result<usize> {
    if matches!(moved, Err(Errno::AGAIN | Errno::INTR)) { Ok(0) } else { moved }
}
