//! Reading a listing that may be packed.

use bytes::Bytes;

use super::unpack::Content;
use crate::net::http::Transform;
use crate::policy::packages::Ecosystem;
use crate::wire::Reason;
use crate::wire::http::{Headers, ResponseHead};
use crate::wire::listing::{Edit, Format, Member, Scanner};

/// The largest real listings have some tens of megabytes.
const MAX_LISTING: usize = 256 << 20;

pub struct Reader {
    scanner: Scanner,
    decoder: Option<Content>,
    bytes_read: usize,
}

/// It shows `visit` each member before the client has it, and changes nothing.
pub struct Passing<V> {
    /// `None` once the rest cannot be read. It still passes, and its links get no leave of their own.
    pub reader: Option<Reader>,
    pub visit: V,
}

pub fn format_of(ecosystem: Ecosystem, head: &ResponseHead) -> Format {
    let is_json =
        |media_type: &[u8]| memchr::memmem::find(&media_type.to_ascii_lowercase(), b"json").is_some();
    match ecosystem {
        Ecosystem::Npm => Format::Npm,
        Ecosystem::Cargo => Format::Cargo,
        _ if head.headers.all("content-type").any(is_json) => Format::PypiJson,
        _ => Format::Html,
    }
}

impl Reader {
    pub fn new(head: &ResponseHead, format: Format) -> Result<Self, Reason> {
        Ok(Self { scanner: Scanner::new(format), decoder: Content::of(&head.headers)?, bytes_read: 0 })
    }

    /// Takes as much off the front of `input` as it has read.
    pub fn read(&mut self, input: &mut Bytes, visit: &mut dyn FnMut(Member) -> Edit) -> Result<(), Reason> {
        let plain = match &mut self.decoder {
            Some(decoder) => decoder.piece(input)?,
            None => std::mem::take(input),
        };
        self.bytes_read += plain.len();
        let read = self.scanner.read(&plain, visit, None).ok();
        read.filter(|()| self.bytes_read <= MAX_LISTING).ok_or(Reason::UpstreamUnreadable)
    }

    pub fn finish(mut self, visit: &mut dyn FnMut(Member) -> Edit) -> Result<(), Reason> {
        let rest = self.decoder.map(|mut decoder| decoder.end(&mut Headers::default())).transpose()?;
        let read = self.scanner.read(&rest.unwrap_or_default(), visit, None);
        read.and_then(|()| self.scanner.finish(visit, None)).or(Err(Reason::UpstreamUnreadable))
    }
}

impl<V: FnMut(Member) -> Edit + Send> Transform for Passing<V> {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        let mut unread = input.clone();
        if self.reader.as_mut().is_none_or(|reader| reader.read(&mut unread, &mut self.visit).is_err()) {
            self.reader = None;
            unread.clear();
        }
        Ok(input.split_to(input.len() - unread.len()))
    }

    fn end(&mut self, _: &mut Headers) -> Result<Bytes, Reason> {
        // A listing that is cut short has passed all the same.
        let _ = self.reader.take().map(|reader| reader.finish(&mut self.visit));
        Ok(Bytes::new())
    }
}
