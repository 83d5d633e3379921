//! The heads of every version of HTTP, and HTTP/1's syntax and framing, on top of `httparse`.
//!
//! Nothing that decides where a message ends is ever passed on: framing is read strictly, and written
//! afresh. So the proxy and the origin cannot disagree about it.

mod body;
mod headers;
pub mod range;
mod request;
mod response;

pub use body::{Decoder, Encoder, Framing};
pub use headers::Headers;
pub use request::{Destination, Method, RequestHead};
pub use response::ResponseHead;

/// The most bytes in a head, in either direction.
pub const MAX_HEAD: usize = 64 * 1024;
/// The most fields in a head.
pub const MAX_FIELDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
    Http2,
}

/// What is wrong with a message. It never quotes the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("it is not well-formed HTTP/1.0 or HTTP/1.1")]
    Syntax,
    #[error("a head may have 64 KiB and 256 fields")]
    TooLarge,
    #[error("it must have either one Content-Length or a plain 'Transfer-Encoding: chunked'")]
    Framing,
    #[error("its chunked body is malformed")]
    Chunk,
    #[error("it has more than one Host field")]
    RepeatedHost,
    #[error("this is a proxy, which takes CONNECT or a whole http:// or https:// URL")]
    Form,
    #[error(transparent)]
    Host(#[from] super::InvalidHost),
}

impl Invalid {
    pub fn reason(self) -> super::Reason {
        match self {
            Self::TooLarge => super::Reason::RequestTooLarge,
            Self::Host(_) => super::Reason::HostInvalid,
            _ => super::Reason::RequestInvalid,
        }
    }
}

impl Version {
    fn from_minor(minor: Option<u8>) -> Self {
        if minor == Some(1) { Self::Http11 } else { Self::Http10 }
    }

    /// RFC 9112 §9.3. Clients of proxies often say it in `Proxy-Connection`.
    fn persists(self, headers: &Headers) -> bool {
        let says = |option| headers.lists("connection", option) || headers.lists("proxy-connection", option);
        !says("close") && (self != Self::Http10 || says("keep-alive"))
    }
}

/// The length of the head that `httparse` found among `available` bytes, or `None` if more must come.
fn head_len(parsed: httparse::Result<usize>, available: usize) -> Result<Option<usize>, Invalid> {
    match parsed {
        Ok(httparse::Status::Complete(len)) if len <= MAX_HEAD => Ok(Some(len)),
        Ok(httparse::Status::Partial) if available < MAX_HEAD => Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => Err(Invalid::TooLarge),
        Err(_) => Err(Invalid::Syntax),
    }
}
