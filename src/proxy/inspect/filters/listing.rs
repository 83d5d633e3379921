//! Reading the links of a listing while it passes to the client unchanged.

use bytes::Bytes;

use super::unpack::Content;
use crate::net::http::{Response, Transform};
use crate::policy::inspect::Listings;
use crate::wire::Reason;
use crate::wire::http::Headers;
use crate::wire::listing::LinkFinder;

/// The largest real listings have some tens of megabytes.
const MAX_LISTING: usize = 256 << 20;

pub trait LinkReceiver: Send + 'static {
    /// It is called before the client has the link.
    fn found(&mut self, link: &str);
}

pub struct ListingReader<R> {
    /// `None` once the rest cannot be read. It still passes, and its links get no leave of their own.
    finder: Option<LinkFinder>,
    decoder: Option<Content>,
    bytes_read: usize,
    receiver: R,
}

impl<R: LinkReceiver> ListingReader<R> {
    pub fn attach(response: &mut Response<'_>, is_html: bool, listings: &Listings, receiver: R) {
        let Ok(decoder) = Content::of(&response.head.headers) else { return };
        let finder = if is_html { LinkFinder::in_html() } else { LinkFinder::in_json(listings.links) };
        if response.body.framing.has_body() {
            response.body.transform(Self { finder: Some(finder), decoder, bytes_read: 0, receiver });
        }
    }

    /// Takes as much off the front of `input` as it has read.
    fn read(&mut self, input: &mut Bytes) -> Option<()> {
        let finder = self.finder.as_mut()?;
        let plain = match &mut self.decoder {
            Some(decoder) => decoder.piece(input).ok()?,
            None => std::mem::take(input),
        };
        self.bytes_read += plain.len();
        finder
            .read(&plain, &mut |link| self.receiver.found(link))
            .ok()
            .filter(|()| self.bytes_read <= MAX_LISTING)
    }
}

impl<R: LinkReceiver> Transform for ListingReader<R> {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        let mut unread = input.clone();
        if self.read(&mut unread).is_none() {
            self.finder = None;
            unread.clear();
        }
        Ok(input.split_to(input.len() - unread.len()))
    }

    fn end(&mut self, _: &mut Headers) -> Result<Bytes, Reason> {
        Ok(Bytes::new())
    }
}
