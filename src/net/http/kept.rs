//! What has been sent of a request's body, kept so that it can be sent again.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// A small piece can be a slice of a far larger buffer.
const LEAST_COST: usize = 1024;

/// The body adds to it, while the exchange holds a clone by which it can let go at any time.
#[derive(Clone)]
pub struct Kept(Arc<Mutex<Option<Pieces>>>);

struct Pieces {
    pieces: Vec<Bytes>,
    room: usize,
}

impl Kept {
    pub(super) fn new(room: usize) -> Self {
        Self(Arc::new(Mutex::new(Some(Pieces { pieces: Vec::new(), room: room + LEAST_COST }))))
    }

    /// Frees the pieces. The body can then no longer be sent again.
    pub fn let_go(&self) {
        self.take();
    }

    pub(super) fn add(&self, payload: &Bytes) {
        let mut kept = self.0.lock();
        let cost = payload.len().max(LEAST_COST);
        kept.take_if(|kept| kept.room < cost);
        if let Some(kept) = &mut *kept {
            kept.room -= cost;
            kept.pieces.push(payload.clone());
        }
    }

    pub(super) fn take(&self) -> Option<Vec<Bytes>> {
        self.0.lock().take().map(|kept| kept.pieces)
    }
}
