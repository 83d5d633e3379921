//! The system calls that have no safe wrapper. No other module uses `unsafe`.

#![expect(unsafe_code, reason = "namespaces and signals need it")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::ForkResult;

/// Where [`note_signal`] writes. Never closed.
static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

#[derive(Clone, Copy, PartialEq)]
pub enum Disposition {
    Default,
    Ignore,
    /// Write the signal's number to the pipe given to [`set_signal_pipe`].
    Note,
}

pub fn set_signal_pipe(pipe: OwnedFd) {
    SIGNAL_PIPE.store(pipe.into_raw_fd(), Ordering::Release);
}

/// Returns whether the signal was ignored before.
pub fn set_disposition(signal: Signal, disposition: Disposition) -> io::Result<bool> {
    let handler = match disposition {
        Disposition::Default => SigHandler::SigDfl,
        Disposition::Ignore => SigHandler::SigIgn,
        Disposition::Note => SigHandler::Handler(note_signal),
    };
    // SAFETY: `note_signal` is async-signal-safe, and the old handler is never called.
    let old = unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) }?;
    Ok(matches!(old.handler(), SigHandler::SigIgn))
}

extern "C" fn note_signal(signal: libc::c_int) {
    let errno = Errno::last_raw();
    let number = signal as u8;
    // SAFETY: write(2) is async-signal-safe, and `number` outlives the call.
    unsafe { libc::write(SIGNAL_PIPE.load(Ordering::Acquire), (&raw const number).cast(), 1) };
    Errno::set_raw(errno);
}

/// Takes over the inherited descriptor `keep`, and closes every other one past standard error.
/// Call it first thing in a new process, before anything has opened a file.
pub fn keep_only(keep: RawFd) -> io::Result<OwnedFd> {
    let keep_index = u32::try_from(keep).ok().filter(|&index| index > 2).ok_or(Errno::EBADF)?;
    // SAFETY: nothing in the process owns a descriptor yet, so none is closed or taken from under its
    // owner, and the `fcntl` shows that `keep` is open.
    unsafe {
        Errno::result(libc::fcntl(keep, libc::F_SETFD, libc::FD_CLOEXEC))?;
        for (first, last) in [(3, keep_index - 1), (keep_index + 1, u32::MAX)] {
            if first <= last {
                Errno::result(libc::syscall(libc::SYS_close_range, first, last, 0))?;
            }
        }
        Ok(OwnedFd::from_raw_fd(keep))
    }
}

/// Moves into new user, network and PID namespaces, calls `set_up`, and forks their first process.
pub fn fork_into_namespaces(set_up: impl FnOnce() -> io::Result<()>) -> io::Result<ForkResult> {
    use nix::sched::{CloneFlags, unshare};
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID)?;
    set_up()?;
    // SAFETY: there is one thread. The kernel refuses CLONE_NEWUSER to a process that has more, and
    // refuses new threads after CLONE_NEWPID.
    Ok(unsafe { nix::unistd::fork() }?)
}

/// Sets `MOUNT_ATTR_*` flags on a mount and on all below it. Unlike a remount, it leaves other flags alone.
pub fn restrict_mounts(tree: BorrowedFd<'_>, flags: u64) -> io::Result<()> {
    // `struct mount_attr`: the flags to set, the flags to clear, the propagation and a user namespace.
    let attributes: [u64; 4] = [flags, 0, 0, 0];
    let at = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: both pointers are valid for the call, and the size is that of `attributes`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            at,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    Ok(Errno::result(result).map(drop)?)
}

/// Brings the loopback interface up. `socket` is any socket of the network namespace.
pub fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: zeros are a valid `ifreq`, and it outlives the call.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as _;
        Errno::result(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request))?;
    }
    Ok(())
}

/// Makes `command` start a session of its own, which the terminal's signals do not reach.
pub fn in_own_session(command: &mut Command) -> &mut Command {
    // SAFETY: setsid(2) is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }
}
