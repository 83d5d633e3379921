//! The steps that depend on what is carried: a stream of bytes, or one HTTP request.

use std::sync::Arc;

use super::connect::Origin;
use super::limits::Admitted;
use crate::audit::record::Protocol;
use crate::net::Traffic;
use crate::policy::{Denial, Permit, Route};
use crate::proxy::conn::Passage;

pub(super) trait Payload {
    /// What the check of the first bytes found.
    type Checked;

    /// Ends when the client has left. What it sends meanwhile is kept.
    async fn client_left(&mut self);

    /// Applies the request rules, before any name is resolved.
    async fn screen(&mut self, _: &Admitted<'_>, _: &Permit) -> Result<(), Denial> {
        Ok(())
    }

    /// It takes a [`Route`], so no secret is fetched for an address that the guard refuses.
    async fn add_credential(&mut self, _: &Admitted<'_>, _: &Route) -> Result<(), Denial> {
        Ok(())
    }

    /// What the connection must carry, as far as is known by now.
    fn traffic(&self, permit: &Permit) -> Traffic;

    /// Makes sure that what goes to the origin names the host that was judged.
    async fn check_first_bytes(
        &mut self,
        admitted: &Admitted<'_>,
        origin: &mut Origin,
    ) -> Result<(Passage, Self::Checked), Denial>;

    fn observed(&self) -> Observed;
}

/// Where a tunnel is taken to carry plain HTTP, until its first bytes show otherwise.
pub(super) const HTTP_PORT: u16 = 80;

/// What a payload has shown of itself so far, for the decision's record.
#[derive(Clone, Default)]
pub(super) struct Observed {
    pub protocol: Option<Protocol>,
    pub ech: bool,
    pub inspected: bool,
    pub brokered: bool,
    /// The request rule that allowed it, which says more than the host's rule.
    pub rule: Option<Arc<str>>,
}
