//! Process 1 of the sandbox. It builds the mounts, confines itself, and then supervises the command.
//!
//! The kernel keeps the command from signalling it, and kills every other process when it ends.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use rustix::process::{self, Pid, Signal, WaitOptions, wait};
use serde::{Deserialize, Serialize};

use super::plan::{OWN_FOLDER, Plan};
use super::seccomp::UnixSockets;
use super::{confine, mounts, trust_stores};
use crate::sandbox::exec::channel::{Channel, is_readable, wait_readable};
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::netns_helper::release_standard_streams;
use crate::sandbox::exec::sandbox::{EXPIRED, Exit, NOT_EXECUTABLE, NOT_FOUND, killed_by};
use crate::sandbox::exec::signals::Signals;
use crate::sandbox::exec::sys;
use crate::sandbox::probe::Check;

/// What outgate tells init, after the plan.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start,
    Signal { number: i32, whole_group: bool },
    Kill,
}

/// Init's answers to the plan.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    /// It comes with the descriptor on which the sandbox's socket calls arrive.
    Mediate,
    Done(Result<Confined, Error>),
}

#[derive(Serialize, Deserialize)]
pub struct Confined {
    pub landlock: confine::Landlock,
    pub unix_sockets: UnixSockets,
    pub checks: Vec<Check>,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The command was stopped by this signal.
    Stopped(i32),
    /// The command has ended, and so has every other process.
    Exited(Exit),
}

pub fn main(outgate: &Channel) -> io::Result<()> {
    assert!(process::getpid().is_init(), "init runs only as process 1 of a new namespace");
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    process::setpgid(None, None)?;
    let unshared = sys::unshare_mounts_and_ipc().context("namespaces cannot be made");

    let plan = outgate.receive()?;
    let mut ssh_agent = None;
    let confined = unshared.and_then(|()| set_up(outgate, &plan, &mut ssh_agent));
    let is_confined = confined.is_ok();
    outgate.send(&Progress::Done(confined))?;
    if let Some(listener) = ssh_agent {
        outgate.send_with(&(), Some(listener.as_fd()))?;
    }
    if is_confined && matches!(outgate.receive()?, Order::Start) {
        let exit = match spawn(&plan) {
            Ok(command) => supervise(outgate, command, &plan)?,
            Err(status) => Exit { status, key_press: None },
        };
        // This is kill(-1), which reaches every other process of the namespace.
        let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
        while rustix::io::retry_on_intr(|| wait(WaitOptions::empty())).is_ok() {}
        outgate.send(&Event::Exited(exit))?;
    }
    Ok(())
}

fn set_up(outgate: &Channel, plan: &Plan, ssh_agent: &mut Option<UnixListener>) -> Result<Confined, Error> {
    let canary = Path::new(OWN_FOLDER).join("canary.sock");
    let _listening =
        mounts::build(plan, || trust_stores::install(plan).and_then(|()| UnixListener::bind(&canary)))?;
    let (landlock, unix_sockets, calls) = confine::confine(plan)?;
    if let Some(calls) = calls {
        outgate
            .send_with(&Progress::Mediate, Some(calls.as_fd()))
            .context("the sockets cannot be handed over")?;
    }
    let checks = confine::checks(&canary);
    // Made only now, it counts as the sandbox's own socket, and not as one of the host's.
    let listener = plan.ssh_agent.as_ref().map(UnixListener::bind).transpose();
    *ssh_agent = listener.context("the Unix socket of --ssh-agent cannot be made")?;
    confine::forbid_tracing()?;
    Ok(Confined { landlock, unix_sockets, checks })
}

fn spawn(plan: &Plan) -> Result<Pid, u8> {
    let (program, arguments) = plan.command.split_first().ok_or(NOT_FOUND)?;
    match Command::new(program).args(arguments).env_clear().envs(plan.variables.clone()).spawn() {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(error) => {
            let _ = writeln!(io::stderr(), "outgate: {program:?} cannot be run in the sandbox: {error}");
            Err(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE })
        }
    }
}

/// Reaps orphans and carries out orders until the command ends. An error means that outgate has gone.
fn supervise(outgate: &Channel, command: Pid, plan: &Plan) -> io::Result<Exit> {
    let signals = Signals::catch(&[Signal::CHILD, Signal::INT, Signal::QUIT])?;
    release_standard_streams()?;

    let expiry = plan.ttl.and_then(|ttl| Instant::now().checked_add(ttl));
    let mut key_press = None;
    loop {
        key_press = signals.take_key_press().or(key_press);
        while let Ok(Some((child, state))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if child != command {
                continue;
            }
            if let Some(signal) = state.stopping_signal() {
                outgate.send(&Event::Stopped(signal))?;
                continue;
            }
            let killer = state.terminating_signal();
            let status = killer.map_or_else(|| state.exit_status().unwrap_or(0) as u8, killed_by);
            let key_press = signals.take_key_press().or(key_press).filter(|&key| Some(key) == killer);
            return Ok(Exit { status, key_press });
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
    Ok(Exit { status: EXPIRED, key_press: None })
}

fn pass_on(command: Pid, signal: i32, whole_group: bool) {
    let Some(signal) = Signal::from_named_raw(signal) else { return };
    // The command may have ended in the meantime.
    let _ = match process::getpgid(Some(command)) {
        Ok(group) if whole_group && group.is_init() => process::kill_current_process_group(signal),
        Ok(group) if whole_group => process::kill_process_group(group, signal),
        _ => process::kill_process(command, signal),
    };
}
