//! The sandbox as a Podman container with no network.
//!
//! `podman init` makes the container's namespaces and stops short of the command. That leaves time for the
//! helper to open the listener in there, and for the first proof.

mod facts;
mod image;
mod mounts;
mod network;
mod podman;
mod seccomp;
mod trust_stores;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix_openpty::{Pty, openpty};
use tempfile::TempDir;

use super::channel::wait_readable;
use super::error::{Context, Error};
use super::files::{Guards, Watch};
use super::held::Shield;
use super::job::{ContainerOptions, Job};
use super::netns_helper::{Namespaces, NetnsHelper};
use super::network::local_names::CONTAINER_HOSTNAME;
use super::network::sockets::Wanted;
use super::sandbox::{Exit, Prepared, Sandbox, Setup, killed_by};
use super::search::{self, Findings};
use super::signals;
use super::terminal::{self, Streams, Terminal};
use super::trust::{NODE_ROOTS, Roots};
use super::variables::{self, Variables};
use crate::sandbox::probe::privileges::{self, ProcessStatus};
use facts::Inspected;
use image::Image;
use podman::{Created, Podman};

/// What a package manager needs as root: to own files, and to drop to a user of its own.
const CAPABILITIES: &str = "CHOWN,DAC_OVERRIDE,FOWNER,FSETID,KILL,SETGID,SETUID";
/// How long a killed container, and then Podman's client, may take to go.
const KILL_WAIT: Duration = Duration::from_secs(10);

struct Container {
    created: Created,
    pid: i32,
    pidfd: OwnedFd,
    setup: Option<Setup>,
    /// Files that Podman reads while it sets the container up, and the stand-ins for hidden ones.
    scratch: TempDir,
    ssh_agent: Option<UnixListener>,
    streams: Option<Streams>,
    terminal: Option<Terminal>,
    /// The signal that a key last asked for.
    key: Option<Signal>,
    /// This is the process of `podman start --attach`, and its pidfd.
    client: Option<(Child, OwnedFd)>,
    /// A signal that the command had no handler for, and that was carried out on its behalf.
    ended_by: Option<Signal>,
    unix_sockets: bool,
    writable: Vec<PathBuf>,
    passed: Vec<(String, OsString)>,
}

pub(super) fn prepare(
    job: &Job,
    options: &ContainerOptions,
    guards: &Guards,
    shield: &mut Shield,
    mut variables: Variables,
    wanted: &Wanted,
) -> Result<Prepared, Error> {
    let scratch =
        tempfile::Builder::new().prefix("outgate-").tempdir().context("a temporary folder cannot be made")?;
    let mut watch = Watch::default();
    let volumes = mounts::volumes(&options.mounts, guards, shield, scratch.path(), &mut watch)?;
    let podman = Podman::find()?;
    podman.collect_abandoned();
    let image = Image::find(&podman, &options.image)?;

    variables.inherit(job, |name| variables::TERMINAL.contains(&name));
    if let Some(home) = options.mounts.iter().find(|mount| mount.is_home) {
        variables.offer("HOME", &home.destination);
    }
    if variables.has_trust {
        if let Some(options) = image.variable(variables::JAVA_OPTIONS) {
            variables.offer(variables::JAVA_OPTIONS, options);
        }
        variables.offer("APT_CONFIG", trust_stores::APT_CONFIG);
    } else if let Some(roots) = image.variable(NODE_ROOTS) {
        variables.offer(NODE_ROOTS, roots);
    }
    variables.trust(job, trust_stores::FOLDER);
    // Without a mount, no socket of the host can be named.
    let unix_sockets = options.mounts.is_empty() || options.allow_unix_sockets;
    let (mut own, ssh_agent) =
        network::volumes(job, scratch.path()).context("a temporary file cannot be made")?;
    own.push(trust_stores::node_volume(scratch.path()).context("a temporary file cannot be made")?);
    own.retain(|own| volumes.iter().all(|asked| asked.destination != own.destination));
    if ssh_agent.is_some() {
        if !unix_sockets {
            return Err(Error::Usage(
                "--ssh-agent needs Unix sockets, which a container with mounts is refused; add --allow-unix-sockets".into(),
            ));
        }
        variables.offer(variables::SSH_AGENT, network::SSH_AGENT);
    }
    let profile = scratch.path().join("seccomp.json");
    fs::write(&profile, seccomp::profile(podman.seccomp_profile(), unix_sockets)?)
        .context("the seccomp profile cannot be written")?;
    let streams = Streams::find();

    let mut flags = flags(job, options, &podman, &image, &variables)?;
    flags.push(joined("--security-opt=seccomp=", &profile));
    flags.extend(has_terminal(streams).then(|| "--tty".into()));
    flags.extend(volumes.iter().chain(&own).map(|volume| joined("--volume=", volume.argument())));
    let created = podman.create(&job.run, &flags, &variables.passed, &image.id)?;
    let is_given = |name: &str| variables.set.contains_key(name) || variables.passed.contains_key(name);
    image.check(&Inspected::of(&created)?.config, is_given)?;
    created.run(&["init"]).map_err(|error| match error.to_string() {
        // Podman's exit status is the same for every failure, so only its words tell this one apart.
        text if text.contains("a command that was not found") => Error::NotFound(text),
        _ => error,
    })?;

    let inspected = Inspected::of(&created)?.without_mounts(&own);
    let pid = inspected.pid();
    let pidfd = open_pidfd(pid).context("the container's first process cannot be found")?;
    let helper = NetnsHelper::start(&Namespaces::Container { pid }, pidfd.as_fd(), wanted)?;
    let (sockets, _) = helper.sockets()?;

    let mut setup = inspected.describe(&created, job, options, &image, &volumes);
    setup.checks.extend([privileges::capabilities(&pid.to_string()), privileges::lockdown(&pid.to_string())]);
    if unix_sockets && !options.mounts.is_empty() {
        setup.not_enforced.push("connections to the host's Unix sockets inside the mounts".into());
    }
    let container = Container {
        created,
        pid,
        pidfd,
        setup: Some(setup),
        scratch,
        ssh_agent,
        streams,
        terminal: None,
        key: None,
        client: None,
        ended_by: None,
        unix_sockets,
        writable: options
            .mounts
            .iter()
            .filter(|mount| mount.writable)
            .map(|mount| mount.source.clone())
            .collect(),
        passed: variables.passed.into_iter().collect(),
    };
    Ok(Prepared { sandbox: Box::new(container), helper, sockets, watch })
}

