//! Process 1 of the sandbox. It builds the mounts, confines itself, and then tends the command.
//!
//! The kernel keeps the command from signalling it, and kills every other process when it ends.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpid, setpgid};
use rustix::process::{WaitOptions, wait};

use super::plan::{OWN_FOLDER, Plan};
use super::{Confined, Event, Order, confine, mounts};
use crate::sandbox::exec::channel::{Channel, is_readable, wait_readable};
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::warden::release_standard_streams;
use crate::sandbox::exec::{EXPIRED, NOT_EXECUTABLE, NOT_FOUND, killed_by};

const OWN_GROUP: Pid = Pid::from_raw(0);
/// Within a PID namespace this is every process of it but init.
const EVERYONE: Pid = Pid::from_raw(-1);

pub fn main(outgate: &Channel) -> io::Result<()> {
    // `EVERYONE` would mean something far worse anywhere else.
    assert_eq!(getpid().as_raw(), 1, "init runs only as process 1 of a new namespace");
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    setpgid(OWN_GROUP, OWN_GROUP)?;
    let unshared =
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC).context("namespaces cannot be made");

    let plan = outgate.receive()?;
    let confined = unshared.and_then(|()| set_up(&plan));
    outgate.send(&confined)?;
    if confined.is_ok() && matches!(outgate.receive()?, Order::Start) {
        let exit = match spawn(&plan) {
            Ok(command) => tend(outgate, command, &plan)?,
            Err(status) => Event::Exited { status, key_press: None },
        };
        let _ = kill(EVERYONE, Signal::SIGKILL);
        while rustix::io::retry_on_intr(|| wait(WaitOptions::empty())).is_ok() {}
        outgate.send(&exit)?;
    }
    Ok(())
}

fn set_up(plan: &Plan) -> Result<Confined, Error> {
    let canary = Path::new(OWN_FOLDER).join("canary.sock");
    let _listening = mounts::build(plan, || UnixListener::bind(&canary))?;
    let landlock = confine::confine(plan)?;
    Ok(Confined { landlock, checks: confine::checks(&canary) })
}

fn spawn(plan: &Plan) -> Result<Pid, u8> {
    let (program, arguments) = plan.command.split_first().ok_or(NOT_FOUND)?;
    match Command::new(program).args(arguments).env_clear().envs(plan.variables.clone()).spawn() {
        Ok(child) => Ok(Pid::from_raw(child.id().cast_signed())),
        Err(error) => {
            let _ = writeln!(io::stderr(), "outgate: {program:?} cannot be run in the sandbox: {error}");
            Err(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE })
        }
    }
}

/// Reaps orphans and carries out orders until the command ends. An error means that outgate has gone.
fn tend(outgate: &Channel, command: Pid, plan: &Plan) -> io::Result<Event> {
    // Blocked only now, so that the command has not inherited the mask.
    let watched = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGINT, Signal::SIGQUIT]);
    watched.thread_block()?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    release_standard_streams()?;

    let expiry = plan.ttl.and_then(|ttl| Instant::now().checked_add(ttl));
    let mut key_press = None;
    let mut read_signals = || -> io::Result<Option<i32>> {
        while let Some(signal) = signals.read_signal()? {
            // Only the terminal sends these as the kernel, so the command cannot fake a key press.
            if signal.ssi_code == libc::SI_KERNEL {
                key_press = Some(signal.ssi_signo.cast_signed());
            }
        }
        Ok(key_press)
    };
    loop {
        read_signals()?;
        while let Ok(Some((child, state))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if child.as_raw_pid() != command.as_raw() {
                continue;
            }
            if let Some(signal) = state.stopping_signal() {
                outgate.send(&Event::Stopped { signal })?;
                continue;
            }
            let killer = state.terminating_signal();
            let status = killer.map_or_else(|| state.exit_status().unwrap_or(0) as u8, killed_by);
            return Ok(Event::Exited {
                status,
                key_press: read_signals()?.filter(|&key| Some(key) == killer),
            });
        }
        if is_readable(outgate) {
            match outgate.receive()? {
                Order::Signal { number, whole_group } => pass_on(command, number, whole_group),
                Order::Start | Order::Kill => break,
            }
        }
        let left = expiry.map(|expiry| expiry.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            break;
        }
        wait_readable([outgate.as_fd(), signals.as_fd()], left);
    }
    Ok(Event::Exited { status: EXPIRED, key_press: None })
}

fn pass_on(command: Pid, signal: i32, whole_group: bool) {
    let target = match getpgid(Some(command)).map(Pid::as_raw) {
        Ok(1) if whole_group => OWN_GROUP,
        Ok(group @ 2..) if whole_group => Pid::from_raw(-group),
        _ => command,
    };
    let _ = Signal::try_from(signal).and_then(|signal| kill(target, signal));
}
