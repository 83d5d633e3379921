//! Sealing the tokens that a reply issues.

use async_trait::async_trait;

use super::{Filter, unpack};
use crate::net::http::{Body, Response};
use crate::proxy::inspect::tokens::Sealer;
use crate::wire::Reason;

#[async_trait]
impl Filter for Sealer {
    async fn apply(self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason> {
        let is_json =
            |media_type: &[u8]| memchr::memmem::find(&media_type.to_ascii_lowercase(), b"json").is_some();
        if !self.is_expected && !response.head.headers.all("content-type").any(is_json) {
            return Ok(());
        }
        match response.head.status {
            // A part of the document could hold a token.
            206 => return Err(Reason::UpstreamUnreadable),
            200..300 if response.body.framing.has_body() => {}
            _ => return Ok(()),
        }
        let document = unpack::document(response).await?;
        response.body = Body::buffered(self.seal_in(document)?.into());
        Ok(())
    }
}
