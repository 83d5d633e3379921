//! The sandbox's own terminal, for which init does what a shell does for a job.
//!
//! The command is in its foreground only while outgate relays the keys. At other times the kernel stops a command
//! that reads, and so outgate learns that it wants them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Pid, Signal};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use rustix_openpty::{Pty, openpty};

use crate::sandbox::exec::sys::{self, Disposition};
use crate::sandbox::exec::terminal::Streams;

pub struct Session {
    terminal: OwnedFd,
    /// The group that had the foreground last. A shell in the sandbox may have passed it on.
    last_group: Option<Pid>,
}

impl Session {
    /// Leaves the user's terminal for a new one, and gives its outer end.
    pub fn start(streams: Streams) -> io::Result<(Self, OwnedFd)> {
        let Pty { controller, user: terminal } = openpty(None, None)?;
        process::setsid()?;
        process::ioctl_tiocsctty(&terminal)?;
        // A shell ignores these within `$(…)`, and the command's read would then fail where it should stop.
        for signal in [Signal::TTIN, Signal::TTOU] {
            sys::set_disposition(signal, Disposition::Default)?;
        }
        for (replace, is_terminal) in
            [dup2_stdin, dup2_stdout, dup2_stderr].into_iter().zip(streams.in_order())
        {
            if is_terminal {
                replace(terminal.as_fd())?;
            }
        }
        Ok((Self { terminal, last_group: None }, controller))
    }

    /// The command needs a group of its own, since the kernel never stops the group of a session's leader.
    pub fn prepare(&self, command: &mut Command, is_attached: bool) -> io::Result<()> {
        command.process_group(0);
        if is_attached {
            sys::in_foreground_of(command, self.terminal.try_clone()?);
        }
        Ok(())
    }

    /// It does nothing if the command has the foreground already. A child that read too early has stopped unseen, so
    /// the whole group is continued.
    pub fn give_foreground(&self, command: Pid) {
        let give = |group| {
            tcsetpgrp(&self.terminal, group).and_then(|()| process::kill_process_group(group, Signal::CONT))
        };
        if self.last_group.is_none_or(|group| give(group).is_err()) {
            // The command may have ended in the meantime.
            let _ = process::getpgid(Some(command)).and_then(give);
        }
    }

    pub fn take_foreground(&mut self) {
        self.last_group = tcgetpgrp(&self.terminal).ok().filter(|group| !group.is_init()).or(self.last_group);
        // This fails only if the terminal has hung up.
        let _ = sys::take_foreground(&self.terminal);
    }
}
