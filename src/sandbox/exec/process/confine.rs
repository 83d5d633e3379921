//! What init gives up before it starts the command, and the checks that it is gone.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, LandlockStatus, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::{FileType, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{self, CapabilitiesSecureBits as SecureBits, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::seccomp::{self, UnixSockets};
use super::streams;
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::probe::{Check, Status, privileges};

/// How much this kernel's Landlock does.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Landlock {
    Absent,
    /// Landlock confines writes, since read-only mounts do not stop a write to a named pipe.
    Writes,
    /// It also tells the sandbox's own Unix sockets from the host's.
    WritesAndSockets,
}

impl Landlock {
    pub fn not_enforced(self) -> Vec<String> {
        let gap = "writes to the host's named pipes, and to a file given as standard input (no Landlock)";
        (self == Self::Absent).then(|| gap.into()).into_iter().collect()
    }
}

/// Also returns the descriptor on which outgate is to mediate the sockets, if it is.
pub fn confine(plan: &Plan) -> Result<(Landlock, UnixSockets, Option<OwnedFd>), Error> {
    const NO_FILTER: &str = "the seccomp filter cannot be installed";
    drop_capabilities().context("capabilities cannot be dropped")?;
    let landlock =
        if plan.use_landlock { restrict_paths(plan).context("Landlock failed")? } else { Landlock::Absent };
    let (sockets, calls) = if landlock == Landlock::WritesAndSockets {
        (UnixSockets::Landlock, None)
    } else if let Some(Ok(calls)) = plan.can_mediate.then(seccomp::hand_over_socket_calls) {
        (UnixSockets::Mediated, Some(calls))
    } else {
        (UnixSockets::PairsOnly, None)
    };
    seccomp::install(sockets).context(NO_FILTER)?;
    if rustix::process::geteuid().is_root() {
        seccomp::ignore_changes_of_owner().context(NO_FILTER)?;
    }
    Ok((landlock, sockets, calls))
}

/// Keeps the command, which is the same user, from tracing init or taking its channel. It comes after the
/// checks, since it also keeps outgate from mediating init's own sockets.
pub fn forbid_tracing() -> Result<(), Error> {
    let forbidden = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    forbidden.context("the sandbox's first process cannot be protected")
}

/// `canary` is a listening socket that was made before [`confine`], as the host's are.
pub fn checks(canary: &Path) -> Vec<Check> {
    let refused = |name: &str, what: &str, outcome: io::Result<()>| match outcome {
        Ok(()) => Status::Open.check(name, format!("{what} succeeded")),
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ConnectionRefused) => {
            Status::Held.check(name, format!("{what} was refused"))
        }
        Err(error) => Status::Unproven.check(name, format!("{what} failed for another reason: {error}")),
    };
    let vsock =
        rustix::net::socket_with(AddressFamily::VSOCK, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    vec![
        privileges::capabilities("self"),
        privileges::lockdown("self"),
        refused("unix-sockets", "connecting to a socket from outside", UnixStream::connect(canary).map(drop)),
        refused("vsock", "making a socket", vsock.map(drop).map_err(Into::into)),
    ]
}

fn drop_capabilities() -> io::Result<()> {
    // Without this, user 0 would get every capability back with its next program.
    thread::set_capabilities_secure_bits(SecureBits::NO_ROOT | SecureBits::NO_ROOT_LOCKED)?;
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result?,
        }
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(thread::set_no_new_privs(true)?)
}

fn restrict_paths(plan: &Plan) -> Result<Landlock, RulesetError> {
    // The first Landlock lacks `Refer`, and would forbid every move between folders.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = ruleset.handle_access(AccessFs::WriteFile | AccessFs::Refer) else {
        return Ok(Landlock::Absent);
    };

    let write = AccessFs::WriteFile | AccessFs::Truncate;
    let writable = plan.layers.iter().filter(|(_, view)| view.takes_writes());
    let writable = writable.map(|(path, _)| Path::new(path)).chain([Path::new("/dev")]);
    // No rule grants `ResolveUnix`, which leaves only the sockets that are made from now on, in here.
    let mut ruleset = (ruleset.set_compatibility(CompatLevel::BestEffort))
        .handle_access(AccessFs::Truncate | AccessFs::ResolveUnix)?
        .scope(Scope::Signal | Scope::AbstractUnixSocket)?
        .create()?
        .add_rules(path_beneath_rules(writable, write | AccessFs::Refer))?;
    // The standard streams are allowed by path too, since `> /dev/stdout` opens the file or the terminal
    // afresh.
    for (_, stream) in streams::ALL {
        let has_path = streams::kind(stream).is_some_and(|kind| kind != FileType::Socket);
        if has_path
            && rustix::fs::fcntl_getfl(stream)
                .is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))
        {
            // Landlock takes no rule for a pipe or a memfd, and needs none.
            let _ = (&mut ruleset).add_rule(PathBeneath::new(stream, write));
        }
    }
    Ok(match ruleset.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, .. } if effective_abi >= ABI::V9 => {
            Landlock::WritesAndSockets
        }
        LandlockStatus::Available { .. } => Landlock::Writes,
        _ => Landlock::Absent,
    })
}
