//! The head of a request, and where it asks to go.

use std::fmt;
use std::io::Write;
use std::mem::MaybeUninit;

use super::{Framing, Headers, Invalid, MAX_FIELDS, Version};
use crate::wire::{Host, Target};

/// It has no `Debug`, since the target and the fields may hold secrets.
#[derive(Clone)]
pub struct RequestHead {
    pub method: String,
    pub target: String,
    pub version: Version,
    pub headers: Headers,
    /// HTTP/2 names it apart from the target.
    authority: Option<String>,
    /// This is what the fields said when they came.
    framing: Result<Framing, Invalid>,
}

/// Where a request is to be sent, and whether the proxy must open TLS to get it there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub target: Target,
    pub secure: bool,
}

/// A method as the log may name it. Any token is a valid method, so one outside the standard set is
/// the client's own text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct Method(&'static str);

impl RequestHead {
    /// The head at the start of `bytes` and its length, or `None` if more must come.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, Invalid> {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Request::new(&mut []);
        let status = parsed.parse_with_uninit_headers(bytes, &mut fields);
        let Some(len) = super::head_len(status, bytes.len())? else { return Ok(None) };
        let method = parsed.method.ok_or(Invalid::Syntax)?.to_owned();
        let target = parsed.path.ok_or(Invalid::Syntax)?.to_owned();
        let version = Version::from_minor(parsed.version);
        let headers = Headers::from_parsed(parsed.headers, len);
        let framing = match Framing::declared(&headers, version) {
            // What follows the head of a CONNECT belongs to the tunnel.
            Ok(Some(framing)) if method == "CONNECT" && framing.has_body() => Err(Invalid::Framing),
            declared => declared.map(|declared| declared.unwrap_or(Framing::None)),
        };
        Ok(Some((Self { method, target, version, headers, authority: None, framing }, len)))
    }

    /// `has_body` says that the stream did not end with its head.
    pub fn of_http2(
        method: &str,
        authority: Option<&str>,
        path: &str,
        headers: Headers,
        has_body: bool,
    ) -> Self {
        let undeclared = if has_body { Framing::Chunked } else { Framing::None };
        Self {
            method: method.to_owned(),
            target: path.to_owned(),
            version: Version::Http2,
            authority: authority.map(str::to_owned),
            framing: Framing::declared(&headers, Version::Http2)
                .map(|declared| declared.unwrap_or(undeclared)),
            headers,
        }
    }

    pub fn is_connect(&self) -> bool {
        self.method == "CONNECT"
    }

    /// RFC 9110 §9.2.2: sending it twice does no more than sending it once.
    pub fn is_idempotent(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD" | "OPTIONS" | "PUT" | "DELETE")
    }

    pub fn keeps_alive(&self) -> bool {
        self.version.persists(&self.headers)
    }

    pub fn expects_continue(&self) -> bool {
        self.version != Version::Http10 && self.headers.lists("expect", "100-continue")
    }

    pub fn framing(&self) -> Result<Framing, Invalid> {
        self.framing
    }

    /// The target of a CONNECT. Its Host field is ignored, since some clients put the proxy there.
    pub fn connect_target(&self) -> Result<Target, Invalid> {
        Ok(Target::parse(&self.target, None)?)
    }

    /// Takes the scheme and authority off an absolute URL, leaving the path and query as they came.
    /// `None` if the target is in origin form already.
    pub fn take_destination(&mut self) -> Result<Option<Destination>, Invalid> {
        self.host_field()?;
        // `connect` is another method to us, but may not be to an origin.
        if self.method.eq_ignore_ascii_case("CONNECT") {
            return Err(Invalid::Form);
        }
        if self.target.starts_with('/') || (self.target == "*" && self.method == "OPTIONS") {
            return Ok(None);
        }
        let absolute = self.target.split_once("://").filter(|_| self.version != Version::Http2);
        let (scheme, rest) = absolute.ok_or(Invalid::Form)?;
        let is = |names: [&str; 2]| names.iter().any(|name| scheme.eq_ignore_ascii_case(name));
        let secure = is(["https", "wss"]);
        if !secure && !is(["http", "ws"]) {
            return Err(Invalid::Form);
        }
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let target = Target::parse(authority, Some(default_port(secure)))?;
        let prefix = self.target.len() - path.len();
        let start = match path {
            // RFC 9112 §3.2.4: this asks about the server as a whole.
            "" if self.method == "OPTIONS" => "*",
            _ if path.starts_with('/') => "",
            _ => "/",
        };
        self.target.replace_range(..prefix, start);
        Ok(Some(Destination { target, secure }))
    }

    /// Counts this hop against `Max-Forwards` (RFC 9110 §7.6.2). False if the request may go no further.
    pub fn take_hop(&mut self) -> bool {
        let field =
            self.headers.all("max-forwards").next().filter(|_| matches!(&*self.method, "OPTIONS" | "TRACE"));
        let Some(hops) = field.and_then(super::body::decimal) else { return true };
        let Some(left) = hops.checked_sub(1) else { return false };
        self.headers.remove("max-forwards");
        self.headers.push("Max-Forwards", itoa::Buffer::new().format(left).as_bytes());
        true
    }

    /// The host that `:authority` or the Host field names, if it is valid. If both are there, they must agree.
    pub fn named_host(&self) -> Option<Host> {
        let host_of = |text: &[u8]| Some(Target::parse(str::from_utf8(text).ok()?, Some(80)).ok()?.host);
        let authority = self.authority.as_deref().map(str::as_bytes);
        match (authority, self.host_field().ok()?) {
            (Some(authority), Some(field)) => {
                host_of(authority).filter(|host| host_of(field).as_ref() == Some(host))
            }
            (authority, field) => host_of(authority.or(field)?),
        }
    }

    /// Writes the head for the origin, with Host and framing from what was judged, not from the client.
    pub fn encode(&self, destination: &Destination, framing: Framing, out: &mut Vec<u8>) {
        for part in [&self.method, " ", &self.target, " HTTP/1.1\r\nHost: "] {
            out.extend_from_slice(part.as_bytes());
        }
        // Writing to a `Vec` cannot fail.
        let _ = write!(out, "{}\r\n", destination.authority());
        self.headers.encode(&["host", "content-length", "transfer-encoding"], out);
        framing.encode(out);
        out.extend_from_slice(b"\r\n");
    }

    fn host_field(&self) -> Result<Option<&[u8]>, Invalid> {
        let mut fields = self.headers.all("host");
        match (fields.next(), fields.next()) {
            (host, None) => Ok(host),
            _ => Err(Invalid::RepeatedHost),
        }
    }
}

