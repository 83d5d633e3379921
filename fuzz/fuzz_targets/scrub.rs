//! However a reply is split, the client gets the same, and a plain one never has the secret.
#![no_main]

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use outgate::net::http::{Body, Response};
use outgate::proxy::inspect::Needles;
use outgate::proxy::inspect::filters::{Filter, Scrub};
use outgate::wire::http::{Framing, Headers, ResponseHead};

const SECRET: &str = "abaab/ba";
const KINDS: [(u16, &[(&str, &str)]); 5] = [
    (200, &[]),
    (200, &[("content-encoding", "gzip")]),
    (200, &[("content-type", "application/grpc")]),
    (200, &[("content-type", "application/grpc"), ("grpc-encoding", "gzip")]),
    (101, &[]),
];

/// `None` if the reply is cut.
fn scrubbed((status, fields): (u16, &[(&str, &str)]), body: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut headers = Headers::default();
    fields.iter().for_each(|(name, value)| headers.push(name, value.as_bytes()));
    let mut response =
        Response { head: ResponseHead::new(status, "", headers), body: Body::buffered("".into()) };
    response.body.framing = Framing::Chunked;
    body.chunks(size).rev().for_each(|piece| response.body.put_back(piece.to_vec().into()));

    let scrub = Box::new(Scrub::new(Needles::default().with(SECRET).into(), "#", Default::default()));
    let reading = pin!(async {
        scrub.apply(&mut response).await?;
        response.body.whole(usize::MAX).await
    });
    let Poll::Ready(read) = reading.poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("a buffered body waits for nothing")
    };
    read.ok()?
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for (index, kind) in KINDS.into_iter().enumerate() {
        let whole = scrubbed(kind, body, usize::MAX);
        assert!([1, 3, 7].into_iter().all(|size| scrubbed(kind, body, size) == whole));
        assert!(index > 1 || whole.is_none_or(|out| !String::from_utf8_lossy(&out).contains(SECRET)));
    }
});