/// Each is spelt out, so that nothing in containers.conf or in the image can loosen it.
fn flags(
    job: &Job,
    options: &ContainerOptions,
    podman: &Podman,
    image: &Image,
    variables: &Variables,
) -> Result<Vec<OsString>, Error> {
    let fixed = "--interactive --network=none --pid=private --ipc=private --uts=private --cap-drop=ALL \
                 --security-opt=no-new-privileges --image-volume=ignore --no-healthcheck --http-proxy=false \
                 --env-host=false --systemd=false --log-driver=none --sdnotify=ignore --pull=never \
                 --seccomp-policy=default --label=io.containers.autoupdate=disabled";
    let mut flags: Vec<OsString> = fixed.split_whitespace().map(Into::into).collect();
    flags.push(format!("--cap-add={CAPABILITIES}").into());
    flags.push(format!("--hostname={CONTAINER_HOSTNAME}").into());

    let ContainerOptions { memory, cpus, pids, .. } = options;
    let limits = [
        ("memory", format!("--memory={memory}")),
        ("memory", format!("--memory-swap={memory}")),
        ("cpu", format!("--cpus={cpus}")),
        ("pids", format!("--pids-limit={pids}")),
    ];
    flags.extend(
        limits.into_iter().filter(|(controller, _)| podman.controls(controller)).map(|(_, flag)| flag.into()),
    );

    flags.extend(image.variable_flags().map(Into::into));
    flags.extend(variables.set.iter().map(|(name, value)| joined(&format!("--env={name}="), value)));
    let workdir = options.workdir.clone().or_else(|| mounts::working_folder(&options.mounts));
    flags.extend(workdir.map(|folder| joined("--workdir=", folder)));

    let words: Option<Vec<_>> = job.command.iter().map(|word| word.to_str()).collect();
    let words = words.ok_or_else(|| Error::Usage("Podman takes only a command that is UTF-8".into()))?;
    flags.push(format!("--entrypoint={}", serde_json::json!(words)).into());
    Ok(flags)
}

impl Sandbox for Container {
    fn finish_setup(&mut self, roots: Roots, _: &mut Shield) -> Result<Setup, Error> {
        fs::write(self.scratch.path().join(trust_stores::NODE_SOURCE), roots.node_bundle())
            .context("the trust bundle cannot be written")?;
        if roots.is_for_all {
            let archive =
                trust_stores::archive(&roots, self.pid).context("the trust bundle cannot be written")?;
            self.created.unpack(archive)?;
        }
        self.setup.take().ok_or_else(|| Error::Unavailable("the container was set up twice".into()))
    }

    fn open_ssh_agent(&mut self) -> Result<Option<UnixListener>, Error> {
        Ok(self.ssh_agent.take())
    }

    fn start(&mut self) -> Result<(), Error> {
        let mut command = self.created.attach();
        if let Some(streams) = self.streams {
            self.terminal = Some(relay_to(&mut command, streams).context("a terminal cannot be made")?);
        }
        let client = command.spawn().context("Podman cannot be run")?;
        let pidfd = open_pidfd(client.id().cast_signed()).context("Podman cannot be waited for")?;
        self.client = Some((client, pidfd));
        Ok(())
    }

