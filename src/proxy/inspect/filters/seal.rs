//! Sealing the tokens that a reply issues.

use async_trait::async_trait;

use super::{Filter, unpack};
use crate::net::http::{Body, Response};
use crate::proxy::inspect::tokens::Sealer;
use crate::wire::Reason;
use crate::wire::http::Framing;

/// A login's reply has a few KiB.
const MAX_UNLABELLED: u64 = 64 << 10;

#[async_trait]
impl Filter for Sealer {
    async fn apply(self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason> {
        let must_be_json = self.is_expected || has_type(response, b"json");
        if !must_be_json && !may_be_unlabelled_json(response) {
            return Ok(());
        }
        match response.head.status {
            // A part of the document could hold a token.
            206 => return Err(Reason::UpstreamUnreadable),
            200..300 if response.body.framing.has_body() => {}
            _ => return Ok(()),
        }
        let document = unpack::document(response).await?;
        let sealed = match serde_json::from_slice(&document) {
            Ok(reply) => self.seal_in(reply)?,
            // A client may find a token in what outgate cannot read.
            Err(_) if must_be_json && !document.is_empty() => return Err(Reason::UpstreamUnreadable),
            Err(_) => None,
        };
        response.body = Body::buffered(sealed.map_or(document, |reply| reply.to_string().into()).into());
        Ok(())
    }
}

/// A server that names no type for its JSON sends none, or has its framework guess plain text.
fn may_be_unlabelled_json(response: &Response<'_>) -> bool {
    response.head.status == 200
        && matches!(response.body.framing, Framing::Length(..=MAX_UNLABELLED))
        && (has_type(response, b"text/plain") || !response.head.headers.contains("content-type"))
}

fn has_type(response: &Response<'_>, part: &[u8]) -> bool {
    let mut media_types = response.head.headers.all("content-type");
    media_types.any(|media_type| memchr::memmem::find(&media_type.to_ascii_lowercase(), part).is_some())
}
