//! The store of a proxy that has neither a log folder nor a fleet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;

use super::{Change, Owner, Quota, Store, StoreError, Usage, Version};

/// It only numbers the changes.
#[derive(Default)]
pub struct Nowhere(AtomicU64);

#[async_trait]
impl Store for Nowhere {
    async fn save(&self, _: Change) -> Result<Version, StoreError> {
        Ok(self.0.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn quota(&self, _: Owner<'_>, _: Usage) -> Arc<Quota> {
        Quota::unstored()
    }
}