    fn wait(&mut self, signals: BorrowedFd<'_>, limit: Duration) {
        let Some((_, client)) = &self.client else { return };
        if let Some(terminal) = &mut self.terminal {
            terminal.attach_if_due();
        }
        let Some(key) = terminal::relay_until(&mut self.terminal, [client.as_fd(), signals], limit) else {
            return;
        };
        self.key = Some(key);
        // The container's terminal raises the signal too, but process 1 ignores one that it has no handler for.
        if !has_terminal(self.streams) || !self.handles(key) {
            self.signal(key);
        }
    }

    fn advance(&mut self) -> Result<Option<Exit>, Error> {
        let Some((client, _)) = &mut self.client else { return Ok(None) };
        let has_ended = client.try_wait().context("Podman cannot be waited for")?.is_some();
        if !has_ended || !self.terminal.as_mut().is_none_or(Terminal::finish) {
            return Ok(None);
        }
        self.kill();
        let status = match self.ended_by {
            Some(signal) => killed_by(signal.as_raw()),
            // The client's own status may be its own failure, and not the command's.
            None => self.created.run(&["wait"])?.trim().parse().context("Podman gave no exit status")?,
        };
        Ok(Some(Exit { status, key_press: self.key.filter(|&key| Some(key) == self.ended_by) }))
    }

    fn signal(&mut self, signal: Signal) {
        self.terminal.iter_mut().for_each(|terminal| terminal.note(signal));
        let _ = match &self.client {
            // The client copies the new size to the container's terminal.
            Some((_, client)) if signal == Signal::WINCH => pidfd_send_signal(client, signal),
            _ if signals::is_fatal(signal) && self.handles(signal) => pidfd_send_signal(&self.pidfd, signal),
            // The command is process 1, to which the kernel delivers only the signals that it handles.
            _ if signals::is_fatal(signal) => {
                self.ended_by = Some(signal);
                pidfd_send_signal(&self.pidfd, Signal::KILL)
            }
            _ => Ok(()),
        };
    }

    fn kill(&mut self) {
        if pidfd_send_signal(&self.pidfd, Signal::KILL) == Err(rustix::io::Errno::PERM) {
            let _ = self.created.run(&["kill"]);
        }
        wait_readable([self.pidfd.as_fd()], Some(KILL_WAIT));
        if let Some((mut client, pidfd)) = self.client.take() {
            // The client ends only once it has passed on all that the command printed.
            terminal::relay_until(&mut self.terminal, [pidfd.as_fd(); 2], KILL_WAIT);
            let _ = client.kill().and_then(|()| client.wait());
        }
        self.terminal = None;
    }

    fn hints(&self, status: u8) -> Vec<String> {
        const HINT: &str = "With a mount, the command can use no Unix sockets, which Chromium and process pools need. \
            --allow-unix-sockets allows them, and with them any of the host's that lie in a mount.";
        (status != 0 && !self.unix_sockets).then(|| HINT.into()).into_iter().collect()
    }

    fn search(&self) -> Option<Findings> {
        (!self.writable.is_empty()).then(|| search::search(&self.writable, &self.passed))
    }
}

impl Container {
    /// Whether the command catches, blocks or ignores `signal`.
    fn handles(&self, signal: Signal) -> bool {
        let Ok(status) = ProcessStatus::read(&self.pid.to_string()) else { return true };
        let masks = ["SigCgt", "SigBlk", "SigIgn"].into_iter().filter_map(|field| status.number(field));
        masks.fold(0, |all, mask| all | mask) >> (signal.as_raw() - 1) & 1 == 1
    }
}

/// The container has a terminal only in place of all three streams, since it would merge output and errors.
fn has_terminal(streams: Option<Streams>) -> bool {
    streams.is_some_and(|streams| streams.input && streams.output && streams.error)
}

/// Gives Podman's client a pseudo-terminal, since it would read the user's even from the background.
fn relay_to(client: &mut Command, streams: Streams) -> io::Result<Terminal> {
    let Pty { controller, user } = openpty(None, None)?;
    let stream =
        |is_terminal| if is_terminal { user.try_clone().map(Into::into) } else { Ok(Stdio::inherit()) };
    client.stdin(stream(streams.input)?).stdout(stream(streams.output)?).stderr(stream(streams.error)?);
    let mut terminal = Terminal::open(controller, streams)?;
    // The client reads all the time, so nothing would show that the command wants the keys.
    if streams.are_interactive() {
        terminal.want();
    }
    terminal.attach();
    Ok(terminal)
}

fn open_pidfd(pid: i32) -> rustix::io::Result<OwnedFd> {
    pidfd_open(Pid::from_raw(pid).ok_or(rustix::io::Errno::SRCH)?, PidfdFlags::empty())
}

fn joined(flag: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    let mut joined = OsString::from(flag);
    joined.push(value);
    joined
}
