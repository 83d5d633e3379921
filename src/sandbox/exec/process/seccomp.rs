//! The sandbox's seccomp filters.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use serde::{Deserialize, Serialize};

use crate::sandbox::exec::sys;

/// The newest system call that has been weighed for this filter: `file_setattr`, of Linux 6.17.
/// Later ones, and all of the x32 ABI, look as if the kernel lacked them.
const LAST_SYSCALL: u32 = 469;
const F_SETSIG: u64 = 10;
const SOCKET_TYPE_MASK: u64 = 0xf;

/// What keeps the command from the host's Unix sockets.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnixSockets {
    Landlock,
    /// outgate makes each connection for the command.
    Mediated,
    /// The command can make none but connected pairs.
    PairsOnly,
}

/// A call through another ABI, such as 32-bit x86, kills the process: the numbers there mean other calls.
pub fn install(sockets: UnixSockets) -> Result<(), seccompiler::Error> {
    let pairs_only = sockets == UnixSockets::PairsOnly;
    let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK, libc::AF_UNIX];
    let families =
        families[..families.len() - usize::from(pairs_only)].iter().map(|&family| (0, Ne, family as u64));
    let mut singles = vec![when(families)?];
    let mut pairs = vec![when([(0, Ne, libc::AF_UNIX as u64)])?];
    if sockets != UnixSockets::Landlock {
        // A datagram can be aimed at any path without `connect`, even from one of a pair.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            let rule = when([(0, Eq, libc::AF_UNIX as u64), (1, MaskedEq(SOCKET_TYPE_MASK), kind as u64)])?;
            singles.push(rule.clone());
            pairs.push(rule);
        }
    }
    // In a new user namespace the command would have capabilities again.
    let new_user = when([(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER as u64)])?;
    #[allow(clippy::unnecessary_cast, reason = "the type of a request differs between C libraries")]
    let terminal =
        [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD].map(|request| when([(1, Eq, request as u64)]));

    let mut rules = BTreeMap::from([
        (libc::SYS_socket, singles),
        (libc::SYS_socketpair, pairs),
        (libc::SYS_clone, vec![new_user.clone()]),
        (libc::SYS_unshare, vec![new_user]),
        (libc::SYS_ioctl, terminal.into_iter().collect::<Result<_, _>>()?),
        // With `F_SETSIG`, the terminal could be made to send any signal to its foreground group.
        (libc::SYS_fcntl, vec![when([(1, Eq, F_SETSIG)])?]),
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
    if sockets == UnixSockets::Mediated {
        // A listener of the command's own would be asked first, if outgate's were ever closed.
        let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        rules.insert(libc::SYS_seccomp, vec![when([(1, MaskedEq(listener), listener)])?]);
    }
    rules.extend(always.map(|call| (call, Vec::new())));

    seccompiler::apply_filter(&[unknown_calls(), answering(libc::EPERM, rules)?].concat())
}

/// Hands `connect` and `listen` to whoever holds the returned descriptor. It fails where a program around
/// outgate has a listener already, as in WSL and LXD.
pub fn hand_over_socket_calls() -> io::Result<OwnedFd> {
    sys::install_listening_filter(&[
        load_number(),
        step(BPF_JMP | BPF_JEQ, libc::SYS_connect as u32, 1, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_listen as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ])
}

/// Programs that run as root, such as tar, give files to other users and treat a failure as fatal. The sandbox
/// has no other users, so such a call succeeds and changes nothing.
pub fn ignore_changes_of_owner() -> Result<(), seccompiler::Error> {
    let calls = [
        (libc::SYS_fchown, 1),
        (libc::SYS_fchownat, 2),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_chown, 1),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_lchown, 1),
    ];
    let is_other = |index| when([(index, Ne, 0), (index, Ne, u32::MAX.into())]);
    let rules = calls.into_iter().map(|(call, user)| Ok((call, vec![is_other(user)?, is_other(user + 1)?])));
    seccompiler::apply_filter(&answering(0, rules.collect::<Result<_, BackendError>>()?)?)
}

/// Gives `errno` for the calls that match, and allows the rest.
fn answering(errno: i32, rules: BTreeMap<i64, Vec<SeccompRule>>) -> Result<BpfProgram, BackendError> {
    let answer = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, answer, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// The kernel ignores the upper half of these arguments, so the filter must too.
fn when(conditions: impl IntoIterator<Item = (u8, SeccompCmpOp, u64)>) -> Result<SeccompRule, BackendError> {
    let condition = |(index, op, value)| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value);
    SeccompRule::new(conditions.into_iter().map(condition).collect::<Result<_, _>>()?)
}

/// Answers ENOSYS for calls past [`LAST_SYSCALL`], and for `clone3`, whose flags a filter cannot read.
/// C libraries then fall back to `clone`.
fn unknown_calls() -> BpfProgram {
    vec![
        load_number(),
        step(BPF_JMP | BPF_JGT, LAST_SYSCALL, 1, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_clone3 as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}

fn load_number() -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0, 0)
}

fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}
