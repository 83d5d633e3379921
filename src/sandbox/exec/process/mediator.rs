//! Unix sockets on a kernel whose Landlock cannot tell the sandbox's from the host's.
//!
//! seccomp stops each `listen` and `connect` in the sandbox, and hands it to outgate (seccomp_unotify(2)). From
//! `listen` outgate learns which files are the sandbox's own sockets. `connect` it makes itself, on its own copies
//! of the socket and the address, and to a file that it holds open, so the command can change none of them
//! between the check and the call. That goes for every family, since a descriptor can be swapped too.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, getpeername, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::sandbox::exec::files::same_file;
use crate::sandbox::exec::sys::{self, SyscallOutcome};
use crate::sandbox::probe::privileges::ProcessStatus;

/// Each socket takes one of outgate's descriptors. Past this many, the oldest can no longer be reached.
const MAX_OWN_SOCKETS: usize = 256;
/// Connections that may wait at once, each on a thread. Past this, they wait in turn.
const MAX_WAITING: usize = 64;
const FAMILY_LEN: usize = size_of::<libc::sa_family_t>();

struct Mediator {
    /// The filter's descriptor. Each waiting thread has a share.
    calls: Arc<OwnedFd>,
    /// The sockets' files are held open, so that no other file can take over an inode number.
    own_sockets: VecDeque<File>,
}

/// A `connect` that has passed.
struct Connect {
    socket: OwnedFd,
    address: Vec<u8>,
    /// The file that `address` names by its descriptor.
    _file: Option<File>,
}

/// Whether outgate may reach into the sandbox's processes, which Yama or a seccomp profile can forbid.
pub fn is_possible(init: i32) -> bool {
    let may_read =
        sys::read_memory(init, 0, &mut [0]).is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT));
    may_read && descriptor_of(init, 0).is_ok()
}

/// Answers the calls on a thread, until the sandbox has no process left.
pub fn start(calls: OwnedFd) -> io::Result<()> {
    let mediator = Mediator { calls: Arc::new(calls), own_sockets: VecDeque::new() };
    thread::Builder::new().name("sockets".into()).spawn(|| mediator.run()).map(drop)
}

impl Mediator {
    fn run(mut self) {
        while self.wait_for_call() {
            // It fails if the caller has been killed meanwhile.
            let Ok(call) = sys::receive_call(self.calls.as_fd()) else { continue };
            if i64::from(call.data.nr) == libc::SYS_listen {
                // A socket that cannot be learned is only out of reach.
                let _ = self.learn(&call);
                sys::answer_call(self.calls.as_fd(), call.id, SyscallOutcome::Continue);
                continue;
            }
            match self.check(&call) {
                Ok(connect) => self.carry_out(call.id, connect),
                Err(error) => sys::answer_call(self.calls.as_fd(), call.id, SyscallOutcome::Done(Err(error))),
            }
        }
    }

    fn wait_for_call(&self) -> bool {
        let mut calls = [PollFd::new(&self.calls, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut calls, None)).is_ok()
            && calls[0].revents().contains(PollFlags::IN)
    }

    fn learn(&mut self, call: &libc::seccomp_notif) -> io::Result<()> {
        let socket = socket_of(call)?;
        sys::check_call_waits(self.calls.as_fd(), call.id)?;
        // A standard stream that the host accepted carries the file of the host's listener.
        if sockopt::socket_domain(&socket)? != AddressFamily::UNIX || getpeername(&socket).is_ok() {
            return Ok(());
        }
        let file = File::from(sys::file_of_socket(socket.as_fd())?);
        self.own_sockets
            .retain(|own| own.metadata().is_ok_and(|own| own.nlink() > 0) && !is_same(own, &file));
        if self.own_sockets.len() == MAX_OWN_SOCKETS {
            self.own_sockets.pop_front();
        }
        self.own_sockets.push_back(file);
        Ok(())
    }

