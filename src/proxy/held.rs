//! Using a connection to an origin again.

use std::sync::Arc;

use super::attempt::Attempt;
use super::visit::Visit;
use crate::net::Upstream;
use crate::policy::{Hop, Permit};
use crate::runs::Account;
use crate::wire::http::Destination;

/// A connection to an origin that the same client may use again. It is never shared.
pub(super) struct Held {
    destination: Destination,
    account: Arc<Account>,
    epoch: u64,
    upstream: Upstream,
}

impl Held {
    pub fn new(attempt: &Attempt, destination: Destination, upstream: Upstream) -> Self {
        Self { destination, account: attempt.account.clone(), epoch: attempt.epoch, upstream }
    }

    /// Its address meets the guard again, as each request's does.
    pub fn reuse(
        mut self,
        visit: &Visit,
        attempt: &Attempt,
        permit: &Permit,
        destination: &Destination,
    ) -> Option<(Upstream, Hop)> {
        let same = self.destination == *destination
            && Arc::ptr_eq(&self.account, &attempt.account)
            && self.epoch == attempt.epoch;
        if !same || !self.upstream.is_quiet() {
            return None;
        }
        let route = visit.route(attempt, permit, &[self.upstream.hop().address().ip()]).ok()?;
        Some((self.upstream, route.hops().first()?.clone()))
    }
}
