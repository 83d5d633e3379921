//! A line's place in its hash chain.

use aws_lc_rs::digest::{SHA256, digest};

use super::{Entry, Place};

/// As much of a line as it takes to tell where it belongs.
#[derive(Clone, Debug)]
pub struct Link {
    pub place: Place,
    pub seq: u64,
    /// This is `None` if the line's `prev` field is not a hash.
    pub prev: Option<[u8; 32]>,
    pub hash: [u8; 32],
}

impl Link {
    pub(super) fn new(entry: &Entry<'_>, place: Place) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, entry.line.as_bytes()).as_ref());
        Self { place, seq: entry.record.seq, prev: parse_hash(&entry.record.prev), hash }
    }

    /// The `seq` and `prev` of the line that should come after `before`.
    pub fn expected(before: Option<&Self>) -> (u64, [u8; 32]) {
        before.map_or((1, [0; 32]), |before| (before.seq + 1, before.hash))
    }

    pub fn follows(&self, before: Option<&Self>) -> bool {
        let (seq, prev) = Self::expected(before);
        self.seq == seq && self.prev == Some(prev)
    }
}

/// Parses a hash in lower case only, since the last line of an unsigned chain has nothing else to pin it. No
/// branch depends on a digit: this runs for every line, and a hash's digits cannot be predicted.
fn parse_hash(text: &str) -> Option<[u8; 32]> {
    let digits: &[u8; 64] = text.as_bytes().try_into().ok()?;
    let valid = digits.iter().fold(true, |all, d| all & (d.is_ascii_digit() | (b'a'..=b'f').contains(d)));
    let value = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    valid.then(|| std::array::from_fn(|at| (value(digits[2 * at]) << 4) | value(digits[2 * at + 1])))
}
