//! The sandbox that needs no engine: the host's own files, seen through new namespaces.
//!
//! This file is outgate's side. [`init`] is the other.

mod confine;
pub mod init;
mod mediator;
mod mounts;
mod plan;
mod seccomp;
mod session;
mod sight;
mod staging;
mod streams;
mod tree;
mod trust_stores;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Signal;

use super::channel::{Channel, is_readable};
use super::error::{Context, Error};
use super::files::{Guards, Scratch, View, Watch, hints, thrown_away};
use super::held::{NO_SHIELD, Shield};
use super::job::{Job, ProcessOptions};
use super::netns_helper::{Namespaces, NetnsHelper};
use super::network::sockets::Wanted;
use super::sandbox::{Exit, Prepared, Sandbox, Setup, killed_by};
use super::signals;
use super::terminal::{self, Terminal};
use super::trust::Roots;
use super::variables::Variables;
use init::{Confined, Ending, Event, Order, Progress};
pub(super) use plan::OWN_FOLDER;
use plan::Plan;
use seccomp::UnixSockets;
use sight::Files;

/// Where no shell will ever bring outgate to the foreground, a command that wants the terminal retries this often.
const BACKGROUND_RETRY: Duration = Duration::from_millis(100);

const NO_UNIX_SOCKETS: &str = "The command could not use Unix sockets, which Chromium and process pools need: this \
    kernel's Landlock is older than ABI 9, and outgate cannot make the connections instead where ptrace is forbidden or \
    another program has a seccomp listener. --image does not have this limit.";

struct Process {
    init: Channel,
    plan: Plan,
    files: Files,
    /// What this kernel kept the command from doing.
    hints: Vec<String>,
    scratch: Option<Scratch>,
    description: serde_json::Value,
    terminal: Option<Terminal>,
    /// The signal that a key last asked for.
    key: Option<Signal>,
    running: bool,
    /// The command has ended, and its last output may still be on its way to the terminal.
    exit: Option<Exit>,
    /// Whether outgate itself was told to stop, and waits for the command to do so first.
    stopping: bool,
}

pub(super) fn prepare(
    job: &Job,
    options: &ProcessOptions,
    guards: &Guards,
    shield: &mut Shield,
    variables: Variables,
    wanted: &Wanted,
) -> Result<Prepared, Error> {
    let (init, theirs) = Channel::pair().context("a socket pair cannot be made")?;
    let helper = NetnsHelper::start(&Namespaces::New, theirs.as_fd(), wanted)?;
    let mut watch = Watch::default();
    let scratch = make_scratch(options)?;
    let mut files = Files::new(job, options, guards, shield, &mut watch)?;
    let (mut plan, description) = Plan::new(job, options, scratch.as_ref(), guards, variables, &mut files);
    let (sockets, pid) = helper.sockets()?;
    plan.can_mediate = mediator::is_possible(pid);
    let process = Process {
        init,
        plan,
        files,
        hints: Vec::new(),
        scratch,
        description,
        terminal: None,
        key: None,
        running: false,
        exit: None,
        stopping: false,
    };
    Ok(Prepared { sandbox: Box::new(process), helper, sockets, watch })
}

/// `None` if the default place will not do.
fn make_scratch(options: &ProcessOptions) -> Result<Option<Scratch>, Error> {
    let parent = options.scratch_dir.as_deref();
    let made = Scratch::new(parent, options.scratch_size);
    match made.context(format_args!("{:?} cannot hold the scratch space", Scratch::shared_folder(parent))) {
        Err(error) if parent.is_none() => {
            tracing::warn!("{error}; it is kept in memory instead, unless you give --scratch-dir DIR");
            Ok(None)
        }
        made => made.map(Some),
    }
}

impl Sandbox for Process {
    fn finish_setup(&mut self, roots: Roots, shield: &mut Shield) -> Result<Setup, Error> {
        let layout = &mut self.files.layout;
        shield.protect(layout).and_then(|()| shield.raise(layout.kept_home.as_deref())).context(NO_SHIELD)?;
        streams::check(layout)?;
        self.plan.layers = layout.layers.iter().map(|(path, view)| (path.into(), view.clone())).collect();
        self.plan.pins = layout.pins.iter().map(Into::into).collect();
        self.plan.roots = Some(roots);
        let Confined { landlock, unix_sockets, checks } =
            self.send_plan().context("the sandbox was not set up")??;
        if unix_sockets == UnixSockets::PairsOnly {
            self.hints.push(NO_UNIX_SOCKETS.into());
        }
        let mut description = self.description.take();
        description["landlock"] = serde_json::json!(landlock);
        description["unix_sockets"] = serde_json::json!(unix_sockets);
        Ok(Setup { description, not_enforced: landlock.not_enforced(), checks })
    }

