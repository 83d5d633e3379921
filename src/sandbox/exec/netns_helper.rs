//! The process that runs in the sandbox's network namespace, out of the command's sight.
//!
//! It is this program run afresh with no variables, so it holds none of outgate's secrets, and has the
//! single thread that a user namespace demands.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ExitCode};
use std::time::Duration;

use ipnet::IpNet;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use rustix::thread::move_into_link_name_space as setns;
use serde::{Deserialize, Serialize};

use super::channel::{Channel, is_readable, wait_readable};
use super::error::{Context, Error};
use super::network::sockets::{PROXY, RESOLVER, Sockets, Wanted};
use super::{network, own_program, sys};
use crate::proxy::{PROOF_CLIENT, PROOF_HOST};
use crate::sandbox::UNAVAILABLE;
use crate::sandbox::probe::proxy::ProxyUrl;
use crate::sandbox::probe::{self, Check, Status, dns};
use crate::wire::Target;

/// With no route, a name server fails at once. This only bounds the wait for one that the command runs.
const DNS_WAIT: Duration = Duration::from_secs(1);

/// How many of the user's processes the sandbox leaves to outgate, but never over an eighth of the limit.
const SPARE_PROCESSES: u64 = 64;

const NO_NETWORK: &str = "the sandbox's network was not set up";

const NAMESPACES_REMEDY: &str = "outgate needs Linux 5.12 or later, with user namespaces allowed: see the sysctls \
    user.max_user_namespaces, kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, \
    and the seccomp profile of any container around it. On Ubuntu, install the AppArmor profile: see \
    docs/guides/install.md. Or run the command with --image";

/// outgate's handle on the helper. Dropping it ends the helper and the sandbox.
pub(super) struct NetnsHelper {
    channel: Channel,
    child: Child,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Namespaces {
    /// Make the namespaces and their first process. The descriptor is that process's channel.
    New,
    /// Join the namespaces of a container's first process. The descriptor is its pidfd.
    Container { pid: i32 },
}

impl NetnsHelper {
    /// Starts to set the network up, so that outgate can do something else until [`NetnsHelper::sockets`].
    pub(super) fn start(
        namespaces: &Namespaces,
        descriptor: BorrowedFd<'_>,
        wanted: &Wanted,
    ) -> Result<Self, Error> {
        let helper = Self::spawn().context("outgate cannot run itself as /proc/self/exe")?;
        helper.channel.send_with(&(namespaces, wanted), Some(descriptor)).context(NO_NETWORK)?;
        Ok(helper)
    }

    /// Waits for the sockets, and the id of the sandbox's first process.
    pub(super) fn sockets(&self) -> Result<(Sockets, i32), Error> {
        let pid = self.channel.receive::<Result<i32, Error>>().context(NO_NETWORK)??;
        Ok((Sockets::receive(&self.channel).context(NO_NETWORK)?, pid))
    }

    /// Starts a proof, so that outgate can do something else until [`NetnsHelper::checks`].
    pub(super) fn begin_proof(&self, credentials: &str) {
        // If the helper is gone, `checks` says so.
        let _ = self.channel.send(&credentials);
    }

    pub(super) fn checks(&self) -> Vec<Check> {
        let lost =
            |error| vec![Status::Unproven.check("control", format!("the proof gave no result: {error}"))];
        self.channel.receive().unwrap_or_else(lost)
    }

    /// Tells the helper to exit, without waiting for it.
    pub(super) fn shut_down(&self) {
        self.channel.close();
    }

    fn spawn() -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        Ok(Self { channel, child: own_program::with_descriptor("--netns-helper", theirs.as_fd())?.spawn()? })
    }
}

impl Drop for NetnsHelper {
    fn drop(&mut self) {
        self.shut_down();
        let _ = self.child.wait();
    }
}

/// The helper's `main`. `channel` is an inherited descriptor, and `init` runs as a new sandbox's first process.
pub fn main(channel: RawFd, init: fn(&Channel) -> io::Result<()>) -> ExitCode {
    match sys::keep_only(channel).and_then(|channel| serve(channel.into(), init)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::from(UNAVAILABLE),
    }
}

