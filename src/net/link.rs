//! One connection, plain or in TLS, with the bytes that were read from it but not yet used.
//!
//! Reads go through one buffer for each thread, so a plain link that waits holds none.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, tcp};
use tokio_rustls::TlsAcceptor;

use super::stream::{Stream, TlsStream};
use crate::wire::{Host, Reason};

const SCRATCH_LEN: usize = 64 * 1024;
/// The most that an emptied link keeps for its next message.
const KEPT_CAPACITY: usize = 4096;
/// A short exchange has its next step within this many turns of a bulk stream.
const COMPANY_LASTS: u8 = 16;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; SCRATCH_LEN].into());
    /// Each ordinary read on the thread sets this, and each turn of a bulk stream counts it down.
    static TURNS_WITH_COMPANY: Cell<u8> = const { Cell::new(0) };
}

pub struct Link {
    stream: Stream,
    unread: Vec<u8>,
    side: Side,
}

/// Whose connection a link is, which says whom to blame when it fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Client,
    Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

/// Counts and limits the bytes that pass to and from an origin.
pub trait Meter: Sync {
    /// Calls `transfer` with how many of the `wanted` bytes it may move, and counts those that it did.
    /// If it may move none just yet, `waker` is woken when it may.
    fn pass(
        &self,
        waker: &Waker,
        direction: Direction,
        wanted: usize,
        transfer: &mut dyn FnMut(usize) -> Moved,
    ) -> Moved;

    /// The client has sent all that it will.
    fn client_ended(&self) {}
}

/// The outcome of one attempt to read or write.
pub type Moved = Poll<Result<usize, Reason>>;

pub struct Reader<'a> {
    half: Either<tcp::ReadHalf<'a>, tokio::io::ReadHalf<&'a mut TlsStream>>,
    unread: &'a mut Vec<u8>,
    pub(super) port: Port<'a>,
}

pub struct Writer<'a> {
    half: Either<tcp::WriteHalf<'a>, tokio::io::WriteHalf<&'a mut TlsStream>>,
    pub(super) port: Port<'a>,
}

/// What every read or write of a link passes through.
#[derive(Clone, Copy)]
pub(super) struct Port<'a> {
    side: Side,
    meter: Option<(&'a dyn Meter, Direction)>,
}

enum Either<P, T> {
    Plain(P),
    Tls(T),
}

impl Link {
    pub(super) fn new(stream: Stream, side: Side) -> Self {
        Self { stream, unread: Vec::new(), side }
    }

    /// A client's link. Its request has often come already, and reading it now saves a wake-up and a timer.
    pub fn accepted(stream: TcpStream) -> Self {
        TURNS_WITH_COMPANY.set(COMPANY_LASTS);
        let unread = with_scratch(|scratch| {
            // With nothing there, or on an error, the first ordinary read finds out which.
            let len = io::Read::read(&mut &*socket2::SockRef::from(&stream), scratch).unwrap_or(0);
            scratch[..len].to_vec()
        });
        Self { unread, ..Self::new(Stream::Plain(stream), Side::Client) }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    pub fn is_http2(&self) -> bool {
        self.stream.is_http2()
    }

    /// A client's link, for `h2` to read from its first unread byte. An origin's would not be counted.
    pub fn into_client_io(self) -> Option<impl AsyncRead + AsyncWrite + Unpin + Send> {
        let (read, write) = tokio::io::split(self.stream);
        (self.side == Side::Client)
            .then(|| tokio::io::join(AsyncReadExt::chain(io::Cursor::new(self.unread), read), write))
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// The two directions, uncounted.
    pub fn split(&mut self) -> (Reader<'_>, Writer<'_>) {
        let (read, write) = match &mut self.stream {
            Stream::Plain(stream) => {
                let (read, write) = stream.split();
                (Either::Plain(read), Either::Plain(write))
            }
            Stream::Tls(stream) => {
                let (read, write) = tokio::io::split(&mut **stream);
                (Either::Tls(read), Either::Tls(write))
            }
        };
        let port = Port { side: self.side, meter: None };
        (Reader { half: read, unread: &mut self.unread, port }, Writer { half: write, port })
    }

    /// The two directions of a link to an origin.
    pub(super) fn split_metered<'a>(&'a mut self, meter: &'a dyn Meter) -> (Reader<'a>, Writer<'a>) {
        let (mut reader, mut writer) = self.split();
        reader.port.meter = Some((meter, Direction::Down));
        writer.port.meter = Some((meter, Direction::Up));
        (reader, writer)
    }

    /// The first bytes to come, or some of them. They stay unread.
    pub(super) async fn peek<'a>(&mut self, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = self.stream.peek(buffer).await.unwrap_or(0);
        &buffer[..length]
    }

