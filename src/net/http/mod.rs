//! HTTP messages on their way, in whichever version.
//!
//! A [`Body`] is read from a [`Source`] and written to a [`Sink`]. Each of those is one of two codecs, and each codec
//! serves the client's side and the origin's.

mod body;
mod codec;
mod gathered;
mod http1;
mod http2;
mod kept;
mod multiplexed;
mod piece;
mod requester;

pub use body::{Body, Transform, carry};
pub use codec::{Sink, Source, begin_request};
pub use kept::Kept;
pub use multiplexed::{Multiplexed, accept_http2};
pub use piece::{Piece, Unanswered};
pub use requester::{Requester, Responder, Response};
