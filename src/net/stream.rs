//! A TCP connection under any number of layers of TLS: a parent proxy's, and an origin's inside that.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::wire::Host;

/// rustls reads 4 KiB at a time, which would cost a download a system call for each.
const READ_AHEAD: usize = 32 << 10;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream>),
}

pub type TlsStream = tokio_rustls::TlsStream<BufReader<Stream>>;

impl Stream {
    /// Opens TLS, and verifies that the peer is `host`.
    pub async fn connect_tls(self, config: Arc<ClientConfig>, host: &Host) -> io::Result<Self> {
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.to_string()).map_err(io::Error::other)?,
            Host::Address(address) => ServerName::from(*address),
        };
        Ok(Self::Tls(Box::new(TlsConnector::from(config).connect(name, self.under_tls()).await?.into())))
    }

    pub(super) fn under_tls(self) -> BufReader<Self> {
        BufReader::with_capacity(READ_AHEAD, self)
    }

    /// Waits for bytes and copies them, but leaves them to be read. Zero at the end of the stream.
    pub async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.peek(buffer).await,
            Self::Tls(stream) => io::Read::read(&mut stream.fill_buf().await?, buffer),
        }
    }

    /// Whether the handshake has agreed on HTTP/2.
    pub fn is_http2(&self) -> bool {
        matches!(self, Self::Tls(stream) if stream.get_ref().1.alpn_protocol() == Some(b"h2"))
    }

    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0.get_ref().socket(),
        }
    }

    fn writer(self: Pin<&mut Self>) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket),
            Self::Tls(stream) => Pin::new(stream),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_read(cx, buffer),
            Self::Tls(stream) => Pin::new(stream).poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.writer().poll_write(cx, bytes)
    }

    /// rustls writes several records at once.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_shutdown(cx)
    }
}

/// Whether a handshake failed because the peer's certificate could not be verified.
pub fn is_untrusted(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(_))
    )
}