    fn open_ssh_agent(&mut self) -> Result<Option<UnixListener>, Error> {
        if self.plan.ssh_agent.is_none() {
            return Ok(None);
        }
        let ((), socket) = self.init.receive_with().context("the sandbox's first process was lost")?;
        Ok(socket.map(Into::into))
    }

    fn start(&mut self) -> Result<(), Error> {
        let is_attached = self.terminal.as_mut().is_some_and(Terminal::attach);
        self.running = true;
        self.init.send(&Order::Start { is_attached }).context("the command cannot be started")
    }

    fn wait(&mut self, signals: BorrowedFd<'_>, limit: Duration) {
        if self.terminal.as_mut().is_some_and(Terminal::attach_if_due) {
            self.order(&Order::Attached);
        }
        let key = terminal::relay_until(&mut self.terminal, [self.init.as_fd(), signals], limit);
        self.key = key.or(self.key);
    }

    fn advance(&mut self) -> Result<Option<Exit>, Error> {
        if self.scratch.as_ref().is_some_and(Scratch::is_over_limit) {
            return Err(Error::Unavailable(
                "the command was ended because /tmp, /var/tmp and its home folder outgrew the scratch space; \
                 raise --scratch-size"
                    .into(),
            ));
        }
        if self.running && is_readable(&self.init) {
            match self.init.receive().context("the sandbox's first process was lost")? {
                Event::Stopped(signal) => self.follow_stop(matches!(signal, libc::SIGTTIN | libc::SIGTTOU)),
                Event::Exited(Ending { status, killer }) => {
                    let key_press = self.key.filter(|key| Some(key.as_raw()) == killer);
                    self.running = false;
                    self.exit = Some(Exit { status, key_press });
                }
            }
        }
        Ok(self.exit.filter(|_| self.terminal.as_mut().is_none_or(Terminal::finish)))
    }

    fn signal(&mut self, signal: Signal) {
        self.stopping |= signal == Signal::TSTP;
        if let Some(terminal) = &mut self.terminal {
            terminal.note(signal);
            if signal == Signal::CONT && terminal.attach() {
                self.order(&Order::Attached);
            }
        }
        // A terminal sends its signals to a whole job. The others are meant for one process.
        let whole_group = !matches!(signal, Signal::TERM | Signal::USR1 | Signal::USR2);
        self.order(&Order::Signal { number: signal.as_raw(), whole_group });
    }

    fn hints(&self, status: u8) -> Vec<String> {
        let mut all = self.hints.clone();
        let was_killed = (killed_by(1)..=killed_by(libc::SIGRTMAX())).contains(&status);
        if status != 0 && !was_killed {
            all.extend(hints::for_failure(&self.files.layout, &self.files.folder, &self.plan.command));
        }
        all
    }

    fn thrown_away(&self) -> Vec<PathBuf> {
        let Files { layout, home, .. } = &self.files;
        match &self.scratch {
            Some(scratch) if *layout.view(home) == View::Private => {
                thrown_away::work_in_home(layout, home, &scratch.path().join(Scratch::name_of(home)))
            }
            _ => Vec::new(),
        }
    }

    fn kill(&mut self) {
        if std::mem::take(&mut self.running) {
            self.order(&Order::Kill);
            while let Ok(Event::Stopped(_)) = self.init.receive() {}
        }
        self.terminal = None;
    }
}

impl Process {
    fn order(&self, order: &Order) {
        // If init is gone, `advance` says so.
        let _ = self.init.send(order);
    }

    fn send_plan(&mut self) -> io::Result<Result<Confined, Error>> {
        self.init.send(&self.plan)?;
        loop {
            match self.init.receive_with()? {
                (Progress::Terminal, controller) => {
                    let (controller, streams) = controller.zip(self.plan.terminal).ok_or(Errno::MFILE)?;
                    self.terminal = Some(Terminal::open(controller, streams)?);
                }
                (Progress::Mediate, calls) => mediator::start(calls.ok_or(Errno::MFILE)?)?,
                (Progress::Done(confined), _) => return Ok(confined),
            }
        }
    }

    /// The command has stopped. The shell watches outgate, so outgate must look stopped too.
    fn follow_stop(&mut self, wants_terminal: bool) {
        let asked = std::mem::take(&mut self.stopping);
        match &mut self.terminal {
            Some(terminal) if wants_terminal => {
                terminal.want();
                if !terminal.attach() {
                    terminal.detach();
                    let _ = signals::suspend(true);
                    std::thread::sleep(BACKGROUND_RETRY);
                }
            }
            Some(terminal) if terminal.is_attached() => {
                terminal.detach();
                let _ = signals::suspend(true);
            }
            _ if asked => drop(signals::suspend(false)),
            // It stopped itself, away from any terminal. That must not be a way to stop outgate.
            _ => return,
        }
        self.signal(Signal::CONT);
    }
}
