//! Counting the bytes that pass through a published port.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::audit::record::SandboxOpening;
use crate::audit::{Action, Event};
use crate::proxy::Proxy;

/// Traffic is recorded as often as a tunnel reports its progress. Without such a record, a long connection
/// would never find out that the log's disk is full.
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// The bytes that no record tells of yet. They are recorded on drop too.
pub struct Traffic<'a> {
    proxy: &'a Proxy,
    opening: SandboxOpening,
    up: AtomicU64,
    down: AtomicU64,
}

/// A connection to the sandbox's server. What is read from it goes up, out of the sandbox.
pub struct Counted<'a> {
    stream: TcpStream,
    traffic: &'a Traffic<'a>,
}

impl<'a> Traffic<'a> {
    pub fn new(proxy: &'a Proxy, opening: SandboxOpening) -> Self {
        Self { proxy, opening, up: AtomicU64::new(0), down: AtomicU64::new(0) }
    }

    pub fn count(&'a self, stream: TcpStream) -> Counted<'a> {
        Counted { stream, traffic: self }
    }

    /// Records the traffic at intervals, and never returns.
    pub async fn keep_reporting(&self) {
        loop {
            tokio::time::sleep(REPORT_EVERY).await;
            // While the log fails, counts take no more memory as they grow, and records would.
            if !self.proxy.journal.is_failing() {
                self.report();
            }
        }
    }

    fn report(&self) {
        let bytes_up = self.up.swap(0, Ordering::Relaxed);
        let bytes_down = self.down.swap(0, Ordering::Relaxed);
        if bytes_up > 0 || bytes_down > 0 {
            let action = Action::OpeningTraffic { opening: self.opening, bytes_up, bytes_down };
            // The openings close before the chain ends.
            let _ = self.proxy.process.chain.append(Event::Control(&action));
        }
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        self.report();
    }
}

impl AsyncRead for Counted<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.traffic.up.fetch_add((buffer.filled().len() - before) as u64, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counted<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
        self.traffic.down.fetch_add(written as u64, Ordering::Relaxed);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
