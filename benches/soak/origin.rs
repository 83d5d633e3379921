//! Origins that do as each request says, and count their bytes.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::common::seal::{ORIGIN, SECOND_ORIGIN, Sealed};
use crate::common::{dns, ensure, tls, wire};

pub const INSPECTED_HOST: &str = "inspected.soak.test";

pub static BYTES_READ: AtomicU64 = AtomicU64::new(0);
pub static BYTES_WRITTEN: AtomicU64 = AtomicU64::new(0);

/// In a tunnel, after the ClientHello, each order is one number. The origin answers with that many
/// bytes and reads as many back, then says `DONE`.
pub const RESET: u32 = u32::MAX;
pub const DONE: u8 = b'.';

/// Returns the root of the HTTPS origin's certificate, as PEM.
pub fn start(sealed: Sealed) -> io::Result<String> {
    dns::start(sealed, |name| match name {
        INSPECTED_HOST => Some(SECOND_ORIGIN),
        _ if name.starts_with("absent") => None,
        _ if name.starts_with("inside") => Some(Ipv4Addr::LOCALHOST),
        _ => Some(ORIGIN),
    })?;
    let (root, acceptor) = tls::server(INSPECTED_HOST)?;
    for address in [ORIGIN, Ipv4Addr::LOCALHOST] {
        tokio::spawn(wire::accept(wire::listen(sealed, address, 443)?, serve_tunnel));
    }
    tokio::spawn(wire::accept(wire::listen(sealed, ORIGIN, 80)?, |mut stream| async move {
        if serve_http(&mut stream).await? == Ending::Reset { reset(stream) } else { Ok(()) }
    }));
    tokio::spawn(wire::accept(wire::listen(sealed, SECOND_ORIGIN, 443)?, move |stream| {
        let handshake = acceptor.accept(stream);
        async { serve_http(&mut handshake.await?).await.map(drop) }
    }));
    Ok(root)
}

pub fn reset(stream: TcpStream) -> io::Result<()> {
    socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))
}

/// Reads and drops exactly `length` bytes.
pub async fn skip(stream: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<()> {
    let skipped = tokio::io::copy(&mut stream.take(length as u64), &mut tokio::io::sink()).await?;
    ensure(skipped == length as u64, "cut short")
}

#[derive(PartialEq)]
enum Ending {
    Close,
    Reset,
}

async fn serve_tunnel(mut stream: TcpStream) -> io::Result<()> {
    read(&mut stream, wire::HELLO_LEN).await?;
    loop {
        write(&mut stream, &[DONE]).await?;
        let order = stream.read_u32().await?;
        BYTES_READ.fetch_add(4, Relaxed);
        if order == RESET {
            return reset(stream);
        }
        write(&mut stream, &vec![0; order as usize]).await?;
        read(&mut stream, order as usize).await?;
    }
}

/// The path says how to answer. A good answer is as long as the request's body.
async fn serve_http(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<Ending> {
    loop {
        let mut buffer = Vec::new();
        let head_len = wire::read_head(stream, &mut buffer).await?;
        BYTES_READ.fetch_add(buffer.len() as u64, Relaxed);
        let length = wire::content_length(&buffer[..head_len]).unwrap_or(0);
        read(stream, (head_len + length).saturating_sub(buffer.len())).await?;

        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n");
        match buffer.split(|&byte| byte == b' ').nth(1).unwrap_or_default() {
            b"/reset" => return Ok(Ending::Reset),
            b"/cut" => return write(stream, head.as_bytes()).await.map(|()| Ending::Close),
            b"/nonsense" => write(stream, b"nonsense\r\n\r\n").await?,
            _ => write(stream, &[head.into_bytes(), vec![0; length]].concat()).await?,
        }
    }
}

async fn read(stream: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<()> {
    skip(stream, length).await?;
    BYTES_READ.fetch_add(length as u64, Relaxed);
    Ok(())
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    BYTES_WRITTEN.fetch_add(bytes.len() as u64, Relaxed);
    stream.flush().await
}