fn serve(channel: Channel, init: fn(&Channel) -> io::Result<()>) -> io::Result<()> {
    let ((namespaces, wanted), descriptor): ((_, Wanted), _) = channel.receive_with()?;
    let descriptor = descriptor.ok_or(io::ErrorKind::InvalidInput)?;
    let first = match namespaces {
        Namespaces::New => match create() {
            Ok(None) => {
                drop(channel);
                return init(&descriptor.into());
            }
            Ok(Some(child)) => {
                drop(descriptor);
                Ok(FirstProcess {
                    pid: child.as_raw_pid(),
                    pidfd: process::pidfd_open(child, PidfdFlags::empty())?,
                })
            }
            Err(error) => Err(error),
        },
        Namespaces::Container { pid } => join(pid).map(|()| FirstProcess { pid, pidfd: descriptor }),
    };
    let (first, (sockets, mut kept)) = match first.and_then(|first| Ok((first, Sockets::open(&wanted)?))) {
        Ok(opened) => opened,
        Err(error) => return channel.send(&Err::<i32, _>(error)),
    };
    channel.send(&Ok::<_, Error>(first.pid))?;
    sockets.send(&channel)?;
    release_standard_streams()?;

    loop {
        wait_readable(kept.socket_maker.iter().chain([&channel]).map(AsFd::as_fd), None);
        kept.socket_maker.take_if(|asking| is_readable(asking) && network::make_socket(asking).is_err());
        if is_readable(&channel) {
            // The channel ends when outgate does, however it does, and `first` then ends the sandbox.
            let Ok(credentials) = channel.receive::<String>() else { return Ok(()) };
            channel.send(&prove(&credentials, &wanted))?;
        }
    }
}

/// Process 1 of the sandbox, which is killed on drop. The kernel then kills the rest.
struct FirstProcess {
    pid: i32,
    pidfd: OwnedFd,
}

impl Drop for FirstProcess {
    fn drop(&mut self) {
        // It may have ended already, and a container's is not this process's child.
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        let _ = process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
    }
}

/// The user keeps their own ids, and no other is mapped.
fn create() -> Result<Option<Pid>, Error> {
    let user = process::geteuid().as_raw();
    let group = process::getegid().as_raw();
    let map_ids = || {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        sys::raise_loopback(std::os::unix::net::UnixDatagram::unbound()?.as_fd())
    };
    leave_spare_processes().context("the limit on processes cannot be set")?;
    sys::fork_into_namespaces(map_ids)
        .context("namespaces cannot be made")
        .map_err(|error| error.remedy(NAMESPACES_REMEDY))
}

/// outgate needs processes for credential commands, and the user needs one for `outgate run stop`.
fn leave_spare_processes() -> rustix::io::Result<()> {
    let Some(limit) = process::getrlimit(Resource::Nproc).current else { return Ok(()) };
    let lowered = Some(limit - SPARE_PROCESSES.min(limit / 8));
    process::setrlimit(Resource::Nproc, Rlimit { current: lowered, maximum: lowered })
}

fn join(pid: i32) -> Result<(), Error> {
    let join = || -> io::Result<()> {
        let [user, network] = ["user", "net"].map(|kind| File::open(format!("/proc/{pid}/ns/{kind}")));
        let user = user?;
        let network = network?;
        // Rootless, the network namespace can be entered only from the user namespace that owns it.
        if user.metadata()?.ino() != fs::metadata("/proc/self/ns/user")?.ino() {
            setns(user.as_fd(), None)?;
        }
        Ok(setns(network.as_fd(), None)?)
    };
    join().context("the container's network namespace cannot be entered")
}

fn prove(credentials: &str, wanted: &Wanted) -> Vec<Check> {
    let control = Target::parse(PROOF_HOST, Some(443)).expect("the proof's host is valid");
    let mut checks = probe::proxy::checks(&ProxyUrl::new(PROXY, credentials, PROOF_CLIENT), &control);
    // The sandbox has no subnet, so even a neighbour is a way out.
    checks.extend(probe::route_checks().into_iter().map(|check| match check.status {
        Status::Note => Check { status: Status::Open, ..check },
        _ => check,
    }));
    let is_stand_in =
        |address: IpAddr| wanted.capture.iter().any(|each| IpNet::V4(each.range).contains(&address));
    let ask = |servers: Vec<_>| {
        servers.into_iter().map(|server| dns::ask(server, &control.host, DNS_WAIT, &is_stand_in)).collect()
    };
    // This process sees the host's resolv.conf, which under capture the command does not.
    let servers = if wanted.capture.is_some() { Ok(vec![RESOLVER]) } else { dns::servers() };
    checks.push(dns::check(servers.map(ask)));
    checks
}

/// Lets go of the command's pipes, so that whoever reads them is not kept waiting.
pub(super) fn release_standard_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}
