//! The signals that outgate passes on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill, raise};
use nix::unistd::Pid;
use rustix::pipe::{PipeFlags, pipe_with};

use super::sys::{self, Disposition};

const PASSED_ON: [Signal; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT];
const OWN_GROUP: Pid = Pid::from_raw(0);

/// Signals that have arrived. Handlers are used, not a mask, which outgate's children would inherit.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        sys::set_signal_pipe(writer);
        // The other two would kill outgate: the command can have the terminal send SIGIO, and SIGXFSZ
        // should be a failed write to the log.
        for signal in PASSED_ON.into_iter().chain([SIGIO, SIGXFSZ]) {
            // What `nohup` or a shell has set to be ignored stays ignored, for the command too.
            if sys::set_disposition(signal, Disposition::Note)? {
                sys::set_disposition(signal, Disposition::Ignore)?;
            }
        }
        // Ignored, it would lose the children's exit statuses.
        sys::set_disposition(SIGCHLD, Disposition::Default)?;
        Ok(Self(reader))
    }

    pub fn take(&self) -> Vec<Signal> {
        let mut numbers = [0; 64];
        let count = rustix::io::read(&self.0, &mut numbers).unwrap_or(0);
        let signals = numbers[..count].iter().filter_map(|&number| Signal::try_from(i32::from(number)).ok());
        signals.filter(|signal| PASSED_ON.contains(signal)).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether `signal` ends a process that has no handler for it.
pub fn is_fatal(signal: Signal) -> bool {
    !matches!(signal, SIGWINCH | SIGTSTP | SIGCONT)
}

/// Stops outgate, with its process group if `whole_group`, and returns once it is continued.
/// Where no shell could continue it, the kernel discards the stop.
pub fn suspend(whole_group: bool) -> io::Result<()> {
    let was_ignored = sys::set_disposition(SIGTSTP, Disposition::Ignore)?;
    if whole_group {
        kill(OWN_GROUP, SIGTSTP)?;
    }
    if !was_ignored {
        // Raised in this very thread, so that it has taken effect by the time `raise` returns.
        sys::set_disposition(SIGTSTP, Disposition::Default)?;
        raise(SIGTSTP)?;
        sys::set_disposition(SIGTSTP, Disposition::Note)?;
    }
    Ok(())
}

pub fn die_with_group(signal: Signal) {
    // SIGQUIT would dump outgate's memory, secrets included.
    let own = if signal == SIGQUIT { Disposition::Ignore } else { Disposition::Default };
    if sys::set_disposition(signal, own).is_ok() {
        let _ = kill(OWN_GROUP, signal);
    }
}

/// Calls `work`, which may then change the terminal even from the background.
pub fn despite_background<T>(work: impl FnOnce() -> T) -> T {
    let mask = SigSet::from(SIGTTOU).thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK);
    let result = work();
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    result
}
