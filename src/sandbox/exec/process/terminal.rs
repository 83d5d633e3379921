//! Sharing the terminal with the command.
//!
//! The command has a process group of its own, so that `kill 0` cannot reach outgate. outgate therefore does
//! for it what a shell does for a job: it makes that group the terminal's foreground, and takes it back.

use std::fs::File;
use std::io::{self, IsTerminal};

use rustix::process::Pid;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

use crate::sandbox::exec::signals::{in_foreground, take_foreground};

pub struct Terminal {
    device: File,
    /// The sandbox's group that had the terminal last. A shell in there may have passed it on.
    borrower: Pid,
    pub wanted: bool,
    pub lent: bool,
    /// The modes from before the command first had it.
    modes: Option<Termios>,
}

impl Terminal {
    /// Opens the controlling terminal, if there is one.
    pub fn open(group: i32) -> Option<Self> {
        // In a pipeline another program, such as a pager, may need it. There the command gets it on first use.
        let wanted = io::stdin().is_terminal() && io::stdout().is_terminal();
        Some(Self {
            device: File::open("/dev/tty").ok()?,
            borrower: Pid::from_raw(group)?,
            wanted,
            lent: false,
            modes: None,
        })
    }

    /// Does nothing while outgate is in the background. Returns whether the terminal was handed over.
    pub fn lend_if_wanted(&mut self) -> bool {
        if !self.wanted || !in_foreground(&self.device) {
            return false;
        }
        self.modes = self.modes.take().or_else(|| tcgetattr(&self.device).ok());
        self.lent = tcsetpgrp(&self.device, self.borrower).is_ok();
        self.lent
    }

    /// Returns whether it was lent.
    pub fn take_back(&mut self) -> bool {
        let was_lent = std::mem::take(&mut self.lent);
        if was_lent {
            self.borrower = tcgetpgrp(&self.device).unwrap_or(self.borrower);
            let _ = take_foreground(&self.device);
        }
        was_lent
    }

    /// Restores the terminal's modes, in case the command was killed before it could leave raw mode.
    pub fn restore_modes(&self) {
        if let Some(modes) = self.modes.as_ref().filter(|_| in_foreground(&self.device)) {
            let _ = tcsetattr(&self.device, OptionalActions::Now, modes);
        }
    }
}
