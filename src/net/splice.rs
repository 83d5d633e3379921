//! Moving a busy stream from socket to socket inside the kernel, through a borrowed pipe.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use crossbeam_queue::ArrayQueue;
use rustix::pipe::{PipeFlags, SpliceFlags};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::link::{Port, Reader, Writer, at_most, has_company};
use crate::wire::Reason;

/// A read of this size marks a busy stream, for which splice costs half of copying.
pub(super) const BUSY: usize = 16 * 1024;
/// The default of 64 KiB costs a third more CPU.
const PIPE_LEN: usize = 512 * 1024;
/// Together they take half of what Linux lets a user have by default. Past this, streams are copied.
const MAX_PIPES: usize = 64;
/// A stream that never has to wait lets its neighbours run after this many bytes. A longer turn adds to
/// their latency, and a shorter one costs more CPU.
const TURN_IN_COMPANY: usize = 256 * 1024;
const TURN_ALONE: usize = 1024 * 1024;
/// The rest of a turn is not worth two system calls below this.
const LEAST_TRANSFER: usize = 128 * 1024;

static ENABLED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("OUTGATE_SPLICE").is_none_or(|value| value != "off"));
static IDLE: LazyLock<ArrayQueue<Pipe>> = LazyLock::new(|| ArrayQueue::new(MAX_PIPES));
static ALLOWANCE: Semaphore = Semaphore::const_new(MAX_PIPES);

struct Pipe {
    read: OwnedFd,
    write: OwnedFd,
    _allowance: SemaphorePermit<'static>,
}

/// Moves up to `limit` bytes while they come in bulk, and returns how many. It returns early, for the
/// caller to copy, if the stream slows or ends, or if it cannot be spliced.
pub(super) async fn while_busy(
    from: &mut Reader<'_>,
    to: &mut Writer<'_>,
    limit: u64,
) -> Result<u64, Reason> {
    let (Some(source), Some(sink), true) = (from.socket(), to.socket(), *ENABLED) else { return Ok(0) };
    let mut moved = 0;
    let mut left_of_turn = next_turn();
    while moved < limit {
        let wanted = at_most(left_of_turn.min(PIPE_LEN), limit - moved);
        let Some((pipe, len)) = fill(source, from.port, wanted).await? else {
            break;
        };
        // On a failure the pipe is dropped, so no stream ever gets another's bytes.
        empty(&pipe, len, sink, to.port).await?;
        pipe.give_back();
        moved += len as u64;
        if len < BUSY {
            break;
        }
        left_of_turn -= len;
        if left_of_turn < LEAST_TRANSFER {
            tokio::task::yield_now().await;
            left_of_turn = next_turn();
        }
    }
    Ok(moved)
}

pub(super) fn release_idle_pipes() {
    for _ in 0..IDLE.len() {
        IDLE.pop();
    }
}

fn next_turn() -> usize {
    if has_company() { TURN_IN_COMPANY } else { TURN_ALONE }
}

/// Waits for bytes without a pipe, and then takes one for them.
async fn fill(source: &TcpStream, port: Port<'_>, wanted: usize) -> Result<Option<(Pipe, usize)>, Reason> {
    poll_fn(|cx| {
        ready!(source.poll_read_ready(cx)).map_err(|_| port.broken())?;
        let Some(pipe) = Pipe::borrow() else { return Poll::Ready(Ok(None)) };
        // The pipe is empty, so "would block" can only mean the socket.
        let fill = |cx: &mut Context<'_>, len| {
            poll_io(cx, source, Interest::READABLE, || splice(source, &pipe.write, len))
        };
        let Poll::Ready(len) = port.pass(cx.waker(), wanted, |len| fill(cx, len))? else {
            pipe.give_back();
            return Poll::Pending;
        };
        Poll::Ready(Ok(Some((pipe, len))))
    })
    .await
}

async fn empty(pipe: &Pipe, mut left: usize, sink: &TcpStream, port: Port<'_>) -> Result<(), Reason> {
    let send =
        |cx: &mut Context<'_>, len| poll_io(cx, sink, Interest::WRITABLE, || splice(&pipe.read, sink, len));
    while left > 0 {
        match poll_fn(|cx| port.pass(cx.waker(), left, |len| send(cx, len))).await? {
            0 => return Err(port.broken()),
            len => left -= len,
        }
    }
    Ok(())
}

/// Makes `call` once the socket is ready for it.
fn poll_io(
    cx: &mut Context<'_>,
    socket: &TcpStream,
    interest: Interest,
    call: impl Fn() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(if interest.is_readable() {
            socket.poll_read_ready(cx)
        } else {
            socket.poll_write_ready(cx)
        })?;
        match socket.try_io(interest, &call) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}

fn splice(from: impl AsFd, to: impl AsFd, len: usize) -> io::Result<usize> {
    Ok(rustix::pipe::splice(from, None, to, None, len, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}

impl Pipe {
    fn borrow() -> Option<Self> {
        IDLE.pop().or_else(|| {
            let allowance = ALLOWANCE.try_acquire().ok()?;
            let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // A small pipe still works.
            let _ = rustix::pipe::fcntl_setpipe_size(&write, PIPE_LEN);
            Some(Self { read, write, _allowance: allowance })
        })
    }

    /// The pipe must be empty, since another connection gets it next.
    fn give_back(self) {
        // The queue has room for every pipe.
        let _ = IDLE.push(self);
    }
}
