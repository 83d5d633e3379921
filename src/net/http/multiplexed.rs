//! Connections that speak HTTP/2, and their settings.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Connection, SendRequest};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::gathered::Gathered;
use crate::net::Link;
use crate::net::stream::Stream;
use crate::wire::http::MAX_HEAD;

const MAX_STREAMS: u32 = 100;
/// A stream may have received this much that it has not passed on. A client is near, and an origin may be far.
const CLIENT_WINDOW: u32 = 256 << 10;
const ORIGIN_WINDOW: u32 = 1 << 20;
/// This bounds the streams that are reset before they are taken up, and those that outgate resets for a fault.
const MAX_RESETS: usize = 32;
const MAX_SEND_BUFFER: usize = 128 << 10;
/// `h2` wakes nobody at a GOAWAY, so a request that waits for a stream looks for one this often.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// A connection to an origin that carries many requests. It closes once the last clone and stream are gone.
#[derive(Clone)]
pub struct Multiplexed {
    sender: SendRequest<Bytes>,
    /// It has a permit for each stream that the origin allows.
    streams: Arc<Semaphore>,
}

/// It ignores a write or a flush that fails. An origin that has said GOAWAY and closed refuses further bytes, and `h2` would then
/// drop the responses, and the GOAWAY, that have yet to be read. The reads end by themselves after those.
struct ReadToTheEnd(Stream);

/// Answers a client's preface.
///
/// On either side the connection's window holds those of all its streams, so that no stream which waits can stall
/// another.
pub async fn accept_http2(
    link: Link,
) -> Option<h2::server::Connection<impl AsyncRead + AsyncWrite + Unpin + Send, Bytes>> {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .initial_window_size(CLIENT_WINDOW)
        .initial_connection_window_size(CLIENT_WINDOW * MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_pending_accept_reset_streams(MAX_RESETS)
        .max_local_error_reset_streams(Some(MAX_RESETS))
        .max_send_buffer_size(MAX_SEND_BUFFER)
        .handshake(Gathered::new(link.into_client_io()?));
    handshake.await.ok()
}

impl Multiplexed {
    pub(in crate::net) async fn handshake(stream: Stream) -> io::Result<Self> {
        let handshake = h2::client::Builder::new()
            // An origin refuses the streams over its limit, which is not known until its settings have come.
            .initial_max_send_streams(1)
            .initial_window_size(ORIGIN_WINDOW)
            .initial_connection_window_size(ORIGIN_WINDOW * MAX_STREAMS)
            .max_header_list_size(MAX_HEAD as u32)
            .max_send_buffer_size(MAX_SEND_BUFFER)
            .enable_push(false)
            .handshake(ReadToTheEnd(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let streams = Arc::new(Semaphore::new(0));
        tokio::spawn(drive(connection, streams.clone()));
        Ok(Self { sender, streams })
    }

    /// It is false once the origin has sent GOAWAY, though earlier streams may still finish.
    pub fn takes_requests(&mut self) -> bool {
        matches!(self.sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())))
    }

    /// Waits until the origin allows another stream. `None` if the connection takes no more.
    ///
    /// `h2` has a queue of its own, but it sends a request from there even after that has been cut.
    pub(super) async fn next_stream(&mut self) -> Option<(SendRequest<Bytes>, OwnedSemaphorePermit)> {
        let mut waiting = pin!(self.streams.clone().acquire_owned());
        while self.takes_requests() {
            if let Ok(permit) = timeout(LOOK_AGAIN, waiting.as_mut()).await {
                return Some((self.sender.clone(), permit.ok()?)).filter(|_| self.takes_requests());
            }
        }
        None
    }
}

/// Runs the connection, and keeps `streams` at the origin's limit.
async fn drive(mut connection: Connection<ReadToTheEnd, Bytes>, streams: Arc<Semaphore>) {
    let mut granted = 0;
    let driving = poll_fn(|cx| {
        let polled = Pin::new(&mut connection).poll(cx);
        let allowed = connection.max_concurrent_send_streams().min(MAX_STREAMS as usize);
        if allowed > granted {
            streams.add_permits(allowed - granted);
            granted = allowed;
        } else if allowed < granted {
            granted -= streams.forget_permits(granted - allowed);
        }
        polled
    });
    // Each stream learns of a failure by itself.
    let _ = driving.await;
    streams.close();
}

impl AsyncRead for ReadToTheEnd {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for ReadToTheEnd {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let all = || slices.iter().map(|slice| slice.len()).sum();
        Pin::new(&mut self.0)
            .poll_write_vectored(cx, slices)
            .map(|written| Ok(written.unwrap_or_else(|_| all())))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx).map(|_| Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
