//! The head of an origin's response.

use std::mem::MaybeUninit;

use super::{Framing, Headers, Invalid, MAX_FIELDS, Version};

#[derive(Clone)]
pub struct ResponseHead {
    pub status: u16,
    pub phrase: String,
    version: Version,
    pub headers: Headers,
}

impl ResponseHead {
    pub fn new(status: u16, phrase: &str, headers: Headers) -> Self {
        Self { status, phrase: phrase.to_owned(), version: Version::Http11, headers }
    }

    /// The head at the start of `bytes` and its length, or `None` if more must come.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, Invalid> {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        // RFC 9112 §5.1: a proxy removes the space in `Name : value` from a response.
        let status = httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut parsed, bytes, &mut fields);
        let Some(len) = super::head_len(status, bytes.len())? else { return Ok(None) };
        let head = Self {
            status: parsed.code.filter(|&status| status >= 100).ok_or(Invalid::Syntax)?,
            phrase: parsed.reason.unwrap_or_default().to_owned(),
            version: Version::from_minor(parsed.version),
            headers: Headers::from_parsed(parsed.headers, len),
        };
        Ok(Some((head, len)))
    }

    pub fn keeps_alive(&self) -> bool {
        self.version.persists(&self.headers)
    }

    /// RFC 9112 §6.3. `to_head` says that the request's method was HEAD.
    pub fn framing(&self, to_head: bool) -> Result<Framing, Invalid> {
        if to_head || matches!(self.status, 100..200 | 204 | 304) {
            return Ok(Framing::None);
        }
        Ok(Framing::declared(&self.headers, self.version)?.unwrap_or(Framing::UntilClose))
    }

    /// Writes the head for the client. Without a body, Content-Length only describes, and so it stays.
    pub fn encode(&self, framing: Framing, out: &mut Vec<u8>) {
        for part in ["HTTP/1.1 ", itoa::Buffer::new().format(self.status), " ", &self.phrase, "\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        self.headers.encode(if framing == Framing::None { &[] } else { &["content-length"] }, out);
        framing.encode(out);
        out.extend_from_slice(b"\r\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(text: &str) -> ResponseHead {
        ResponseHead::parse(format!("{text}\r\n\r\n").as_bytes()).unwrap().unwrap().0
    }

    #[test]
    fn the_status_and_the_method_come_before_the_fields() {
        let sized = head("HTTP/1.1 200 OK\r\nContent-Length: 7");
        assert_eq!(sized.framing(false), Ok(Framing::Length(7)));
        assert_eq!(sized.framing(true), Ok(Framing::None));
        assert_eq!(head("HTTP/1.1 304 Same\r\nContent-Length: 7").framing(false), Ok(Framing::None));
        assert_eq!(head("HTTP/1.1 200 OK").framing(false), Ok(Framing::UntilClose));
    }

    #[test]
    fn the_client_gets_one_length() {
        for framing in [Framing::None, Framing::Length(7)] {
            let mut out = Vec::new();
            head("HTTP/1.0 200 Fine\r\nETag : x\r\nContent-Length: 7").encode(framing, &mut out);
            assert_eq!(out, b"HTTP/1.1 200 Fine\r\nETag: x\r\nContent-Length: 7\r\n\r\n");
        }
    }
}
