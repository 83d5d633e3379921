//! What a reply passes through on its way to the client, in whichever version of HTTP.

use std::io::Write;

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use tokio::sync::OwnedSemaphorePermit;

use super::download::PendingDownload;
use super::messages::{Messages, Protocol};
use super::scrub::Scrubber;
use super::tokens::Sealer;
use crate::wire::Reason;
use crate::wire::http::{Framing, Headers, ResponseHead};

/// Of a reply whose tokens are sealed. An LFS batch takes about a kilobyte for each object.
const MAX_WHOLE: usize = 4 << 20;
/// Compressed bytes are taken so many at a time, which unpack to at most a thousand times as much.
const PACKED_STEP: usize = 256;

/// Made for one request. The default changes nothing, and serves a host that is not inspected.
///
/// Give it each interim head, then the final one, then the body's pieces and its end, then any trailers.
/// After an error, nothing more of the reply may reach the client.
#[derive(Default)]
pub struct Reply(Option<Box<Filters>>);

#[derive(Default)]
pub(super) struct Filters {
    /// A session cookie would be a credential in the sandbox's hands.
    pub(super) drops_cookies: bool,

    pub(super) sealer: Option<Sealer>,
    pub(super) download: Option<PendingDownload>,
    /// It is given back once the origin answers.
    pub(super) body_place: Option<OwnedSemaphorePermit>,
    unpacker: Option<Unpacker>,
    /// The body so far, while it waits for its sealer.
    whole: Vec<u8>,
    messages: Option<Messages>,
    scrubber: Option<Scrubber>,
}

enum Unpacker {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Reply {
    /// Keeps `secret` from the client.
    pub fn hide(&mut self, secret: &str, stand_in: &str) {
        self.filters().scrubber.get_or_insert_default().needles.add(secret, stand_in);
    }

    pub(super) fn filters(&mut self) -> &mut Filters {
        self.0.get_or_insert_default()
    }

    /// For a request that was refused after all.
    pub fn refund(self) {
        self.0.and_then(|filters| filters.download).into_iter().for_each(PendingDownload::refund);
    }

    pub fn interim(&mut self, head: &mut ResponseHead) {
        self.trailers(&mut head.headers);
        if let Some(scrubber) = self.0.as_mut().and_then(|filters| filters.scrubber.as_mut())
            && let Some(phrase) = scrubber.needles.replace_in(head.phrase.as_bytes())
        {
            (head.phrase, scrubber.has_found) = (String::from_utf8_lossy(&phrase).into(), true);
        }
    }

    /// Takes the body's framing as it was received, and gives the client's. There, `Chunked` stands for any
    /// length that is not known yet. A Content-Length that no longer holds is removed.
    pub fn head(&mut self, head: &mut ResponseHead, received: Framing) -> Result<Framing, Reason> {
        self.interim(head);
        let Some(filters) = &mut self.0 else { return Ok(received) };
        filters.body_place = None;
        filters.download.take().into_iter().for_each(|download| download.finish(head));
        filters.sealer.take_if(|_| head.status != 200 || !received.has_body());
        if (filters.scrubber.is_none() && filters.sealer.is_none())
            || !(received.has_body() || head.status == 101)
        {
            return Ok(received);
        }

        let is_grpc = |media_type: &[u8]| {
            media_type == b"application/grpc" || media_type.starts_with(b"application/grpc+")
        };
        let protocol = match head.status {
            101 => Some(Protocol::WebSocket),
            _ => head.headers.all("content-type").any(is_grpc).then_some(Protocol::Grpc),
        };
        // gRPC-Web and Connect compress each message too, in framings that are not read here.
        let packs_messages = |name| head.headers.lists_a_coding(name);
        if protocol.is_none() && ["grpc-encoding", "connect-content-encoding"].into_iter().any(packs_messages)
        {
            return Err(Reason::UpstreamInvalid);
        }
        filters.messages = protocol.map(Messages::new);
        filters.unpacker = Unpacker::of(&head.headers)?;
        if head.status == 101 || (filters.unpacker.is_none() && filters.sealer.is_none()) {
            return Ok(received);
        }
        ["content-encoding", "content-length", "content-md5", "content-digest"]
            .into_iter()
            .for_each(|name| head.headers.remove(name));
        Ok(Framing::Chunked)
    }

    /// Whether the body, or what follows a 101, must pass through [`Self::piece`] and [`Self::end`].
    pub fn reads_body(&self) -> bool {
        self.0.as_ref().is_some_and(|filters| filters.scrubber.is_some() || filters.sealer.is_some())
    }

