//! The names and bytes that the load generator and the origin agree on.

use std::io;
use std::sync::LazyLock;

use rustix::net::RecvFlags;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, Interest};
use tokio::net::TcpStream;

use crate::common::ensure;

pub const ALLOWED_HOST: &str = "origin.bench.test";
/// Speaks real TLS, and demands `SECRET` in `KEY_HEADER`, which only the proxy knows.
pub const INSPECTED_HOST: &str = "inspected.bench.test";
/// Every name below it is allowed.
pub const MANY_DOMAIN: &str = "many.bench.test";

pub const KEY_HEADER: &str = "x-api-key";
pub const SECRET: &str = "the-real-key";

pub const PARENT_PORT: u16 = 3129;
pub const PARENT_USER: &str = "svc";

/// One-byte TLS application-data records.
pub type Message = [u8; 6];
pub const ANSWER: Message = *b"\x17\x03\x03\x00\x01A";
pub const PING: Message = *b"\x17\x03\x03\x00\x01P";
pub const DOWNLOAD: Message = *b"\x17\x03\x03\x00\x01D";
pub const UPLOAD: Message = *b"\x17\x03\x03\x00\x01U";

pub const SMALL_BODY: [u8; 1024] = [b'x'; 1024];

/// Bulk data is a run of blocks that each end in a mark. The length is no multiple of a usual
/// buffer size, so a lost or doubled buffer moves the mark.
pub const BLOCK_LEN: usize = 250_000;
const BLOCK_END: [u8; 8] = *b"blockend";
pub static BLOCK: LazyLock<Vec<u8>> =
    LazyLock::new(|| [&vec![0xbb; BLOCK_LEN - BLOCK_END.len()][..], &BLOCK_END].concat());

/// The blocks in one upload through a tunnel, and in one inspected download: 10 MB.
pub const BATCH: usize = 40;
/// The blocks in one inspected upload: 1 GB.
pub const GIGABYTE: usize = 4000;

/// A megabyte of conversation: 250 calls of a tool, whose results are this benchmark's own source code.
pub static PROMPT: LazyLock<String> = LazyLock::new(|| {
    let source = [include_str!("main.rs"), include_str!("proxies.rs"), include_str!("sample.rs")].concat();
    let turn = |number: usize| {
        let code = String::from_iter(source.chars().cycle().skip(number * 3700 % source.len()).take(3700));
        let call = json!({"type": "tool_use", "id": format!("t{number}"), "name": "Read", "input": {"path": "src/main.rs"}});
        let result = json!({"type": "tool_result", "tool_use_id": format!("t{number}"), "content": code});
        [json!({"role": "assistant", "content": [call]}), json!({"role": "user", "content": [result]})]
    };
    json!({"model": "bench", "max_tokens": 1, "messages": Vec::from_iter((0..250).flat_map(turn))})
        .to_string()
});

/// They resolve like the allowed host, so only policy can be the cause of a refusal. outgate would slow the
/// repeats of one name and only count them, so there are more than it follows at once.
pub fn denied_names() -> impl Iterator<Item = String> {
    (0..256).map(|number| format!("denied{number}.bench.test"))
}

pub fn many_names() -> impl Iterator<Item = String> {
    (0..1000).map(|number| format!("n{number}.{MANY_DOMAIN}"))
}

/// Has the kernel discard a block's payload, which spares the load core a copy, then checks the mark.
pub async fn skip_block(stream: &mut TcpStream, scratch: &mut Vec<u8>) -> io::Result<()> {
    scratch.resize(BLOCK_LEN, 0);
    let mut left = BLOCK_LEN - BLOCK_END.len();
    while left > 0 {
        // On a TCP socket, MSG_TRUNC writes nothing to the buffer (tcp(7)).
        let discard = || Ok(rustix::net::recv(&*stream, &mut scratch[..left], RecvFlags::TRUNC)?.1);
        let count = stream.async_io(Interest::READABLE, discard).await?;
        ensure(count > 0, "bulk data cut short")?;
        left -= count;
    }
    let mut mark = [0; BLOCK_END.len()];
    stream.read_exact(&mut mark).await?;
    ensure(mark == BLOCK_END, "bulk data out of step")
}

/// Reads a body of whole blocks, whose start came with its head.
pub async fn read_blocks(early: &[u8], stream: impl AsyncRead + Unpin, count: usize) -> io::Result<()> {
    let mut body = early.chain(stream);
    let mut block = Vec::new();
    for _ in 0..count {
        block.resize(BLOCK_LEN, 0);
        body.read_exact(&mut block).await?;
        ensure(block.ends_with(&BLOCK_END), "bulk data out of step")?;
    }
    Ok(())
}
