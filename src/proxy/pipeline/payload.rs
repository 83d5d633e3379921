//! The steps that depend on what is carried: a stream of bytes, or one HTTP request.

use std::sync::Arc;

use super::connect::Origin;
use super::limits::Admitted;
use crate::audit::record::Protocol;
use crate::net::Traffic;
use crate::policy::{Denial, Permit, Route};
use crate::proxy::conn::Passage;

/// Each step takes what the one before it gave, and the pipeline can make none of these types itself.
pub(super) trait Payload {
    type Incoming;
    type Screened;
    type Outgoing;
    type Checked;

    /// Ends when the client has left. What it sends meanwhile is kept.
    async fn client_left(&mut self);

    /// Applies the request rules, before any name is resolved.
    async fn screen(
        &mut self,
        incoming: Self::Incoming,
        admitted: &Admitted<'_>,
        permit: &Permit,
    ) -> Result<Self::Screened, Denial>;

    /// It takes a [`Route`], so no secret is fetched for an address that the guard refuses. It also gives what the
    /// connection must carry, as far as is known by now.
    async fn add_credential(
        &mut self,
        screened: Self::Screened,
        admitted: &Admitted<'_>,
        route: &Route,
    ) -> Result<(Self::Outgoing, Traffic), Denial>;

    /// Makes sure that what goes to the origin names the host that was judged.
    async fn check_first_bytes(
        &mut self,
        outgoing: Self::Outgoing,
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
