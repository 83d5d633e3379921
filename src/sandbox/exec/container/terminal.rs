//! The user's terminal, while Podman's client relays it to the container's.

use std::io::{self, IsTerminal};

use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

use crate::sandbox::exec::signals::in_foreground;

/// The modes to put back.
pub struct Terminal(Termios);

impl Terminal {
    /// `None` unless all three streams are a terminal, since the container's would merge output and errors.
    pub fn open() -> Option<Self> {
        (in_foreground(io::stdin()) && io::stdout().is_terminal() && io::stderr().is_terminal())
            .then(|| tcgetattr(io::stdin()).ok().map(Self))?
    }

    /// The client's raw mode sends Ctrl-C into the container, where process 1 ignores it unless it has a
    /// handler. While it has none, the key raises SIGINT in outgate instead, which then ends the command.
    pub fn route_interrupt(&self, to_container: bool) {
        let Ok(mut modes) = tcgetattr(io::stdin()) else { return };
        let is_raw = !modes.local_modes.contains(LocalModes::ICANON);
        if is_raw && modes.local_modes.contains(LocalModes::ISIG) == to_container {
            modes.local_modes.set(LocalModes::ISIG, !to_container);
            modes.special_codes[SpecialCodeIndex::VSUSP] = libc::_POSIX_VDISABLE;
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
