//! Keeping a secret that the origin quotes from the client.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use bytes::Bytes;

use super::messages::{Messages, Protocol};
use super::scrubber::Scrubber;
use super::{Filter, unpack};
use crate::net::http::{Response, Transform};
use crate::proxy::inspect::needles::Needles;
use crate::wire::Reason;
use crate::wire::http::{Headers, ResponseHead};

pub struct Scrub {
    scrubber: Scrubber,
    /// This is set for a body that is made of framed messages.
    messages: Option<Messages>,
}

impl Scrub {
    pub fn new(needles: Arc<Needles>, stand_in: &str, report: Arc<AtomicBool>) -> Self {
        Self { scrubber: Scrubber::new(needles, stand_in, report), messages: None }
    }
}

#[async_trait]
impl Filter for Scrub {
    async fn apply(mut self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason> {
        self.scrubber.head(&mut response.head);
        if !response.body.framing.has_body() {
            // The answer to a HEAD describes what a GET would bring.
            if response.head.headers.lists_a_coding("content-encoding") {
                unpack::describe_unpacked(&mut response.head.headers);
            }
            return Ok(());
        }
        let protocol = if response.head.status == 101 {
            Some(Protocol::WebSocket)
        } else {
            unpack::content(response)?;
            let has_envelopes = unpack::messages(response)? || is_grpc(&response.head);
            has_envelopes.then_some(Protocol::Grpc)
        };
        self.messages = protocol.map(Messages::new);
        response.body.transform(*self);
        Ok(())
    }

    fn interim(&self, head: &mut ResponseHead) {
        self.scrubber.head(head);
    }
}

impl Transform for Scrub {
    fn piece(&mut self, input: &mut Bytes) -> Result<Bytes, Reason> {
        let input = std::mem::take(input);
        if self.messages.is_none() && self.scrubber.lets_pass(&input) {
            return Ok(input);
        }
        let mut output = Vec::with_capacity(input.len());
        let mut out = |bytes: &[u8]| output.extend_from_slice(bytes);
        match &mut self.messages {
            Some(messages) => messages.piece(&mut self.scrubber, &input, &mut out)?,
            None => self.scrubber.piece(&input, &mut out),
        }
        Ok(output.into())
    }

    fn end(&mut self, trailers: &mut Headers) -> Result<Bytes, Reason> {
        self.scrubber.fields(trailers);
        let mut output = Vec::new();
        // What is held of a message that never ended belongs to no frame that the client could read.
        if self.messages.is_none() {
            self.scrubber.end(&mut |bytes| output.extend_from_slice(bytes));
        }
        Ok(output.into())
    }
}

/// A part of a body does not begin where a message does.
fn is_grpc(head: &ResponseHead) -> bool {
    let is_grpc =
        |media_type: &[u8]| media_type == b"application/grpc" || media_type.starts_with(b"application/grpc+");
    head.status != 206 && head.headers.all("content-type").any(is_grpc)
}
