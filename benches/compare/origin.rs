//! The far end: DNS, tunnels on port 443, HTTP on port 80, a parent proxy, and HTTPS on a second address.

use std::collections::HashSet;
use std::io;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::common::seal::{ORIGIN, SECOND_ORIGIN, Sealed};
use crate::common::wire::{self, HELLO_LEN};
use crate::common::{self, dns, ensure};
use crate::traffic::{self, ANSWER, BATCH, BLOCK, BLOCK_LEN, INSPECTED_HOST, SMALL_BODY};

static HELLOS: LazyLock<HashSet<Vec<u8>>> = LazyLock::new(|| {
    traffic::many_names()
        .chain([traffic::ALLOWED_HOST.into()])
        .map(|name| wire::client_hello(&name))
        .collect()
});

static SMALL_REPLY: LazyLock<Vec<u8>> =
    LazyLock::new(|| [reply_head(SMALL_BODY.len()).as_bytes(), &SMALL_BODY].concat());

/// Serves from a thread of its own. Returns the root of the HTTPS origin's certificate, as PEM.
pub fn start(sealed: Sealed) -> io::Result<String> {
    dns::start(sealed, address_of)?;
    let (root, tls) = common::tls::server(INSPECTED_HOST)?;
    LazyLock::force(&HELLOS);

    let runtime = common::runtime()?;
    let context = runtime.enter();
    tokio::spawn(wire::accept(wire::listen(sealed, ORIGIN, 443)?, serve_tunnel));
    tokio::spawn(wire::accept(wire::listen(sealed, ORIGIN, 80)?, |stream| serve_http(stream, None)));
    tokio::spawn(wire::accept(wire::listen(sealed, SECOND_ORIGIN, 443)?, move |stream| {
        let handshake = tls.accept(stream);
        async { serve_http(handshake.await?, Some(traffic::SECRET)).await }
    }));
    tokio::spawn(wire::accept(wire::listen(sealed, ORIGIN, traffic::PARENT_PORT)?, serve_as_parent));
    drop(context);
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(root)
}

fn address_of(name: &str) -> Option<Ipv4Addr> {
    if name == INSPECTED_HOST { Some(SECOND_ORIGIN) } else { name.ends_with(".bench.test").then_some(ORIGIN) }
}

/// It answers for the origin too, so that a second relay does not slow the load's core.
async fn serve_as_parent(mut stream: TcpStream) -> io::Result<()> {
    let mut head = Vec::new();
    wire::read_head(&mut stream, &mut head).await?;
    ensure(
        head.starts_with(b"CONNECT ") && wire::header(&head, "proxy-authorization").is_some(),
        "no CONNECT with a login",
    )?;
    stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    serve_tunnel(stream).await
}

async fn serve_tunnel(mut stream: TcpStream) -> io::Result<()> {
    // The spare byte makes this a short read, which saves tokio a system call.
    let mut buffer = Vec::with_capacity(HELLO_LEN + 1);
    while buffer.len() < HELLO_LEN {
        ensure(stream.read_buf(&mut buffer).await? > 0, "closed early")?;
    }
    ensure(HELLOS.contains(&buffer), "damaged ClientHello")?;
    loop {
        stream.write_all(&ANSWER).await?;
        let mut message = traffic::Message::default();
        stream.read_exact(&mut message).await?;
        match message {
            traffic::PING => {}
            traffic::UPLOAD => {
                for _ in 0..BATCH {
                    traffic::skip_block(&mut stream, &mut buffer).await?;
                }
            }
            traffic::DOWNLOAD => loop {
                stream.write_all(&BLOCK).await?;
                tokio::task::yield_now().await;
            },
            _ => return Err(io::Error::other("unknown message")),
        }
    }
}

async fn serve_http(mut stream: impl AsyncRead + AsyncWrite + Unpin, key: Option<&str>) -> io::Result<()> {
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        let len = wire::read_head(&mut stream, &mut buffer).await?;
        let (head, early) = buffer.split_at(len);
        ensure(key.is_none() || wire::header(head, traffic::KEY_HEADER) == key, "not the real key")?;
        if head.starts_with(b"POST /upload ") {
            let blocks = wire::content_length(head).unwrap_or(0) / BLOCK_LEN;
            traffic::read_blocks(early, &mut stream, blocks).await?;
            stream.write_all(&SMALL_REPLY).await?;
        } else if head.starts_with(b"POST /v1/messages ") {
            wire::read_body(&mut stream, &mut buffer, len).await?;
            ensure(buffer[len..] == *traffic::PROMPT.as_bytes(), "damaged prompt")?;
            stream.write_all(&SMALL_REPLY).await?;
        } else if head.starts_with(b"GET /bulk ") {
            stream.write_all(reply_head(BATCH * BLOCK_LEN).as_bytes()).await?;
            for _ in 0..BATCH {
                stream.write_all(&BLOCK).await?;
            }
        } else {
            ensure(head.starts_with(b"GET /small "), "unknown request")?;
            stream.write_all(&SMALL_REPLY).await?;
        }
        stream.flush().await?;
        if wire::asks_to_close(&buffer[..len]) {
            return Ok(());
        }
    }
}

fn reply_head(length: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\r\n")
}
