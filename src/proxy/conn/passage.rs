//! All that it takes to judge an open tunnel or request again.

use std::sync::Arc;

use jiff::Timestamp;

use crate::policy::inspect::{Inspection, Request};
use crate::policy::{Denial, Grant, Hop, Judge, Route, Way};
use crate::wire::http::RequestHead;
use crate::wire::{Reason, Target};

pub struct Passage {
    pub target: Target,
    /// When the exception or the grant that first allowed it ends.
    pub expires: Option<Timestamp>,
    way: Way,
    scrutiny: Scrutiny,
    approval: Option<Arc<Grant>>,
}

/// How closely the traffic was looked at.
pub enum Scrutiny {
    Raw,
    FirstBytes,
    /// Each request in the tunnel is inspected.
    InspectedTunnel,
    InspectedRequest(Box<InspectedRequest>),
}

/// A request as the client sent it, and the entry that let it through.
pub struct InspectedRequest {
    pub by: Arc<Inspection>,
    pub head: RequestHead,
    pub has_body: bool,
    pub is_own_link: bool,
}

impl InspectedRequest {
    pub fn request(&self) -> Request<'_> {
        let RequestHead { method, target, headers, .. } = &self.head;
        Request { method, target, headers, has_body: self.has_body, is_own_link: self.is_own_link }
    }
}

impl Passage {
    pub fn new(route: &Route, scrutiny: Scrutiny) -> Self {
        let target = route.permit().target().clone();
        let hop = route.first();
        Self {
            target,
            expires: hop.expires(),
            way: hop.way(),
            scrutiny,
            approval: route.permit().approval().cloned(),
        }
    }

    /// Judges it afresh with the one way that it has taken, so nothing is resolved.
    pub fn revalidate(&self, judge: &Judge<'_>) -> Result<Hop, Denial> {
        let permit = judge.with_approval(self.approval.as_ref()).permit(&self.target)?;
        match (&self.scrutiny, permit.inspection()) {
            (Scrutiny::InspectedRequest(inspected), _) => {
                let request = inspected.request();
                inspected.by.upheld_by(judge.entry_for(&permit, &request), &request)?;
            }
            (Scrutiny::Raw | Scrutiny::FirstBytes, Some(_)) => return Err(Reason::RequestNotAllowed.into()),
            (Scrutiny::Raw, None) if !permit.raw() => return Err(Reason::ProtocolNotAllowed.into()),
            _ => {}
        }
        Ok(judge.route_again(permit, self.way)?.first().clone())
    }
}
