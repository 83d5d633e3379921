//! The filters of one request, in their order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::audit::record::PackageNote;
use crate::net::http::Response;
use crate::wire::Reason;
use crate::wire::http::ResponseHead;

#[async_trait]
pub trait Filter: Send {
    /// Changes the final response before the client has any of it. It can wait, hold a bounded document
    /// ([`Body::whole`](crate::net::http::Body::whole)), or have the body stream through a
    /// [`Transform`](crate::net::http::Transform). After an error the client gets a 502.
    async fn apply(self: Box<Self>, response: &mut Response<'_>) -> Result<(), Reason>;

    fn interim(&self, _: &mut ResponseHead) {}

    /// This is called if the request is refused after all, and never leaves.
    fn unsent(self: Box<Self>) {}
}

#[derive(Default)]
pub struct Filters {
    filters: Vec<Box<dyn Filter>>,
    is_sent: bool,
    has_scrubbed: Option<Arc<AtomicBool>>,
    /// A filter notes here what the `close` record is to say of a package.
    pub package_note: Option<Arc<Mutex<PackageNote>>>,
}

impl Filters {
    pub fn push(&mut self, filter: impl Filter + 'static) {
        self.filters.push(Box::new(filter));
    }

    pub fn interim(&self, head: &mut ResponseHead) {
        self.filters.iter().for_each(|filter| filter.interim(head));
    }

    pub async fn apply(&mut self, response: &mut Response<'_>) -> Result<(), Reason> {
        for filter in std::mem::take(&mut self.filters) {
            filter.apply(response).await?;
        }
        Ok(())
    }

    /// Where a filter notes that the origin has sent a secret.
    pub fn scrub_report(&mut self) -> Arc<AtomicBool> {
        self.has_scrubbed.get_or_insert_default().clone()
    }

    pub fn has_scrubbed(&self) -> bool {
        self.has_scrubbed.as_ref().is_some_and(|report| report.load(Ordering::Relaxed))
    }

    pub(in crate::proxy::inspect) fn set_sent(&mut self) {
        self.is_sent = true;
    }
}

impl Drop for Filters {
    fn drop(&mut self) {
        if !self.is_sent {
            self.filters.drain(..).for_each(Filter::unsent);
        }
    }
}
