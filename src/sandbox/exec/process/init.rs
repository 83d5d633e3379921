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
use super::session::Session;
use super::{confine, mounts, trust_stores};
use crate::sandbox::exec::channel::{Channel, is_readable, wait_readable};
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::exec::netns_helper::release_standard_streams;
use crate::sandbox::exec::sandbox::{EXPIRED, NOT_EXECUTABLE, NOT_FOUND, killed_by};
use crate::sandbox::exec::signals::Signals;
use crate::sandbox::exec::sys;
use crate::sandbox::probe::Check;

/// What outgate tells init, after the plan.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start {
        is_attached: bool,
    },
    /// outgate now relays the user's keys.
    Attached,
    Signal {
        number: i32,
        whole_group: bool,
    },
    Kill,
}

/// Init's answers to the plan.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    /// It comes with the outer end of the sandbox's terminal.
    Terminal,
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
    Exited(Ending),
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub status: u8,
    /// The signal that ended the command, if one did.
    pub killer: Option<i32>,
}

/// What init holds once it is confined.
#[derive(Default)]
struct Holdings {
    session: Option<Session>,
    ssh_agent: Option<UnixListener>,
}

pub fn main(outgate: &Channel) -> io::Result<()> {
    assert!(process::getpid().is_init(), "init runs only as process 1 of a new namespace");
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let unshared = sys::unshare_mounts_and_ipc().context("namespaces cannot be made");

    let plan = outgate.receive()?;
    let mut holdings = Holdings::default();
    let confined = unshared.and_then(|()| set_up(outgate, &plan, &mut holdings));
    let is_confined = confined.is_ok();
    outgate.send(&Progress::Done(confined))?;
    let Holdings { mut session, ssh_agent } = holdings;
    if let Some(listener) = ssh_agent {
        outgate.send_with(&(), Some(listener.as_fd()))?;
    }
    if is_confined && let Order::Start { is_attached } = outgate.receive()? {
        let ending = match spawn(&plan, session.as_ref(), is_attached) {
            Ok(command) => supervise(outgate, command, &plan, &mut session)?,
            Err(status) => Ending { status, killer: None },
        };
        // This is kill(-1), which reaches every other process of the namespace.
        let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
        while rustix::io::retry_on_intr(|| wait(WaitOptions::empty())).is_ok() {}
        outgate.send(&Event::Exited(ending))?;
    }
    Ok(())
}

fn set_up(outgate: &Channel, plan: &Plan, holdings: &mut Holdings) -> Result<Confined, Error> {
    let canary = Path::new(OWN_FOLDER).join("canary.sock");
    let _listening =
        mounts::build(plan, || trust_stores::install(plan).and_then(|()| UnixListener::bind(&canary)))?;
    holdings.session =
        leave_outgates_group(outgate, plan).context("the sandbox's terminal cannot be made")?;
    let (landlock, unix_sockets, calls) = confine::confine(plan)?;
    if let Some(calls) = calls {
        outgate
            .send_with(&Progress::Mediate, Some(calls.as_fd()))
            .context("the sockets cannot be handed over")?;
    }
    let checks = confine::checks(&canary);
    // Made only now, it counts as the sandbox's own socket, and not as one of the host's.
    let listener = plan.ssh_agent.as_ref().map(UnixListener::bind).transpose();
    holdings.ssh_agent = listener.context("the Unix socket of --ssh-agent cannot be made")?;
    confine::forbid_tracing()?;
    Ok(Confined { landlock, unix_sockets, checks })
}

/// Keeps `kill 0` from reaching outgate. Where there is a terminal, it takes a session to leave that behind too.
fn leave_outgates_group(outgate: &Channel, plan: &Plan) -> io::Result<Option<Session>> {
    let Some(streams) = plan.terminal else {
        process::setpgid(None, None)?;
        return Ok(None);
    };
    let (session, controller) = Session::start(streams)?;
    outgate.send_with(&Progress::Terminal, Some(controller.as_fd()))?;
    Ok(Some(session))
}

fn spawn(plan: &Plan, session: Option<&Session>, is_attached: bool) -> Result<Pid, u8> {
    let (program, arguments) = plan.command.split_first().ok_or(NOT_FOUND)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(plan.variables.clone());
    let prepared = session.map_or(Ok(()), |session| session.prepare(&mut command, is_attached));
    match prepared.and_then(|()| command.spawn()) {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(error) => {
            let _ = writeln!(io::stderr(), "outgate: {program:?} cannot be run in the sandbox: {error}");
            Err(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE })
        }
    }
}

/// Reaps orphans and carries out orders until the command ends. An error means that outgate has gone.
fn supervise(
    outgate: &Channel,
    command: Pid,
    plan: &Plan,
    session: &mut Option<Session>,
) -> io::Result<Ending> {
    let signals = Signals::catch(&[Signal::CHILD])?;
    release_standard_streams()?;

    let expiry = plan.ttl.and_then(|ttl| Instant::now().checked_add(ttl));
    loop {
        signals.take().for_each(drop);
        while let Ok(Some((child, state))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if child != command {
                continue;
            }
            if let Some(signal) = state.stopping_signal() {
                session.iter_mut().for_each(Session::take_foreground);
                outgate.send(&Event::Stopped(signal))?;
                continue;
            }
            let killer = state.terminating_signal();
            let status = killer.map_or_else(|| state.exit_status().unwrap_or(0) as u8, killed_by);
            return Ok(Ending { status, killer });
        }
        if is_readable(outgate) {
            match outgate.receive()? {
                Order::Signal { number, whole_group } => pass_on(command, number, whole_group),
                Order::Attached => session.iter().for_each(|session| session.give_foreground(command)),
                Order::Start { .. } | Order::Kill => break,
            }
        }
        let left = expiry.map(|expiry| expiry.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            break;
        }
        wait_readable([outgate.as_fd(), signals.as_fd()], left);
    }
    Ok(Ending { status: EXPIRED, killer: None })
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
