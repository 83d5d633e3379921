//! HTTP/1.1 heads and body framing, on top of `httparse`.

mod headers;

pub use headers::Headers;
