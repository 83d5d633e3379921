//! The system calls that have no safe wrapper. No other module uses `unsafe`.

#![expect(unsafe_code, reason = "namespaces and signals need it")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;

/// [`note_signal`] writes to this descriptor, which is never closed.
static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);
static WAS_INTERRUPTED_BY_KEY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub enum Disposition {
    Default,
    Ignore,
    /// Write the signal's number to the pipe given to [`set_signal_pipe`].
    Note,
}

/// The answer to a call that seccomp has handed over.
pub enum SyscallOutcome {
    /// Let the kernel carry it out.
    Continue,
    Done(io::Result<()>),
}

pub fn set_signal_pipe(pipe: OwnedFd) {
    SIGNAL_PIPE.store(pipe.into_raw_fd(), Ordering::Release);
}

/// Returns whether the signal was ignored before.
pub fn set_disposition(signal: Signal, disposition: Disposition) -> io::Result<bool> {
    // SAFETY: zeros are a valid `sigaction`, `note_signal` is async-signal-safe, and the old handler is
    // never called.
    unsafe {
        let [mut new, mut old]: [libc::sigaction; 2] = std::mem::zeroed();
        new.sa_flags = libc::SA_RESTART | libc::SA_SIGINFO;
        new.sa_sigaction = match disposition {
            Disposition::Default => libc::SIG_DFL,
            Disposition::Ignore => libc::SIG_IGN,
            Disposition::Note => note_signal as *const () as usize,
        };
        check(libc::sigaction(signal.as_raw(), &new, &mut old))?;
        Ok(old.sa_sigaction == libc::SIG_IGN)
    }
}

/// Whether a SIGINT has come from the terminal, and not from another program.
pub fn was_interrupted_by_key() -> bool {
    WAS_INTERRUPTED_BY_KEY.load(Ordering::Relaxed)
}

/// Signals the calling thread, so that the signal has taken effect on return.
pub fn raise(signal: Signal) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal.as_raw()) };
}

/// `None` if the group's leader is outside this PID namespace, a case in which rustix panics.
pub fn own_group() -> Option<Pid> {
    // SAFETY: it takes no argument, and cannot fail.
    Pid::from_raw(unsafe { libc::getpgrp() })
}

/// Takes over the inherited descriptor `keep`, and closes every other one past standard error.
/// Call it first thing in a new process, before anything has opened a file.
pub fn keep_only(keep: RawFd) -> io::Result<OwnedFd> {
    let keep_index = u32::try_from(keep).ok().filter(|&index| index > 2).ok_or(Errno::BADF)?;
    // SAFETY: nothing in the process owns a descriptor yet, so none is closed or taken from under its
    // owner, and the `fcntl` shows that `keep` is open.
    unsafe {
        check(libc::fcntl(keep, libc::F_SETFD, libc::FD_CLOEXEC))?;
        for (first, last) in [(3, keep_index - 1), (keep_index + 1, u32::MAX)] {
            if first <= last {
                check(libc::syscall(libc::SYS_close_range, first, last, 0))?;
            }
        }
        Ok(OwnedFd::from_raw_fd(keep))
    }
}

/// Moves into new user, network and PID namespaces, calls `set_up`, and forks their first process.
/// Returns its id, or `None` in that process.
pub fn fork_into_namespaces(set_up: impl FnOnce() -> io::Result<()>) -> io::Result<Option<Pid>> {
    // SAFETY: the descriptor table stays as it is, and there is one thread to fork: the kernel refuses
    // CLONE_NEWUSER to a process that has more, and refuses new threads after CLONE_NEWPID.
    unsafe {
        rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET | UnshareFlags::NEWPID)?;
        set_up()?;
        check(libc::fork()).map(Pid::from_raw)
    }
}

pub fn unshare_mounts_and_ipc() -> io::Result<()> {
    // SAFETY: the descriptor table stays as it is.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWIPC) }?)
}

/// Sets `MOUNT_ATTR_*` flags on a mount. Unlike a remount, it leaves other flags alone.
pub fn restrict_mounts(tree: BorrowedFd<'_>, flags: u64, recursive: bool) -> io::Result<()> {
    // `struct mount_attr`: the flags to set, the flags to clear, the propagation and a user namespace.
    let attributes: [u64; 4] = [flags, 0, 0, 0];
    let at = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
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
    check(result).map(drop)
}

