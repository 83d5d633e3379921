//! Connecting to an origin, or using a connection to it again.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::limits::Admitted;
use crate::net::{Forwarding, Meter, Reader, Traffic, Upstream, Writer};
use crate::policy::{Permit, Route, Way};
use crate::proxy::PolicySnapshot;
use crate::state::Account;
use crate::wire::Reason;
use crate::wire::http::Destination;

/// A connection to an origin, with all that it takes to keep it or to make it again.
pub struct Origin {
    upstream: Upstream,
    reused: bool,
    /// Narrowed to the address that answered.
    route: Route,
    key: PoolKey,
    snapshot: Arc<PolicySnapshot>,
}

/// A connection that the same client connection may use again. Only the pipeline can take it up.
pub struct IdleUpstream {
    upstream: Upstream,
    key: PoolKey,
}

/// A connection serves another request only if all of this is the same.
struct PoolKey {
    destination: Destination,
    account: Arc<Account>,
    epoch: u64,
}

pub(super) async fn connect(
    admitted: &Admitted<'_>,
    mut route: Route,
    mut idle: Option<IdleUpstream>,
    destination: &Destination,
    traffic: Traffic,
) -> Result<Origin, Reason> {
    let context = admitted.context;
    context.client.proxy.check_log()?;
    context.left_to_parent.store(route.first().way() == Way::ParentByName, Ordering::Relaxed);
    // Fetching a credential takes time, in which the origin may have left.
    let idle = idle.take_if(|idle| idle.upstream.is_quiet() && can_carry(&idle.upstream, traffic));
    let reused = idle.is_some();
    let upstream =
        reach(&context.snapshot, &route, idle.map(|idle| idle.upstream), destination, traffic).await?;
    route.narrow_to(upstream.way());
    let key =
        PoolKey { destination: destination.clone(), account: context.account.clone(), epoch: context.epoch };
    Ok(Origin { upstream, reused, route, key, snapshot: context.snapshot.clone() })
}

impl Origin {
    pub fn split<'a>(&'a mut self, meter: &'a dyn Meter) -> (Reader<'a>, Writer<'a>) {
        self.upstream.split(meter)
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn destination(&self) -> &Destination {
        &self.key.destination
    }

    /// Set if requests go to the parent proxy, which forwards them.
    pub fn forwarding(&self) -> Option<&Arc<Forwarding>> {
        self.upstream.forwarding()
    }

    /// Whether the connection has served an earlier request.
    pub fn is_reused(&self) -> bool {
        self.reused
    }

    pub fn into_upstream(self) -> Upstream {
        self.upstream
    }

    /// Connects again in the same way, which is the one that the decision names.
    pub async fn reconnect(&mut self) -> Result<(), Reason> {
        self.connect_for(if self.forwarding().is_some() { Traffic::Requests } else { Traffic::Stream }).await
    }

    pub fn into_idle(self) -> IdleUpstream {
        IdleUpstream { upstream: self.upstream, key: self.key }
    }

    /// For a tunnel whose first bytes are not the requests that its port promised.
    pub(super) async fn adapt_to(&mut self, traffic: Traffic) -> Result<(), Reason> {
        if can_carry(&self.upstream, traffic) { Ok(()) } else { Box::pin(self.connect_for(traffic)).await }
    }

    async fn connect_for(&mut self, traffic: Traffic) -> Result<(), Reason> {
        self.upstream = reach(&self.snapshot, &self.route, None, &self.key.destination, traffic).await?;
        Ok(())
    }
}

impl IdleUpstream {
    /// For a tunnel's connection, if the requests in that tunnel go on over TLS.
    pub(super) fn expect_tls(&mut self, secure: bool) {
        self.key.destination.secure = secure;
    }

    /// Its address meets the guard again, as each request's does. `None` if it cannot serve this one.
    pub(super) fn route(
        mut self,
        admitted: &Admitted<'_>,
        permit: &Permit,
        destination: &Destination,
    ) -> Option<(Route, Self)> {
        let (key, context) = (&self.key, admitted.context);
        let same = key.destination == *destination
            && Arc::ptr_eq(&key.account, &context.account)
            && key.epoch == context.epoch;
        if !same || !self.upstream.is_quiet() {
            return None;
        }
        Some((admitted.judge(|judge| judge.route_again(permit.clone(), self.upstream.way())).ok()?, self))
    }
}

/// Dials unless there is a connection already, and opens TLS where the destination asks for it.
async fn reach(
    snapshot: &PolicySnapshot,
    route: &Route,
    open: Option<Upstream>,
    Destination { target, secure }: &Destination,
    traffic: Traffic,
) -> Result<Upstream, Reason> {
    let upstream = match open {
        Some(upstream) => upstream,
        None => snapshot.connector.connect(route, traffic).await?,
    };
    if !secure || upstream.is_tls() {
        return Ok(upstream);
    }
    Box::pin(snapshot.connector.secure(upstream, target)).await
}

fn can_carry(upstream: &Upstream, traffic: Traffic) -> bool {
    traffic == Traffic::Requests || upstream.forwarding().is_none()
}