impl Destination {
    /// Its host, with the port unless that is the scheme's own.
    pub fn authority(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match self.target.port == default_port(self.secure) {
            true => fmt::Display::fmt(&self.target.host, f),
            false => fmt::Display::fmt(&self.target, f),
        })
    }
}

impl Method {
    pub const CONNECT: Self = Self("CONNECT");
    /// The other two commands of SOCKS5.
    pub const BIND: Self = Self("BIND");
    pub const UDP: Self = Self("UDP");
    const STANDARD: [&str; 9] =
        ["CONNECT", "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE"];

    pub fn of(head: &RequestHead) -> Self {
        Self(Self::STANDARD.into_iter().find(|known| *known == head.method).unwrap_or("OTHER"))
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }
}

fn default_port(secure: bool) -> u16 {
    if secure { 443 } else { 80 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::InvalidHost;
    use crate::wire::http::MAX_HEAD;

    fn head(text: &str) -> RequestHead {
        RequestHead::parse(format!("{text}\r\n\r\n").as_bytes()).unwrap().unwrap().0
    }

    fn forwarded(text: &str) -> Result<String, Invalid> {
        let mut head = head(text);
        let framing = head.framing()?;
        let destination = head.take_destination()?.ok_or(Invalid::Form)?;
        let mut out = Vec::new();
        head.headers.remove_hop_by_hop(head.headers.upgrades());
        head.encode(&destination, framing, &mut out);
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn the_origin_gets_the_judged_host_and_the_path_as_it_came() {
        for (sent, received) in [
            ("GET HTTP://A.test./a%2Fb/../c?x HTTP/1.0", "GET /a%2Fb/../c?x HTTP/1.1\r\nHost: a.test"),
            ("GET https://a.test:443?x HTTP/1.1\r\nHost: b.test", "GET /?x HTTP/1.1\r\nHost: a.test"),
            ("GET http://[::1]:443 HTTP/1.1\r\nx-Case: 1", "GET / HTTP/1.1\r\nHost: [::1]:443\r\nx-Case: 1"),
            (
                "PUT http://a.test/ HTTP/1.1\r\nConnection: X-Hop, host, content-length\r\nx-hop: 1\r\n\
                 Proxy-Authorization: s\r\nContent-Length: 5\r\nUpgrade: h2c",
                "PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5",
            ),
            (
                "GET ws://a.test/ HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket",
                "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\nConnection: Upgrade",
            ),
        ] {
            assert_eq!(forwarded(sent), Ok(format!("{received}\r\n\r\n")));
        }
    }

    #[test]
    fn a_request_that_could_be_read_two_ways_is_refused() {
        for (fields, expected) in [
            ("Content-Length: 1\r\nTransfer-Encoding: chunked", Invalid::Framing),
            ("Content-Length: 1\r\nContent-Length: 2", Invalid::Framing),
            ("Content-Length: +1", Invalid::Framing),
            ("Content-Length: 99999999999999999999", Invalid::Framing),
            ("Transfer-Encoding: gzip, chunked", Invalid::Framing),
            ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", Invalid::Framing),
            ("Host: a.test\r\nHost: a.test", Invalid::RepeatedHost),
        ] {
            assert_eq!(
                forwarded(&format!("POST http://a.test/ HTTP/1.1\r\n{fields}")),
                Err(expected),
                "{fields}"
            );
        }
        for (line, expected) in [
            ("POST http://a.test/ HTTP/1.0\r\nTransfer-Encoding: chunked", Invalid::Framing),
            ("CONNECT a.test:443 HTTP/1.1\r\nContent-Length: 1", Invalid::Framing),
            ("connect http://a.test/ HTTP/1.1", Invalid::Form),
            ("GET ftp://a.test/ HTTP/1.1", Invalid::Form),
            ("GET a.test:80 HTTP/1.1", Invalid::Form),
            ("GET http://b.test#.a.test/ HTTP/1.1", InvalidHost::Character.into()),
            ("GET http://b.test@a.test/ HTTP/1.1", InvalidHost::Character.into()),
        ] {
            assert_eq!(forwarded(line), Err(expected), "{line}");
        }
    }

    #[test]
    fn a_head_may_fill_its_limit_but_not_pass_it() {
        let parse = |len: usize| {
            let text = format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(len - 18));
            RequestHead::parse(text.as_bytes()).map(|parsed| parsed.map(|(_, len)| len))
        };
        assert_eq!(parse(MAX_HEAD), Ok(Some(MAX_HEAD)));
        assert_eq!(parse(MAX_HEAD + 1), Err(Invalid::TooLarge));
        assert_eq!(RequestHead::parse(&[b'a'; MAX_HEAD]).err(), Some(Invalid::TooLarge));
    }

    #[test]
    fn persistence_follows_the_version_and_either_connection_field() {
        assert!(head("GET / HTTP/1.1").keeps_alive());
        assert!(head("GET / HTTP/1.0\r\nProxy-Connection: Keep-Alive").keeps_alive());
        assert!(!head("GET / HTTP/1.0").keeps_alive());
        assert!(!head("GET / HTTP/1.1\r\nConnection: x, Close").keeps_alive());
    }

    #[test]
    fn an_unusual_method_is_not_quoted() {
        assert_eq!(Method::of(&head("PATCH / HTTP/1.1")).as_str(), "PATCH");
        assert_eq!(Method::of(&head("s3cret / HTTP/1.1")).as_str(), "OTHER");
    }
}
