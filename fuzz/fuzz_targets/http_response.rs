//! outgate and hyper find the same body in a response, before and after outgate frames it afresh.
#![no_main]

#[path = "common/http.rs"]
mod http;

use http_body_util::BodyExt;
use hyper::{Request, client};
use hyper_util::rt::TokioIo;
use outgate::wire::http::{Framing, ResponseHead};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Some((mut head, head_len))) = ResponseHead::parse(bytes) else { return };
    let (status @ 200.., Ok(framing)) = (head.status, head.framing(false)) else { return };
    let Some((payload, _)) = http::body(framing, &bytes[head_len..]) else { return };
    let expected = (status, payload);
    if let Some(theirs) = read_by_hyper(bytes) {
        assert_eq!(theirs, expected);
    }

    // The proxy keeps its client's connection, so it chunks a body that the origin ends by closing.
    let framing = if framing == Framing::UntilClose { Framing::Chunked } else { framing };
    let mut forwarded = Vec::new();
    head.headers.remove_hop_by_hop(false);
    head.encode(framing, &mut forwarded);
    http::reframe(framing, &expected.1, &mut forwarded);
    forwarded.extend(b"HTTP/1.1 200 OK\r\n\r\nnext");
    if head_len < MOST_FOR_HYPER {
        assert_eq!(read_by_hyper(&forwarded), Some(expected));
    }
});

/// A longer head could have more fields than hyper takes.
const MOST_FOR_HYPER: usize = 300;

/// The status and body that hyper finds in the answer to a GET.
fn read_by_hyper(bytes: &[u8]) -> Option<(u16, Vec<u8>)> {
    let (near, mut far) = tokio::io::duplex(bytes.len() + 1024);
    let origin = async {
        far.read_u8().await.unwrap();
        far.write_all(bytes).await.unwrap();
        far.shutdown().await.unwrap();
    };
    http::RUNTIME.block_on(async {
        let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
        let client = async move {
            let response = sender.send_request(Request::new(String::new())).await.ok()?;
            Some((response.status().as_u16(), response.collect().await.ok()?.to_bytes().to_vec()))
        };
        tokio::join!(client, connection, origin).0
    })
}
