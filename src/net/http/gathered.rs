//! Gathering the frames of a download, so that many leave in one write.
//!
//! `h2` flushes after each frame of data, and each flush costs a system call and wakes the client. So a flush that follows
//! a large write is put off until the next read, which `h2` makes whenever it is polled.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// rustls takes no more than this in one write.
const CAPACITY: usize = 64 << 10;
/// A smaller write is most likely a whole reply, or its end, and goes at once.
const LARGE_WRITE: usize = 4 << 10;

pub(super) struct Gathered<T> {
    writer: BufWriter<T>,
    was_large: bool,
    owes_flush: bool,
}

impl<T: AsyncWrite + Unpin> Gathered<T> {
    pub fn new(io: T) -> Self {
        Self { writer: BufWriter::with_capacity(CAPACITY, io), was_large: false, owes_flush: false }
    }

    fn flush_now(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.writer).poll_flush(cx);
        self.owes_flush &= flushed.is_pending();
        flushed
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Gathered<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.owes_flush {
            self.was_large = false;
            // If the client takes nothing just now, it may still have something to say.
            let _ = self.flush_now(cx)?;
        }
        Pin::new(&mut self.writer).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Gathered<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.was_large = slices.iter().map(|slice| slice.len()).sum::<usize>() >= LARGE_WRITE;
        Pin::new(&mut self.writer).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.was_large {
            return self.flush_now(cx);
        }
        self.owes_flush = true;
        cx.waker().wake_by_ref();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(cx)
    }
}
