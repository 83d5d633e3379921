//! Just enough TLS, HTTP and TCP for load generators and origins.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::ensure;
use super::seal::Sealed;

/// The customary size of a padded ClientHello.
pub const HELLO_LEN: usize = 517;
const MAX_HEAD_LEN: usize = 16_384;

#[expect(clippy::disallowed_methods, reason = "the namespace has no way out")]
pub async fn connect(_: Sealed, address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub fn listen(_: Sealed, address: Ipv4Addr, port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?; // Accepted sockets inherit it.
    socket.bind((address, port).into())?;
    socket.listen(8192)
}

/// Serves each connection in a task. One that fails is only dropped: its client counts that.
pub async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(stream))),
            Err(error) => {
                eprintln!("origin: accept: {error}");
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
    }
}

/// A TLS 1.3 ClientHello of `HELLO_LEN` bytes that names `host`.
pub fn client_hello(host: &str) -> Vec<u8> {
    let server_name = [&[0][..], &sized(2, host.as_bytes())].concat();
    let x25519_share = [&[0, 0x1d][..], &sized(2, &[9; 32])].concat();
    let mut extensions = [
        extension(0, &sized(2, &server_name)),
        extension(10, &sized(2, &[0, 0x1d, 0, 0x17])),   // groups
        extension(13, &sized(2, &[4, 3, 8, 4, 4, 1])),   // signature algorithms
        extension(16, &sized(2, b"\x02h2\x08http/1.1")), // ALPN
        extension(43, &sized(1, &[3, 4, 3, 3])),         // versions
        extension(51, &sized(2, &x25519_share)),
    ]
    .concat();
    let start = [
        &[3, 3][..],                                // legacy version
        &[0x5a; 32],                                // random
        &sized(1, &[0xa5; 32]),                     // session id
        &sized(2, &[0x13, 1, 0x13, 2, 0xc0, 0x2f]), // cipher suites
        &sized(1, &[0]),                            // no compression
    ]
    .concat();
    let framing = 5 + 4 + 2 + 4; // record, handshake, extension list, padding
    let padding = HELLO_LEN - framing - start.len() - extensions.len();
    extensions.extend(extension(21, &vec![0; padding]));
    let body = [start, sized(2, &extensions)].concat();
    let handshake = [vec![1], sized(3, &body)].concat();
    [vec![22, 3, 1], sized(2, &handshake)].concat()
}

/// `extra` is whole header lines.
pub fn connect_request(host: &str, port: u16, extra: &str) -> String {
    format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\nUser-Agent: bench\r\n{extra}\r\n")
}

/// Reads until `buffer` starts with a whole HTTP head, and returns its length.
pub async fn read_head(stream: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        if let Some(at) = memchr::memmem::find(buffer, b"\r\n\r\n") {
            return Ok(at + 4);
        }
        ensure(buffer.len() < MAX_HEAD_LEN, "head too long")?;
        buffer.reserve(2048);
        ensure(stream.read_buf(buffer).await? > 0, "closed before a whole head")?;
    }
}

/// Reads a reply's head into an emptied `buffer`, checks its status, and returns its length.
pub async fn expect_head(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
    status: u16,
) -> io::Result<usize> {
    buffer.clear();
    let len = read_head(stream, buffer).await?;
    if buffer.get(9..12).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()) == Some(status) {
        return Ok(len);
    }
    let text = String::from_utf8_lossy(buffer);
    Err(io::Error::other(format!("wanted {status}, got {:?}", text.lines().next().unwrap_or_default())))
}

/// Reads the rest of a small reply whose head is in `buffer`.
pub async fn read_body(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
    head_len: usize,
) -> io::Result<()> {
    let Some(length) = content_length(&buffer[..head_len]) else {
        return stream.take(1 << 20).read_to_end(buffer).await.map(drop);
    };
    while buffer.len() < head_len + length {
        buffer.reserve(4096);
        ensure(stream.read_buf(buffer).await? > 0, "body cut short")?;
    }
    Ok(())
}

pub fn header<'a>(head: &'a [u8], name: &str) -> Option<&'a str> {
    let mut fields = str::from_utf8(head).ok()?.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

pub fn content_length(head: &[u8]) -> Option<usize> {
    header(head, "content-length")?.parse().ok()
}

pub fn asks_to_close(head: &[u8]) -> bool {
    header(head, "connection").is_some_and(|value| value.eq_ignore_ascii_case("close"))
}

/// `body` after its big-endian length in `width` bytes.
fn sized(width: usize, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[4 - width..], body].concat()
}

fn extension(kind: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_be_bytes()[..], &sized(2, body)].concat()
}