    pub(super) fn is_quiet(&mut self) -> bool {
        let mut never_woken = Context::from_waker(Waker::noop());
        self.unread.is_empty()
            && Pin::new(&mut self.stream)
                .poll_read(&mut never_woken, &mut ReadBuf::new(&mut [0]))
                .is_pending()
    }

    /// Answers the ClientHello that is among the unread bytes.
    pub async fn accept_tls(self, config: Arc<rustls::ServerConfig>) -> io::Result<Self> {
        let stream @ Stream::Plain(_) = self.stream else { return Err(io::ErrorKind::InvalidInput.into()) };
        let mut hello = &self.unread[..];
        let handshake = TlsAcceptor::from(config).accept_with(stream.under_tls(), |session| {
            // The session remembers a failure, and the handshake then reports it.
            while !hello.is_empty()
                && session.read_tls(&mut hello).is_ok()
                && session.process_new_packets().is_ok()
            {}
        });
        Ok(Self {
            stream: Stream::Tls(Box::new(handshake.await?.into())),
            unread: Vec::new(),
            side: self.side,
        })
    }

    pub(super) async fn connect_tls(
        self,
        config: Arc<rustls::ClientConfig>,
        host: &Host,
    ) -> io::Result<Self> {
        Ok(Self { stream: self.stream.connect_tls(config, host).await?, ..self })
    }

    /// Whether the peer has closed, though that may not have been read yet, and no bytes wait for it to read on.
    pub fn has_hung_up(&self) -> bool {
        #[cfg(target_os = "linux")]
        const ENDED: PollFlags = PollFlags::RDHUP;
        #[cfg(not(target_os = "linux"))]
        const ENDED: PollFlags = PollFlags::HUP;
        let mut asked = [PollFd::new(self.stream.socket(), ENDED | PollFlags::OUT)];
        poll(&mut asked, Some(&Timespec::default())).is_ok()
            && asked[0].revents().contains(ENDED | PollFlags::OUT)
    }

    /// Makes the close a reset, for a peer that could take a plain close for the end of a message.
    pub fn reset_on_close(&self) {
        // If this fails, the connection still closes.
        let _ = socket2::SockRef::from(self.stream.socket()).set_linger(Some(Duration::ZERO));
    }
}

