//! The signals that outgate passes on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Signal, kill_current_process_group};

use super::sys::{self, Disposition};

const FATAL: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
const HARMLESS: [Signal; 3] = [Signal::WINCH, Signal::TSTP, Signal::CONT];

/// Signals that have arrived. Handlers are used, not a mask, which children would inherit.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        sys::set_signal_pipe(writer);
        // Ignored, it would lose the children's exit statuses.
        sys::set_disposition(Signal::CHILD, Disposition::Default)?;
        for &signal in signals {
            // What `nohup` or a shell has set to be ignored stays ignored, for the command too.
            if sys::set_disposition(signal, Disposition::Note)? {
                sys::set_disposition(signal, Disposition::Ignore)?;
            }
        }
        Ok(Self(reader))
    }

    /// Also catches two that would kill outgate: the command can have the terminal send SIGIO, and SIGXFSZ
    /// should be a failed write to the log.
    pub fn catch_to_pass_on() -> io::Result<Self> {
        Self::catch(&[&FATAL[..], &HARMLESS, &[Signal::IO, Signal::XFSZ]].concat())
    }

    pub fn take_to_pass_on(&self) -> impl Iterator<Item = Signal> + use<> {
        self.take().filter(|signal| FATAL.contains(signal) || HARMLESS.contains(signal))
    }

    pub fn take(&self) -> impl Iterator<Item = Signal> + use<> {
        let mut bytes = [0; 1024];
        let count = rustix::io::read(&self.0, &mut bytes).unwrap_or(0);
        bytes.into_iter().take(count).filter_map(|byte| Signal::from_named_raw(byte.into()))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether `signal` ends a process that has no handler for it.
pub fn is_fatal(signal: Signal) -> bool {
    FATAL.contains(&signal)
}

/// Stops outgate, with its process group if `whole_group`, and returns once it is continued.
/// Where no shell could continue it, the kernel discards the stop.
pub fn suspend(whole_group: bool) -> io::Result<()> {
    let was_ignored = sys::set_disposition(Signal::TSTP, Disposition::Ignore)?;
    if whole_group {
        kill_current_process_group(Signal::TSTP)?;
    }
    if !was_ignored {
        sys::set_disposition(Signal::TSTP, Disposition::Default)?;
        sys::raise(Signal::TSTP);
        sys::set_disposition(Signal::TSTP, Disposition::Note)?;
    }
    Ok(())
}

/// A shell goes on with its loop or script after Ctrl-C, unless the program that it waited for has died of that.
pub fn die_if_interrupted() {
    if sys::was_interrupted_by_key() && sys::set_disposition(Signal::INT, Disposition::Default).is_ok() {
        sys::raise(Signal::INT);
    }
}

pub fn die_with_group(signal: Signal) {
    // SIGQUIT would dump outgate's memory, secrets included.
    let own = if signal == Signal::QUIT { Disposition::Ignore } else { Disposition::Default };
    if sys::set_disposition(signal, own).is_ok() {
        let _ = kill_current_process_group(signal);
    }
}

pub fn in_foreground(terminal: impl AsFd) -> bool {
    match rustix::termios::tcgetpgrp(terminal) {
        // rustix gives this error for a group whose leader is outside this PID namespace.
        Err(rustix::io::Errno::OPNOTSUPP) => sys::own_group().is_none(),
        group => group.is_ok_and(|group| Some(group) == sys::own_group()),
    }
}