/// Brings the loopback interface up. `socket` is any socket of the network namespace.
pub fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: zeros are a valid `ifreq`, and it outlives the call.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as _;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request))?;
    }
    Ok(())
}

/// Makes `command` start a session of its own, which the terminal's signals do not reach.
pub fn in_own_session(command: &mut Command) -> &mut Command {
    // SAFETY: setsid(2) is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }
}

/// Makes the caller's process group the terminal's foreground, which a background job may do only while it
/// ignores SIGTTOU.
pub fn take_foreground(terminal: impl AsFd) -> io::Result<()> {
    let was_ignored = set_disposition(Signal::TTOU, Disposition::Ignore)?;
    let taken = own_group().map_or(Ok(()), |group| rustix::termios::tcsetpgrp(terminal, group));
    if !was_ignored {
        set_disposition(Signal::TTOU, Disposition::Default)?;
    }
    Ok(taken?)
}

/// Makes `command` take the foreground of its controlling terminal, before its program can use that.
pub fn in_foreground_of(command: &mut Command, terminal: OwnedFd) {
    // SAFETY: it calls only sigaction(2), getpgrp(2) and tcsetpgrp(3), which are async-signal-safe.
    unsafe { command.pre_exec(move || take_foreground(&terminal)) };
}

/// Installs a seccomp filter, and returns the descriptor on which the calls that it hands over arrive.
pub fn install_listening_filter(program: &[seccompiler::sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: both crates' `sock_filter` is the kernel's, which only reads the program during the call.
    let install = |flags: libc::c_ulong| unsafe {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags;
        check(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program))
    };
    // With this flag, of Linux 5.19, a signal cannot restart a call that is being carried out.
    let listener = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

pub fn receive_call(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the kernel asks for zeros, and fills in a structure of this size.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        check(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call))?;
        Ok(call)
    }
}

/// Fails if the caller has gone.
pub fn check_call_waits(listener: BorrowedFd<'_>, id: u64) -> io::Result<()> {
    // SAFETY: the kernel only reads `id`.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) })
        .map(drop)
}

/// It does nothing if the caller has gone.
pub fn answer_call(listener: BorrowedFd<'_>, id: u64, answer: SyscallOutcome) {
    let (error, flags) = match answer {
        SyscallOutcome::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        SyscallOutcome::Done(Ok(())) => (0, 0),
        SyscallOutcome::Done(Err(error)) => (-error.raw_os_error().unwrap_or(libc::EIO), 0),
    };
    let answer = libc::seccomp_notif_resp { id, val: 0, error, flags };
    // SAFETY: the kernel only reads `answer`.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}

/// Fills `buffer` from another process's memory.
pub fn read_memory(process: i32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: only `buffer` is written, and `remote` is never used as a pointer in this process.
    let count = check(unsafe { libc::process_vm_readv(process, &local, 1, &remote, 1, 0) } as i64)?;
    if count as usize == buffer.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
}

/// `socket` is the sandbox's, and stays in its network namespace. `address` is a `sockaddr` of any family.
pub fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> io::Result<()> {
    // SAFETY: the kernel only reads `address`, up to its length.
    check(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) }).map(drop)
}

/// An `O_PATH` descriptor of the file that a Unix socket is bound to.
pub fn file_of_socket(socket: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    const SIOCUNIXFILE: libc::Ioctl = 0x89e0;
    // SAFETY: the request takes no argument, and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE))?)) }
}

extern "C" fn note_signal(signal: libc::c_int, details: &libc::siginfo_t, _: *mut libc::c_void) {
    if signal == libc::SIGINT && details.si_code == libc::SI_KERNEL {
        WAS_INTERRUPTED_BY_KEY.store(true, Ordering::Relaxed);
    }
    let byte = signal as u8;
    // SAFETY: write(2) is async-signal-safe, `byte` outlives the call, and errno is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(SIGNAL_PIPE.load(Ordering::Acquire), (&raw const byte).cast(), 1);
        *libc::__errno_location() = errno;
    }
}

fn check<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
