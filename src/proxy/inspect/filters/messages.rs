//! Scrubbing a stream of framed messages: a WebSocket's, or gRPC's. No I/O.
//!
//! A secret may be split over a message's frames. At a message's end nothing is held back, since its peer may
//! send no more until it has an answer.

use std::collections::VecDeque;

use super::scrubber::Scrubber;
use crate::wire::Reason;

/// This bounds the frames whose payload is held back.
const MAX_WAITING_FRAMES: usize = 32_768;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    WebSocket,
    Grpc,
}

pub(super) struct Messages {
    protocol: Protocol,
    /// The start of the next frame's header.
    header: Vec<u8>,
    /// The frame that is being read.
    frame: Frame,
    /// Each header that has yet to go out, and how much of its payload has yet to.
    waiting: VecDeque<(Vec<u8>, u64)>,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    left: u64,
    ends_message: bool,
}

/// What the bytes so far make.
enum Header {
    Partial,
    Data(Frame),
    /// A WebSocket's ping, pong or close, whole. Its payload starts after two bytes.
    Control,
}

impl Messages {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, header: Vec::new(), frame: Frame::default(), waiting: VecDeque::new() }
    }

    pub fn piece(
        &mut self,
        scrubber: &mut Scrubber,
        mut input: &[u8],
        out: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Reason> {
        while let Some(&next) = input.first() {
            if self.frame.left > 0 {
                let payload = input
                    .split_off(..input.len().min(self.frame.left.try_into().unwrap_or(usize::MAX)))
                    .unwrap_or_default();
                self.frame.left -= payload.len() as u64;
                scrubber.piece(payload, &mut |bytes| release(&mut self.waiting, bytes, out));
            } else {
                input = &input[1..];
                self.header.push(next);
                match self
                    .protocol
                    .read(&self.header)
                    .filter(|_| self.waiting.len() < MAX_WAITING_FRAMES)
                    .ok_or(Reason::UpstreamUnreadable)?
                {
                    Header::Partial => continue,
                    Header::Data(frame) => self.frame = frame,
                    Header::Control => {
                        let payload = self.header.split_off(2);
                        scrubber.aside(&payload, &mut |bytes| self.header.extend_from_slice(bytes));
                        self.frame = Frame::default();
                    }
                }
                self.waiting.push_back((std::mem::take(&mut self.header), self.frame.left));
                release(&mut self.waiting, &[], out);
            }
            if self.frame.left == 0 && self.frame.ends_message {
                scrubber.end(&mut |bytes| release(&mut self.waiting, bytes, out));
            }
        }
        Ok(())
    }
}

/// Sends scrubbed payload, with each header in its place.
fn release(waiting: &mut VecDeque<(Vec<u8>, u64)>, mut payload: &[u8], out: &mut dyn FnMut(&[u8])) {
    while let Some((header, left)) = waiting.front_mut() {
        out(&std::mem::take(header));
        let part = payload
            .split_off(..payload.len().min((*left).try_into().unwrap_or(usize::MAX)))
            .unwrap_or_default();
        out(part);
        *left -= part.len() as u64;
        if *left > 0 {
            return;
        }
        waiting.pop_front();
    }
}

impl Protocol {
    /// `None` for a frame that is compressed or masked, and so cannot be searched.
    fn read(self, bytes: &[u8]) -> Option<Header> {
        let length = |bytes: &[u8]| bytes.iter().fold(0, |length, &byte| length << 8 | u64::from(byte));
        let data = |first: u8, left| Header::Data(Frame { left, ends_message: first & 0x80 != 0 });
        Some(match (self, bytes) {
            (Self::Grpc, [flags, ..]) if flags & 1 != 0 => return None,
            (Self::Grpc, [_, size @ ..]) if size.len() == 4 => {
                Header::Data(Frame { left: length(size), ends_message: true })
            }
            // RFC 6455 §5.2.
            (Self::WebSocket, &[first, second, ..]) if first & 0x70 != 0 || second & 0x80 != 0 => {
                return None;
            }
            (Self::WebSocket, &[first, size, ref rest @ ..]) => match (first & 0x08 != 0, size, rest.len()) {
                (true, 126.., _) => return None,
                (true, _, got) if got == usize::from(size) => Header::Control,
                (false, ..126, _) => data(first, size.into()),
                (false, 126, 2) | (false, 127, 8) => data(first, length(rest)),
                _ => Header::Partial,
            },
            _ => Header::Partial,
        })
    }
}
