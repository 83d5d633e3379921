//! What the two HTTP targets share.

use std::sync::LazyLock;

use outgate::wire::http::{Decoder, Encoder, Framing};
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().build().unwrap());

/// The payload of the body at the start of `bytes` and its length on the wire, if it is whole and valid.
pub fn body(framing: Framing, bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
    let at_once = decode(framing, bytes, bytes.len().max(1));
    assert_eq!(decode(framing, bytes, 1), at_once, "the size of the reads changed the body");
    at_once
}

/// Appends `payload` as the proxy would send it on.
pub fn reframe(framing: Framing, payload: &[u8], out: &mut Vec<u8>) {
    let encoder = Encoder::new(framing);
    payload.chunks(7).for_each(|piece| encoder.piece(piece, out));
    encoder.end(&Default::default(), out);
}

fn decode(framing: Framing, bytes: &[u8], step: usize) -> Option<(Vec<u8>, usize)> {
    let (mut decoder, mut payload, mut used) = (Decoder::new(framing), Vec::new(), 0);
    for end in (step..bytes.len()).step_by(step).chain([bytes.len()]) {
        used += decoder.decode(&bytes[used..end], |piece| payload.extend(piece)).ok()?;
    }
    (decoder.is_done() || framing == Framing::UntilClose).then_some((payload, used))
}
