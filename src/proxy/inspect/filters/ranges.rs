//! A range can cut a secret in two, and neither half would be found. So the origin is asked for a margin on each side,
//! the whole is scrubbed, and the margins are then taken off.

use async_trait::async_trait;
use bytes::{Buf, Bytes};

use super::{Filter, unpack};
use crate::net::http::{Body, Response, Transform};
use crate::wire::Reason;
use crate::wire::http::range::{ContentRange, Narrowed, Range};
use crate::wire::http::{Framing, Headers, RequestHead, ResponseHead};

/// Azure's storage prefers its own field.
const RANGE_FIELDS: [&str; 2] = ["x-ms-range", "range"];

/// It must come after the filter that scrubs.
pub struct Ranges {
    wanted: Option<Range>,
    margin: u64,
}

struct Trim {
    skipped: u64,
    passed: u64,
}

impl Ranges {
    /// Several ranges at once are not asked for, so the origin sends everything. Other units, such as a list's items,
    /// stay as they are. So does the range of a write, which says where to write.
    pub fn widen(head: &mut RequestHead, margin: usize) -> Self {
        let only_reads = matches!(&*head.method, "GET" | "HEAD");
        let fields = &mut head.headers;
        let margin = margin as u64;
        let mut wanted = None;
        for field in RANGE_FIELDS {
            if !only_reads || !fields.all(field).any(is_in_bytes) {
                continue;
            }
            let range = fields.all(field).next().and_then(Range::parse);
            fields.remove(field);
            if let Some(range) = range.filter(|_| wanted.is_none()) {
                fields.push(field, range.widened(margin).to_string().as_bytes());
                wanted = Some(range);
            }
        }
        Self { wanted, margin }
    }
}

#[async_trait]
impl Filter for Ranges {
    async fn apply(self: Box<Self>, Response { head, body }: &mut Response<'_>) -> Result<(), Reason> {
        let has_several =
            |media_type: &[u8]| media_type.to_ascii_lowercase().starts_with(b"multipart/byteranges");
        let is_partial = head.status == 206
            && (self.wanted.is_some()
                || head.headers.all("content-range").any(is_in_bytes)
                || head.headers.all("content-type").any(has_several));
        if !is_partial {
            return Ok(());
        }
        let given = head.headers.all("content-range").next().and_then(ContentRange::parse);
        let (wanted, given) = self.wanted.zip(given).ok_or(Reason::UpstreamUnreadable)?;
        if matches!(body.framing, Framing::Length(length) if length != given.length()) {
            return Err(Reason::UpstreamUnreadable);
        }
        unpack::forget_content(&mut head.headers);
        match wanted.narrow(given, self.margin).ok_or(Reason::UpstreamUnreadable)? {
            Narrowed::Part(part) => {
                head.headers.set("Content-Range", part.to_string().as_bytes());
                head.headers.push("Content-Length", part.length().to_string().as_bytes());
                if body.framing.has_body() {
                    body.framing = Framing::Length(part.length());
                    body.transform(Trim { skipped: part.first - given.first, passed: part.length() });
                }
            }
            Narrowed::Unsatisfiable { total } => {
                // It is read to its end, so that the origin's connection can serve again.
                body.whole(self.margin as usize).await?.ok_or(Reason::UpstreamUnreadable)?;
                *body = Body::buffered(Bytes::new());
                *head = ResponseHead::new(416, "Range Not Satisfiable", std::mem::take(&mut head.headers));
                head.headers.set("Content-Range", format!("bytes */{total}").as_bytes());
            }
        }
        Ok(())
    }
}

impl Transform for Trim {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        let mut piece = std::mem::take(input);
        let skipped = self.skipped.min(piece.len() as u64);
        piece.advance(skipped as usize);
        self.skipped -= skipped;
        piece.truncate(self.passed.min(piece.len() as u64) as usize);
        self.passed -= piece.len() as u64;
        Ok(piece)
    }

    fn end(&mut self, _: &mut Headers) -> Result<Bytes, Reason> {
        if self.passed == 0 { Ok(Bytes::new()) } else { Err(Reason::UpstreamInvalid) }
    }
}

fn is_in_bytes(value: &[u8]) -> bool {
    value.get(..5).is_some_and(|unit| unit.eq_ignore_ascii_case(b"bytes"))
}
