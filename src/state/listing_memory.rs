//! The memory in which one account's listings wait until they have been judged.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const SHARED_BYTES: usize = 16 << 20;
/// The largest real listings pack to about a tenth of this.
const MAX_BYTES: usize = 64 << 20;

/// A listing's size is not known ahead. They share some room, and one at a time may outgrow that, so none waits for ever.
pub struct ListingMemory {
    shared: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

/// The room for one listing, which is given back on drop.
#[derive(Default)]
pub struct ListingRoom {
    shared: Option<OwnedSemaphorePermit>,
    large: Option<OwnedSemaphorePermit>,
}

impl ListingMemory {
    /// Waits until `room` has `bytes`. `None` if no listing may have so many.
    pub async fn grow(&self, room: &mut ListingRoom, bytes: usize) -> Option<()> {
        let more = bytes.saturating_sub(room.shared.as_ref().map_or(0, OwnedSemaphorePermit::num_permits));
        if bytes > MAX_BYTES || room.large.is_some() {
            return (bytes <= MAX_BYTES).then_some(());
        }
        match (self.shared.clone().try_acquire_many_owned(more as u32), &mut room.shared) {
            (Ok(more), Some(held)) => held.merge(more),
            (Ok(more), None) => room.shared = Some(more),
            (Err(_), _) => {
                *room =
                    ListingRoom { large: Some(self.large.clone().acquire_owned().await.ok()?), shared: None }
            }
        }
        Some(())
    }
}

impl Default for ListingMemory {
    fn default() -> Self {
        Self { shared: Arc::new(Semaphore::new(SHARED_BYTES)), large: Arc::new(Semaphore::new(1)) }
    }
}