impl Reader<'_> {
    pub fn unread(&self) -> &[u8] {
        self.unread
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.half, Either::Tls(_))
    }

    pub fn consume(&mut self, len: usize) {
        self.unread.drain(..len);
        if self.unread.is_empty() && self.unread.capacity() > KEPT_CAPACITY {
            self.take_unread();
        }
    }

    /// Reads more, behind the unread bytes. False at the end of the stream.
    pub async fn fill(&mut self) -> Result<bool, Reason> {
        poll_fn(|cx| {
            with_scratch(|scratch| {
                let len = ready!(self.poll_read(cx, scratch))?;
                self.unread.extend_from_slice(&scratch[..len]);
                Poll::Ready(Ok(len > 0))
            })
        })
        .await
    }

    /// Waits for the end of the stream. It never returns for a peer that sends more than one read holds.
    pub async fn ended(&mut self) {
        while self.unread.len() < SCRATCH_LEN {
            if self.fill().await != Ok(true) {
                return;
            }
        }
        std::future::pending().await
    }

    /// The cause to give when the stream ends too soon.
    pub fn broken(&self) -> Reason {
        self.port.broken()
    }

    pub(super) fn take_unread(&mut self) -> Vec<u8> {
        std::mem::take(self.unread)
    }

    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Moved {
        let side = self.port.side;
        self.port.pass(cx.waker(), buffer.len(), |len| {
            let mut buffer = ReadBuf::new(&mut buffer[..len]);
            ready!(match &mut self.half {
                Either::Plain(half) => Pin::new(half).poll_read(cx, &mut buffer),
                Either::Tls(half) => Pin::new(half).poll_read(cx, &mut buffer),
            })
            .or_else(|error| match (error.kind(), side) {
                // Most clients leave without TLS's close_notify, and a request's framing shows what was
                // cut short. A response may have no framing, so an origin's bare close is an error.
                (io::ErrorKind::UnexpectedEof, Side::Client) => Ok(()),
                _ => Err(error),
            })?;
            TURNS_WITH_COMPANY.set(COMPANY_LASTS);
            Poll::Ready(Ok(buffer.filled().len()))
        })
    }

    #[cfg(target_os = "linux")]
    pub(super) fn socket(&self) -> Option<&TcpStream> {
        if let Either::Plain(half) = &self.half { Some(half.as_ref()) } else { None }
    }
}

impl Writer<'_> {
    pub async fn send(&mut self, mut bytes: &[u8]) -> Result<(), Reason> {
        poll_fn(|cx| self.poll_send(cx, &mut bytes)).await
    }

    /// Ends this direction, and leaves the other open.
    pub async fn finish(&mut self) -> Result<(), Reason> {
        poll_fn(|cx| self.stream().poll_shutdown(cx)).await.map_err(|_| self.port.broken())
    }

    /// Writes and flushes `bytes`, taking off their front what is done.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &mut &[u8]) -> Poll<Result<(), Reason>> {
        let port = self.port;
        while !bytes.is_empty() {
            match ready!(
                port.pass(cx.waker(), bytes.len(), |len| self.stream().poll_write(cx, &bytes[..len]))
            )? {
                0 => return Poll::Ready(Err(port.broken())),
                len => *bytes = &bytes[len..],
            }
        }
        self.stream().poll_flush(cx).map_err(|_| port.broken())
    }

    #[cfg(target_os = "linux")]
    pub(super) fn socket(&self) -> Option<&TcpStream> {
        if let Either::Plain(half) = &self.half { Some(half.as_ref()) } else { None }
    }

    fn stream(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match &mut self.half {
            Either::Plain(half) => Pin::new(half),
            Either::Tls(half) => Pin::new(half),
        }
    }
}

impl Port<'_> {
    pub fn pass(
        self,
        waker: &Waker,
        wanted: usize,
        mut transfer: impl FnMut(usize) -> Poll<io::Result<usize>>,
    ) -> Moved {
        let mut transfer = |len| transfer(len).map_err(|_| self.broken());
        match self.meter {
            Some((meter, direction)) => meter.pass(waker, direction, wanted, &mut transfer),
            None => transfer(wanted),
        }
    }

    pub fn broken(self) -> Reason {
        match self.side {
            Side::Client => Reason::ClientReset,
            Side::Origin => Reason::UpstreamReset,
        }
    }
}

pub(super) fn with_scratch<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    SCRATCH.with_borrow_mut(|scratch| work(scratch))
}

/// Whether this thread has lately had other traffic than bulk streams. Each call counts as a turn.
#[cfg(target_os = "linux")]
pub(super) fn has_company() -> bool {
    TURNS_WITH_COMPANY.replace(TURNS_WITH_COMPANY.get().saturating_sub(1)) > 0
}

pub(super) fn at_most(len: usize, limit: u64) -> usize {
    usize::try_from(limit).map_or(len, |limit| len.min(limit))
}
