//! Sealing the tokens that a reply issues.

use async_trait::async_trait;

use super::{Filter, unpack};
use crate::net::http::{Body, Response};
use crate::proxy::inspect::tokens::Sealer;
use crate::wire::Reason;

/// An LFS batch takes about a kilobyte for each object.
const MAX_DOCUMENT: usize = 4 << 20;

#[async_trait]
impl Filter for Sealer {
    async fn apply(self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason> {
        match response.head.status {
            200 if response.body.framing.has_body() => {}
            // No range was asked for, and a part of the document could hold a token.
            206 => return Err(Reason::UpstreamUnreadable),
            _ => return Ok(()),
        }
        unpack::content(response)?;
        let document = response.body.whole(MAX_DOCUMENT).await?.ok_or(Reason::UpstreamUnreadable)?;
        unpack::forget_content(&mut response.head.headers);
        response.body = Body::buffered(self.seal_in(&document).unwrap_or(document).into());
        Ok(())
    }
}
