//! What init gives up before it starts the command, and the checks that it is gone.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, LandlockStatus, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::{FileType, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{self, CapabilitiesSecureBits as SecureBits, CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::streams;
use crate::sandbox::exec::error::{Context, Error};
use crate::sandbox::probe::{Check, Status, privileges};

/// The newest system call that has been weighed for this filter: `file_setattr`, of Linux 6.17.
/// Later ones, and all of the x32 ABI, look as if the kernel lacked them.
const LAST_SYSCALL: u32 = 469;
const F_SETSIG: u64 = 10;
const SOCKET_TYPE_MASK: u64 = 0xf;

/// How much this kernel's Landlock does.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Landlock {
    Absent,
    /// Read-only mounts do not stop a write to a named pipe. This does.
    Writes,
    /// It also tells the sandbox's own Unix sockets from the host's, so the command may have some.
    WritesAndSockets,
}

impl Landlock {
    pub fn not_enforced(self) -> Vec<String> {
        let gap = "writes to the host's named pipes, and to a file given as standard input (no Landlock)";
        (self == Self::Absent).then(|| gap.into()).into_iter().collect()
    }
}

pub fn confine(plan: &Plan) -> Result<Landlock, Error> {
    drop_capabilities().context("capabilities cannot be dropped")?;
    let landlock =
        if plan.use_landlock { restrict_paths(plan).context("Landlock failed")? } else { Landlock::Absent };
    filter_syscalls(landlock == Landlock::WritesAndSockets)
        .context("the seccomp filter cannot be installed")?;
    Ok(landlock)
}

/// `canary` is a listening socket that was made before [`confine`], as the host's are.
pub fn checks(canary: &Path) -> Vec<Check> {
    let refused = |name: &str, what: &str, outcome: io::Result<()>| match outcome {
        Ok(()) => Status::Open.check(name, format!("{what} succeeded")),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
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
    thread::set_no_new_privs(true)?;
    // Keeps the command, which is the same user, from tracing init or taking its channel.
    Ok(rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?)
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
    // For `> /dev/stdout`, which opens the file or the terminal afresh.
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

/// A call through another ABI, such as 32-bit x86, kills the process: the numbers there mean other calls.
fn filter_syscalls(unix_sockets: bool) -> Result<(), seccompiler::Error> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    // The kernel ignores the upper half of these arguments, so the filter must too.
    let when = |conditions: Vec<(u8, SeccompCmpOp, u64)>| {
        let condition = |(index, op, value)| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value);
        SeccompRule::new(conditions.into_iter().map(condition).collect::<Result<_, _>>()?)
    };
    let none_of = |index, op: fn() -> SeccompCmpOp, values: &[i32]| {
        values.iter().map(|&value| (index, op(), value as u64)).collect()
    };

    let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK, libc::AF_UNIX];
    let families = &families[..families.len() - usize::from(!unix_sockets)];
    let mut pairs = vec![when(none_of(0, || Ne, &[libc::AF_UNIX]))?];
    if !unix_sockets {
        // One of a datagram pair can be aimed at any path. A stream pair is joined for good.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            pairs.push(when(vec![(1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)])?);
        }
    }
    // In a new user namespace the command would have capabilities again.
    let new_user = when(vec![(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER as u64)])?;
    #[allow(clippy::unnecessary_cast, reason = "the type of a request differs between C libraries")]
    let terminal =
        [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD].map(|request| when(vec![(1, Eq, request as u64)]));

    let mut rules = BTreeMap::from([
        (libc::SYS_socket, vec![when(none_of(0, || Ne, families))?]),
        (libc::SYS_socketpair, pairs),
        (libc::SYS_clone, vec![new_user.clone()]),
        (libc::SYS_unshare, vec![new_user]),
        (libc::SYS_ioctl, terminal.into_iter().collect::<Result<_, _>>()?),
        // With it, the terminal could be made to send any signal to its foreground group.
        (libc::SYS_fcntl, vec![when(vec![(1, Eq, F_SETSIG)])?]),
    ]);
    let always = [
        libc::SYS_setns,
        // The session's keyring is inherited, and no namespace covers it.
        libc::SYS_add_key,
        libc::SYS_keyctl,
        libc::SYS_request_key,
        // A ring makes and connects sockets without passing this filter.
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
        libc::SYS_open_by_handle_at,
        libc::SYS_bpf,
        libc::SYS_perf_event_open,
        libc::SYS_userfaultfd,
        libc::SYS_syslog,
    ];
    rules.extend(always.map(|call| (call, Vec::new())));

    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&[unknown_calls(), BpfProgram::try_from(filter)?].concat())
}

/// Answers ENOSYS for calls past [`LAST_SYSCALL`], and for `clone3`, whose flags a filter cannot read.
/// C libraries then fall back to `clone`.
fn unknown_calls() -> BpfProgram {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0, 0),
        step(BPF_JMP | BPF_JGT, LAST_SYSCALL, 1, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_clone3 as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}