    /// Takes some payload off the front of `input`, and gives `out` a bounded amount for the client. Call it
    /// until `input` is empty, and send in between, since a compressed piece can grow a thousandfold.
    pub fn piece(&mut self, input: &mut &[u8], out: &mut dyn FnMut(&[u8])) -> Result<(), Reason> {
        let Some(filters) = &mut self.0 else {
            out(std::mem::take(input));
            return Ok(());
        };
        match &mut filters.unpacker {
            Some(unpacker) => {
                let plain =
                    unpacker.piece(input.split_off(..input.len().min(PACKED_STEP)).unwrap_or_default())?;
                filters.plain(&plain, out)
            }
            None => filters.plain(std::mem::take(input), out),
        }
    }

    /// Gives `out` what was held back. Only for a body that has come whole.
    pub fn end(&mut self, out: &mut dyn FnMut(&[u8])) -> Result<(), Reason> {
        let Some(filters) = &mut self.0 else { return Ok(()) };
        if let Some(unpacker) = filters.unpacker.take() {
            filters.plain(&unpacker.end()?, out)?;
        }
        if let Some(sealer) = filters.sealer.take() {
            let whole = std::mem::take(&mut filters.whole);
            filters.plain(&sealer.seal_in(&whole).unwrap_or(whole), out)?;
        }
        // What is held of a message that never ended belongs to no frame that the client could read.
        filters
            .scrubber
            .iter_mut()
            .filter(|_| filters.messages.is_none())
            .for_each(|scrubber| scrubber.end(out));
        Ok(())
    }

    pub fn trailers(&mut self, fields: &mut Headers) {
        let Some(filters) = &mut self.0 else { return };
        if filters.drops_cookies {
            fields.remove("set-cookie");
        }
        let Some(Scrubber { needles, has_found, .. }) = &mut filters.scrubber else { return };
        if needles.replace_in(fields.text()).is_none() {
            return;
        }
        *has_found = true;
        for (name, value) in
            std::mem::take(fields).iter().filter(|(name, _)| needles.replace_in(name).is_none())
        {
            fields
                .push(&String::from_utf8_lossy(name), needles.replace_in(value).as_deref().unwrap_or(value));
        }
    }

    /// Whether the origin has sent a secret.
    pub fn has_scrubbed(&self) -> bool {
        self.0
            .as_ref()
            .and_then(|filters| filters.scrubber.as_ref())
            .is_some_and(|scrubber| scrubber.has_found)
    }
}

impl Filters {
    fn plain(&mut self, bytes: &[u8], out: &mut dyn FnMut(&[u8])) -> Result<(), Reason> {
        match (&self.sealer, &mut self.scrubber, &mut self.messages) {
            (Some(_), ..) if self.whole.len() + bytes.len() > MAX_WHOLE => {
                return Err(Reason::UpstreamUnreadable);
            }
            (Some(_), ..) => self.whole.extend_from_slice(bytes),
            (None, Some(scrubber), Some(messages)) => messages.piece(scrubber, bytes, out)?,
            (None, Some(scrubber), None) => scrubber.piece(bytes, out),
            (None, None, _) => out(bytes),
        }
        Ok(())
    }
}

impl Unpacker {
    /// outgate asks for gzip or nothing, so any other coding is the origin's own idea.
    fn of(fields: &Headers) -> Result<Option<Self>, Reason> {
        let codings = fields.list("content-encoding").map(<[u8]>::to_ascii_lowercase);
        let codings: Vec<_> = codings.filter(|coding| !matches!(&coding[..], b"" | b"identity")).collect();
        match (&codings[..], fields.contains("content-range")) {
            ([], _) => Ok(None),
            ([coding], false) if coding == b"gzip" || coding == b"x-gzip" => {
                Ok(Some(Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new())))))
            }
            ([coding], false) if coding == b"deflate" => {
                Ok(Some(Self::Deflate(ZlibDecoder::new(Vec::new()))))
            }
            _ => Err(Reason::UpstreamUnreadable),
        }
    }

    fn piece(&mut self, packed: &[u8]) -> Result<Vec<u8>, Reason> {
        let (written, plain) = match self {
            Self::Gzip(decoder) => {
                (decoder.write_all(packed).and_then(|()| decoder.flush()), decoder.get_mut())
            }
            Self::Deflate(decoder) => {
                (decoder.write_all(packed).and_then(|()| decoder.flush()), decoder.get_mut())
            }
        };
        written.map(|()| std::mem::take(plain)).or(Err(Reason::UpstreamUnreadable))
    }

    fn end(self) -> Result<Vec<u8>, Reason> {
        match self {
            Self::Gzip(decoder) => decoder.finish(),
            Self::Deflate(decoder) => decoder.finish(),
        }
        .or(Err(Reason::UpstreamUnreadable))
    }
}
