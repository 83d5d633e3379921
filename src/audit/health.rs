//! Whether the log can be trusted to record the next request.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the outputs that are failing. While any is, no request goes out.
#[derive(Default)]
pub(super) struct Health(AtomicUsize);

impl Health {
    pub fn is_failing(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }

    /// Notes that one output went from `was_failing` to `is_failing`.
    pub fn update(&self, was_failing: bool, is_failing: bool) {
        match (was_failing, is_failing) {
            (false, true) => _ = self.0.fetch_add(1, Ordering::Relaxed),
            (true, false) => _ = self.0.fetch_sub(1, Ordering::Relaxed),
            _ => {}
        }
    }
}
