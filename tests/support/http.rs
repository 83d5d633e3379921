//! HTTP/1.1 messages. They share no code with outgate's own parser, so that its faults cannot cancel out.

use std::io::{self, BufRead, ErrorKind, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub fields: Vec<(String, String)>,
    /// Without chunk framing.
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub phrase: String,
    pub fields: Vec<(String, String)>,
    /// Without chunk framing.
    pub body: Vec<u8>,
}

/// The value of an `Authorization` or `Proxy-Authorization` field for `user:password`.
pub fn basic(credentials: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(credentials))
}

impl Request {
    pub fn read_head(from: &mut impl BufRead) -> io::Result<Self> {
        let start = line(from)?;
        let [method, target, _version] = start.split(' ').collect::<Vec<_>>()[..] else {
            return Err(malformed(&start));
        };
        Ok(Self { method: method.into(), target: target.into(), fields: fields(from)?, body: Vec::new() })
    }

    pub fn read_body(&mut self, from: &mut impl BufRead) -> io::Result<()> {
        self.body = framed_body(&self.fields, from)?.unwrap_or_default();
        Ok(())
    }

    /// The first field of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        field(&self.fields, name)
    }

    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, phrase: "From the origin".into(), fields: Vec::new(), body: body.into() }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self::new(200, body)
    }

    /// Adds a field.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.fields.push((name.into(), value.into()));
        self
    }

    /// The status line and fields, with `Content-Length` where a body is possible.
    pub fn head(&self) -> String {
        let mut head = format!("HTTP/1.1 {} {}\r\n", self.status, self.phrase);
        head.extend(self.fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        if self.has_body() {
            head += &format!("Content-Length: {}\r\n", self.body.len());
        }
        head + "\r\n"
    }

    pub fn bytes(&self) -> Vec<u8> {
        [self.head().as_bytes(), &self.body].concat()
    }

    pub fn read_head(from: &mut impl BufRead) -> io::Result<Self> {
        let start = line(from)?;
        let ["HTTP/1.1" | "HTTP/1.0", status, phrase] = start.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return Err(malformed(&start));
        };
        let status = status.parse().map_err(|_| malformed(&start))?;
        Ok(Self { status, phrase: phrase.into(), fields: fields(from)?, body: Vec::new() })
    }

    pub fn read_body(&mut self, from: &mut impl BufRead) -> io::Result<()> {
        if self.has_body() {
            match framed_body(&self.fields, from)? {
                Some(body) => self.body = body,
                None => drop(from.read_to_end(&mut self.body)?),
            }
        }
        Ok(())
    }

    /// The first field of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        field(&self.fields, name)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }

    #[track_caller]
    pub fn assert_status(&self, status: u16) -> &Self {
        assert!(self.status == status, "expected {status}, got {self:?}");
        self
    }

    /// Asserts a complete refusal from outgate, with the code in the status line and in `Proxy-Status`.
    #[track_caller]
    pub fn assert_refused(&self, status: u16, code: &str) -> &Self {
        assert!(self.status == status && self.phrase == code, "expected {status} {code}, got {self:?}");
        assert!(self.header("proxy-status").is_some_and(|value| value.contains(code)), "{self:?}");
        assert!(self.header("content-length").is_some() && !self.body.is_empty(), "{self:?}");
        self
    }

    fn has_body(&self) -> bool {
        !matches!(self.status, ..200 | 204 | 304)
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {:?} {:.600}", self.status, self.phrase, self.fields, self.text())
    }
}

fn field<'a>(fields: &'a [(String, String)], name: &str) -> Option<&'a str> {
    fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

fn line(from: &mut impl BufRead) -> io::Result<String> {
    let mut bytes = Vec::new();
    from.read_until(b'\n', &mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    match text.strip_suffix("\r\n") {
        Some(line) => Ok(line.to_owned()),
        None => Err(io::Error::new(ErrorKind::UnexpectedEof, format!("no CRLF after {text:?}"))),
    }
}

fn fields(from: &mut impl BufRead) -> io::Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    loop {
        let line = line(from)?;
        if line.is_empty() {
            return Ok(fields);
        }
        let (name, value) = line.split_once(':').ok_or_else(|| malformed(&line))?;
        fields.push((name.to_owned(), value.trim().to_owned()));
    }
}

/// `None` if the fields give neither chunks nor a length.
fn framed_body(head: &[(String, String)], from: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    if field(head, "transfer-encoding").is_none() {
        let Some(length) = field(head, "content-length") else { return Ok(None) };
        return exactly(length.parse().map_err(|_| malformed(length))?, from).map(Some);
    }
    let mut body = Vec::new();
    loop {
        let size = line(from)?;
        let digits = size.split(';').next().unwrap();
        match u64::from_str_radix(digits, 16).map_err(|_| malformed(&size))? {
            0 => return fields(from).map(|_trailers| Some(body)),
            size => body.extend(exactly(size, from)?),
        }
        if !line(from)?.is_empty() {
            return Err(malformed("a chunk longer than its size"));
        }
    }
}

fn exactly(length: u64, from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = from.take(length).read_to_end(&mut bytes)? as u64;
    if read < length {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, format!("{read} of {length} body bytes")));
    }
    Ok(bytes)
}

fn malformed(text: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("malformed HTTP: {text:?}"))
}
