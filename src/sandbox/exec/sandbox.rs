//! What the two kinds of sandbox have in common.

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;

use super::error::Error;
use super::files::Watch;
use super::held::Shield;
use super::netns_helper::NetnsHelper;
use super::network::sockets::Sockets;
use super::search::Findings;
use super::trust::Roots;
use crate::sandbox::probe::Check;

/// The exit status when a tripwire has ended the run.
pub const TRIPPED: u8 = 123;
/// The exit status when `--ttl` ran out, as with timeout(1).
pub const EXPIRED: u8 = 124;
/// The exit statuses for a program that cannot be run, and for one that is missing, as in a shell.
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// A place for the command, with no way out but the helper's sockets.
pub trait Sandbox {
    /// Completes the sandbox, and raises the shield. The command does not run yet.
    fn finish_setup(&mut self, roots: Roots, shield: &mut Shield) -> Result<Setup, Error>;
    /// The socket that the command takes for its SSH agent, if it is lent one.
    fn open_ssh_agent(&mut self) -> Result<Option<UnixListener>, Error>;
    fn start(&mut self) -> Result<(), Error>;
    /// Relays the terminal until [`Sandbox::advance`] has something to do, `signals` can be read, or `limit` has passed.
    fn wait(&mut self, signals: BorrowedFd<'_>, limit: Duration);
    /// Deals with what has happened, without waiting. Once it gives an exit, no process is left.
    fn advance(&mut self) -> Result<Option<Exit>, Error>;
    /// Passes on a signal that outgate received.
    fn signal(&mut self, signal: Signal);
    /// Ends every process, and returns when they are gone.
    fn kill(&mut self);
    /// What the sandbox kept the command from doing, and the remedy, for a command that ended with `status`.
    fn hints(&self, status: u8) -> Vec<String>;
    /// What looks like work among the files that go with the sandbox.
    fn thrown_away(&self) -> Vec<PathBuf> {
        Vec::new()
    }
    /// Searches what the command left behind.
    fn search(&self) -> Option<Findings> {
        None
    }
}

/// A sandbox whose network is ready.
pub struct Prepared {
    pub sandbox: Box<dyn Sandbox>,
    pub helper: NetnsHelper,
    pub sockets: Sockets,
    pub watch: Watch,
}

pub struct Setup {
    /// What was set up, for the log. It names variables, and never holds their values.
    pub description: serde_json::Value,
    pub not_enforced: Vec<String>,
    /// Checks on powers that a process can lose and never regain, so that the first proof settles them.
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub status: u8,
    /// The signal that ended the command, if a key press sent it.
    pub key_press: Option<Signal>,
}

/// How a shell reports a process that `signal` ended.
pub fn killed_by(signal: i32) -> u8 {
    128u8.saturating_add(u8::try_from(signal).unwrap_or(u8::MAX))
}
