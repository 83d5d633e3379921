//! What both codecs give.

use bytes::Bytes;

use crate::wire::Reason;
use crate::wire::http::Headers;

/// A part of a body, without its framing.
pub enum Piece {
    Data(Bytes),
    /// The end comes with the trailers, which are most often none.
    End(Headers),
}

/// Why a request got no response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unanswered {
    /// The origin has promised that it did nothing with the request (RFC 9113 §8.7).
    Unprocessed,
    Failed(Reason),
}

impl Unanswered {
    pub fn reason(self) -> Reason {
        match self {
            Self::Unprocessed => Reason::UpstreamReset,
            Self::Failed(reason) => reason,
        }
    }
}

impl From<Reason> for Unanswered {
    fn from(reason: Reason) -> Self {
        Self::Failed(reason)
    }
}
