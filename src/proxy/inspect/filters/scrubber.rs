//! Putting the stand-in in a secret's place, however the stream is split. No I/O.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use zeroize::Zeroizing;

use crate::proxy::inspect::needles::Needles;
use crate::wire::http::{Headers, ResponseHead};

/// In a stream its output is as long as its input, so every length that frames the stream still holds.
pub(super) struct Scrubber {
    needles: Arc<Needles>,
    stand_in: String,
    held: Zeroizing<Vec<u8>>,
    has_found: Arc<AtomicBool>,
}

impl Scrubber {
    pub fn new(needles: Arc<Needles>, stand_in: &str, has_found: Arc<AtomicBool>) -> Self {
        Self { needles, stand_in: stand_in.to_owned(), held: Zeroizing::default(), has_found }
    }

    pub fn head(&self, head: &mut ResponseHead) {
        self.fields(&mut head.headers);
        if let Some(phrase) = self.needles.replace_in(head.phrase.as_bytes(), &self.stand_in) {
            head.phrase = String::from_utf8_lossy(&phrase).into();
            self.has_found.store(true, Ordering::Relaxed);
        }
    }

    /// A field whose name has a secret is dropped.
    pub fn fields(&self, fields: &mut Headers) {
        if !self.needles.are_in(fields.text()) {
            return;
        }
        self.has_found.store(true, Ordering::Relaxed);
        for (name, value) in std::mem::take(fields).iter().filter(|(name, _)| !self.needles.are_in(name)) {
            let scrubbed = self.needles.replace_in(value, &self.stand_in);
            fields.push(&String::from_utf8_lossy(name), scrubbed.as_deref().unwrap_or(value));
        }
    }

    /// Whether [`piece`](Self::piece) would give all of `input` as it is.
    pub fn lets_pass(&self, input: &[u8]) -> bool {
        self.held.is_empty()
            && self.needles.unfinished(input, 0) == input.len()
            && !self.needles.are_in(input)
    }

    pub fn piece(&mut self, input: &[u8], out: &mut dyn FnMut(&[u8])) {
        if self.held.is_empty() {
            return self.pass(input, false, out);
        }
        let mut joined = std::mem::take(&mut self.held);
        joined.extend_from_slice(input);
        self.pass(&joined, false, out);
    }

    /// Gives what was held back. It can then take another stream.
    pub fn end(&mut self, out: &mut dyn FnMut(&[u8])) {
        let held = std::mem::take(&mut self.held);
        self.pass(&held, true, out);
    }

    /// For a whole text that stands in the midst of the stream, and is no part of it.
    pub fn aside(&mut self, text: &[u8], out: &mut dyn FnMut(&[u8])) {
        self.pass(text, true, out);
    }

    fn pass(&mut self, text: &[u8], is_last: bool, out: &mut dyn FnMut(&[u8])) {
        let needles = &self.needles;
        let unfinished = |from| if is_last { text.len() } else { needles.unfinished(text, from) };
        let mut from = 0;
        let mut until = unfinished(0);
        for (start, end) in needles.matches(text) {
            if start >= until {
                break;
            }
            out(&text[from..start]);
            out(&Vec::from_iter(self.stand_in.bytes().chain(std::iter::repeat(b'*')).take(end - start)));
            from = end;
            self.has_found.store(true, Ordering::Relaxed);
            until = if until < from { unfinished(from) } else { until };
        }
        out(&text[from..until]);
        self.held.extend_from_slice(&text[until..]);
    }
}