    fn check(&self, call: &libc::seccomp_notif) -> io::Result<Connect> {
        let [_, pointer, length, ..] = call.data.args;
        let socket = socket_of(call)?;
        // The kernel ignores the upper half of the length.
        let length =
            Some(length as u32 as usize).filter(|&length| length <= size_of::<libc::sockaddr_storage>());
        let mut address = vec![0; length.ok_or(Errno::INVAL)?];
        sys::read_memory(call.pid.cast_signed(), pointer, &mut address)?;

        let name = address.get(FAMILY_LEN..).unwrap_or_default();
        let mut file = None;
        match sockopt::socket_domain(&socket)? {
            // Any other name is abstract, and belongs to the socket's network namespace.
            AddressFamily::UNIX if name.first().is_some_and(|&first| first != 0) => {
                let path = name.split(|&byte| byte == 0).next().unwrap_or_default();
                let found = open_as(call.pid, Path::new(OsStr::from_bytes(path)))?;
                if !self.own_sockets.iter().any(|own| is_same(own, &found)) {
                    // This is the error for a socket that an earlier run left, which programs then replace.
                    return Err(Errno::CONNREFUSED.into());
                }
                address.truncate(FAMILY_LEN);
                address.extend(format!("/proc/self/fd/{}", found.as_raw_fd()).bytes());
                file = Some(found);
            }
            // Any peer but the kernel takes a capability, which outgate has there and must not lend.
            AddressFamily::NETLINK if name.iter().any(|&byte| byte != 0) => return Err(Errno::PERM.into()),
            _ => {}
        }
        // The call must still be waiting, or its process id may have passed to a process of the host's.
        sys::check_call_waits(self.calls.as_fd(), call.id)?;
        Ok(Connect { socket, address, _file: file })
    }

    fn carry_out(&self, id: u64, connect: Connect) {
        let may_block =
            rustix::fs::fcntl_getfl(&connect.socket).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK));
        if may_block && Arc::strong_count(&self.calls) <= MAX_WAITING {
            let calls = self.calls.clone();
            let (hand_over, handed) = mpsc::channel::<Connect>();
            let work = move || handed.recv().map(|connect| connect.make(&calls, id));
            // If the command has filled the cap on processes, the call waits its turn instead.
            if thread::Builder::new().spawn(work).is_ok() {
                return drop(hand_over.send(connect));
            }
        }
        connect.make(&self.calls, id);
    }
}

impl Connect {
    fn make(self, calls: &OwnedFd, id: u64) {
        let result = sys::connect(self.socket.as_fd(), &self.address);
        // The command may close the socket at once, and expect its peer to see that.
        drop(self);
        sys::answer_call(calls.as_fd(), id, SyscallOutcome::Done(result));
    }
}

/// A copy of the descriptor that is the call's first argument.
fn socket_of(call: &libc::seccomp_notif) -> io::Result<OwnedFd> {
    // The call names a thread, and a pidfd needs its process.
    let process = ProcessStatus::read(&call.pid.to_string())?.field("Tgid").and_then(|id| id.parse().ok());
    descriptor_of(process.ok_or(Errno::SRCH)?, call.data.args[0] as i32)
}

fn descriptor_of(process: i32, number: i32) -> io::Result<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(process).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
    Ok(pidfd_getfd(process, number, PidfdGetfdFlags::empty())?)
}

/// Finds `path` as `thread` would. What it finds is judged by its inode alone, so a race here gains nothing.
fn open_as(thread: u32, path: &Path) -> io::Result<File> {
    let how = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(format!("/proc/{thread}/root"), how, Mode::empty())?;
    let path = fs::read_link(format!("/proc/{thread}/cwd"))?.join(path);
    loop {
        match rustix::fs::openat2(&root, &path, how, Mode::empty(), ResolveFlags::IN_ROOT) {
            // The kernel asks for another try when anything was renamed while it followed a `..`.
            Err(Errno::AGAIN) => {}
            found => return Ok(found?.into()),
        }
    }
}

fn is_same(one: &File, other: &File) -> bool {
    matches!((one.metadata(), other.metadata()), (Ok(one), Ok(other)) if same_file(&one, &other))
}
