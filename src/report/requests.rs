//! Joins each allowed decision with the `progress` and `close` records that carry its bytes.

use std::collections::HashMap;

use crate::audit::read::{Entry, EventKind};

/// The requests that have no `close` yet. `Tag` is whatever a report wants back with the bytes.
pub struct Requests<Tag> {
    open: HashMap<(usize, u64), LoggedRequest<Tag>>,
}

pub struct LoggedRequest<Tag> {
    pub tag: Tag,
    pub bytes_up: u64,
    pub bytes_down: u64,
    /// If not, the bytes are those of its last `progress`.
    pub closed: bool,
    decided: bool,
}

impl<Tag> Requests<Tag> {
    /// Takes in an allowed decision. Gives back an earlier request that had the same id, which only a
    /// tampered log has.
    pub fn open(&mut self, entry: &Entry<'_>, tag: Tag) -> Option<LoggedRequest<Tag>> {
        let key = (entry.chain, entry.record.id?);
        match self.open.get_mut(&key) {
            // The input is out of order. The request stays, to absorb any `progress` that is yet to come.
            Some(early) if !early.decided => {
                early.tag = tag;
                early.decided = true;
                None
            }
            _ => self.open.insert(key, LoggedRequest { decided: true, ..LoggedRequest::new(tag) }),
        }
    }

    /// Takes in a `progress` or a `close`, and gives back the request if that was its end. `orphan` makes
    /// the tag of one whose decision has not been seen.
    pub fn update(&mut self, entry: &Entry<'_>, orphan: impl FnOnce() -> Tag) -> Option<LoggedRequest<Tag>> {
        let record = entry.record;
        let key = (entry.chain, record.id?);
        let request = self.open.entry(key).or_insert_with(|| LoggedRequest::new(orphan()));
        if request.closed {
            return None;
        }
        request.closed = record.event == EventKind::Close;
        request.bytes_up = record.bytes_up;
        request.bytes_down = record.bytes_down;
        if request.closed && request.decided { self.open.remove(&key) } else { None }
    }

    /// What is left at the end of the log.
    pub fn finish(&mut self) -> Vec<LoggedRequest<Tag>> {
        self.open.drain().map(|(_, request)| request).collect()
    }
}

impl<Tag> Default for Requests<Tag> {
    fn default() -> Self {
        Self { open: HashMap::new() }
    }
}

impl<Tag> LoggedRequest<Tag> {
    fn new(tag: Tag) -> Self {
        Self { tag, bytes_up: 0, bytes_down: 0, closed: false, decided: false }
    }
}
