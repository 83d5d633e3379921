//! The user's terminal, and when the sandbox gets its keys.
//!
//! The sandbox never has the terminal itself, since any process that does can read what is typed at the user's
//! shell, also from the background. It has a pseudo-terminal, and outgate relays between the two.

mod relay;

use std::io::{self, IsTerminal};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Signal;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::tcgetpgrp;
use serde::{Deserialize, Serialize};

use super::channel::wait_readable;
use super::signals::is_fatal;
use relay::Relay;

/// A terminal that takes no output holds up outgate for this long at a time.
const SCREEN_WAIT: Duration = Duration::from_millis(500);

/// Which standard streams are the controlling terminal. The pseudo-terminal takes their place.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Streams {
    pub input: bool,
    pub output: bool,
    pub error: bool,
}

pub struct Terminal {
    relay: Relay,
    streams: Streams,
    /// The sandbox gets the keys whenever outgate is in the foreground.
    is_wanted: bool,
    /// The lines that were waiting at the start. They may be further commands for the shell, pasted with this one.
    typed_ahead: Option<u64>,
    /// A typed line was waiting at the last look.
    line_was_waiting: bool,
    /// outgate has been told to end.
    is_hurried: bool,
}

impl Streams {
    /// `None` if outgate has no controlling terminal.
    pub fn find() -> Option<Self> {
        open_controlling().ok().map(|_| Self {
            input: is_controlling(stdin()),
            output: is_controlling(stdout()),
            error: is_controlling(stderr()),
        })
    }

    /// In a pipeline another program, such as a pager, may need the keys.
    pub fn are_interactive(self) -> bool {
        self.input && self.output
    }

    pub fn in_order(self) -> [bool; 3] {
        [self.input, self.output, self.error]
    }

    /// The number of a stream that is a terminal, and that is not replaced.
    pub fn other_terminal(streams: Option<Self>) -> Option<usize> {
        let replaced = streams.map(Self::in_order).unwrap_or_default();
        let mut all = [stdin(), stdout(), stderr()].into_iter().zip(replaced);
        all.position(|(stream, is_replaced)| stream.is_terminal() && !is_replaced)
    }
}

impl Terminal {
    /// `controller` is the outer end of the sandbox's pseudo-terminal.
    pub fn open(controller: OwnedFd, streams: Streams) -> io::Result<Self> {
        let relay = Relay::new(open_controlling()?, controller)?;
        let typed_ahead = relay.waiting_lines();
        let is_wanted = streams.are_interactive() && typed_ahead.is_none();
        Ok(Self { relay, streams, is_wanted, typed_ahead, line_was_waiting: false, is_hurried: false })
    }

    pub fn is_attached(&self) -> bool {
        self.relay.is_attached()
    }

    /// Notes that the command has tried to use its terminal.
    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Begins to relay the keys, if they are wanted and outgate is in the foreground. Says whether it does.
    pub fn attach(&mut self) -> bool {
        self.is_wanted && self.relay.attach()
    }

    /// Attaches if that has become due, and says whether it has. Call it several times a second, since a shell
    /// sends no signal when it brings a running job to the foreground.
    pub fn attach_if_due(&mut self) -> bool {
        if self.is_attached() {
            return false;
        }
        // A program that polls its input before it reads never asks for it. So it gets a new line that no other takes.
        let waiting = self.relay.waiting_lines();
        self.typed_ahead = self.typed_ahead.min(waiting);
        let line_is_waiting = self.streams.input && waiting > self.typed_ahead;
        self.is_wanted |= line_is_waiting && self.line_was_waiting;
        self.line_was_waiting = line_is_waiting;
        self.attach()
    }

    /// Shows what the command has printed, and leaves the terminal as it was found.
    pub fn detach(&mut self) {
        self.relay.drain(SCREEN_WAIT);
        self.relay.detach();
    }

    /// Shows what a command that has ended has printed. False if the terminal needs more time, and may have it.
    pub fn finish(&mut self) -> bool {
        self.is_hurried || self.relay.drain(SCREEN_WAIT)
    }

    /// Call it for each signal that outgate receives, before the command gets it.
    pub fn note(&mut self, signal: Signal) {
        self.is_hurried |= is_fatal(signal);
        self.relay.copy_size();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.detach();
    }
}

/// Waits as [`wait_readable`] does, and relays meanwhile. Gives the signal that a key has asked for, if one has.
///
/// When either terminal hangs up, the pseudo-terminal is closed, which hangs it up for the command too.
pub fn relay_until(
    terminal: &mut Option<Terminal>,
    readable: [BorrowedFd<'_>; 2],
    limit: Duration,
) -> Option<Signal> {
    let Some(Terminal { relay, .. }) = terminal else {
        wait_readable(readable, Some(limit));
        return None;
    };
    let outcome = relay.run(readable, limit);
    let key = relay.take_key();
    if outcome.is_err() {
        *terminal = None;
    }
    key
}

/// Without job control, outgate cannot tell whether a key is meant for the command.
pub fn not_enforced() -> Option<String> {
    let gap =
        "reading what is typed on a terminal that is a standard stream, and not outgate's controlling one";
    Streams::other_terminal(Streams::find()).map(|_| gap.into())
}

/// It is opened afresh, so that making it non-blocking affects no other program.
fn open_controlling() -> rustix::io::Result<OwnedFd> {
    rustix::fs::open("/dev/tty", OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

fn is_controlling(stream: BorrowedFd<'_>) -> bool {
    // rustix gives this error for a group whose leader is outside this PID namespace.
    matches!(tcgetpgrp(stream), Ok(_) | Err(Errno::OPNOTSUPP))
}
