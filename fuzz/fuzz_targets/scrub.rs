//! However a reply is split, the client gets the same, and a plain one never has the secret.
#![no_main]

use outgate::proxy::inspect::Reply;
use outgate::wire::http::{Framing, Headers, ResponseHead};

const SECRET: &str = "abaab/ba";
const KINDS: [(u16, &str, &str); 4] = [
    (200, "a", ""),
    (200, "content-encoding", "gzip"),
    (200, "content-type", "application/grpc"),
    (101, "a", ""),
];

/// `None` if the reply is cut.
fn scrubbed((status, name, value): (u16, &str, &str), body: &[u8], size: usize) -> Option<Vec<u8>> {
    let (mut reply, mut fields, mut out) = (Reply::default(), Headers::default(), Vec::new());
    reply.hide(SECRET, "#");
    fields.push(name, value.as_bytes());
    reply.head(&mut ResponseHead::new(status, "", fields), Framing::Chunked).ok()?;
    for mut piece in body.chunks(size) {
        while !piece.is_empty() {
            reply.piece(&mut piece, &mut |bytes| out.extend_from_slice(bytes)).ok()?;
        }
    }
    reply.end(&mut |bytes| out.extend_from_slice(bytes)).ok().map(|()| out)
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for (index, kind) in KINDS.into_iter().enumerate() {
        let whole = scrubbed(kind, body, usize::MAX);
        assert!([1, 3, 7].into_iter().all(|size| scrubbed(kind, body, size) == whole));
        assert!(index > 1 || whole.is_none_or(|out| !String::from_utf8_lossy(&out).contains(SECRET)));
    }
});
