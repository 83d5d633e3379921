//! Connecting to an origin, or using a connection to it again.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::limits::Admitted;
use crate::net::{Carrier, Forwarding, Traffic, Upstream};
use crate::policy::{Permit, Route, Way};
use crate::proxy::PolicySnapshot;
use crate::state::Account;
use crate::wire::Reason;
use crate::wire::http::Destination;

/// A connection to an origin, with all that it takes to keep it or to make it again.
pub struct Origin {
    carrier: Carrier,
    reused: bool,
    /// Narrowed to the address that answered.
    route: Route,
    key: PoolKey,
    snapshot: Arc<PolicySnapshot>,
}

/// A connection that the same client connection may use again. Only the pipeline can take it up.
pub struct IdleUpstream {
    carrier: Carrier,
    key: PoolKey,
}

/// A connection serves another request only if all of this is the same.
#[derive(Clone)]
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
    let idle = idle.take_if(|idle| idle.carrier.is_ready() && can_carry(&idle.carrier, traffic));
    let reused = idle.is_some();
    let carrier =
        reach(&context.snapshot, &route, idle.map(|idle| idle.carrier), destination, traffic).await?;
    route.narrow_to(carrier.way());
    let key =
        PoolKey { destination: destination.clone(), account: context.account.clone(), epoch: context.epoch };
    Ok(Origin { carrier, reused, route, key, snapshot: context.snapshot.clone() })
}

impl Origin {
    /// It can be read and written only through a flow's meter.
    pub fn carrier(&mut self) -> &mut Carrier {
        &mut self.carrier
    }

    /// A handle for other requests to use meanwhile, if the origin speaks HTTP/2.
    pub fn share(&self) -> Option<IdleUpstream> {
        share(&self.carrier, &self.key)
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub(super) fn route_and_carrier(&mut self) -> (&Route, &mut Carrier) {
        (&self.route, &mut self.carrier)
    }

    pub fn destination(&self) -> &Destination {
        &self.key.destination
    }

    /// Set if requests go to the parent proxy, which forwards them.
    pub fn forwarding(&self) -> Option<&Arc<Forwarding>> {
        self.carrier.forwarding()
    }

    /// Whether the connection has served an earlier request.
    pub fn is_reused(&self) -> bool {
        self.reused
    }

    /// `None` for HTTP/2, which is never agreed on for a tunnel or an upgrade.
    pub fn into_upstream(self) -> Option<Upstream> {
        if let Carrier::Bytes(upstream) = self.carrier { Some(upstream) } else { None }
    }

    /// Connects again in the same way, which is the one that the decision names.
    pub async fn reconnect(&mut self) -> Result<(), Reason> {
        let traffic = match &self.carrier {
            Carrier::Http2(..) => Traffic::Https,
            carrier if carrier.forwarding().is_some() => Traffic::Requests,
            Carrier::Bytes(_) => Traffic::Stream,
        };
        self.connect_for(traffic).await
    }

    pub fn into_idle(self) -> IdleUpstream {
        IdleUpstream { carrier: self.carrier, key: self.key }
    }

    /// For a tunnel whose first bytes are not the requests that its port promised.
    pub(super) async fn adapt_to(&mut self, traffic: Traffic) -> Result<(), Reason> {
        if can_carry(&self.carrier, traffic) { Ok(()) } else { Box::pin(self.connect_for(traffic)).await }
    }

    async fn connect_for(&mut self, traffic: Traffic) -> Result<(), Reason> {
        self.carrier = reach(&self.snapshot, &self.route, None, &self.key.destination, traffic).await?;
        Ok(())
    }
}

impl IdleUpstream {
    /// Another handle, if it can serve many requests at once.
    pub fn share(&self) -> Option<Self> {
        share(&self.carrier, &self.key)
    }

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
        if !same || !self.carrier.is_ready() {
            return None;
        }
        Some((admitted.judge(|judge| judge.route_again(permit.clone(), self.carrier.way())).ok()?, self))
    }
}

/// Dials unless there is a connection already, and opens TLS where the destination asks for it.
async fn reach(
    snapshot: &PolicySnapshot,
    route: &Route,
    open: Option<Carrier>,
    Destination { target, secure }: &Destination,
    traffic: Traffic,
) -> Result<Carrier, Reason> {
    let upstream = match open {
        Some(Carrier::Bytes(upstream)) => upstream,
        Some(multiplexed) => return Ok(multiplexed),
        None => snapshot.connector.connect(route, traffic).await?,
    };
    if !secure || upstream.is_tls() {
        return Ok(Carrier::Bytes(upstream));
    }
    Box::pin(snapshot.connector.secure(upstream, target, traffic)).await
}

fn can_carry(carrier: &Carrier, traffic: Traffic) -> bool {
    match carrier {
        Carrier::Bytes(upstream) => traffic == Traffic::Requests || upstream.forwarding().is_none(),
        Carrier::Http2(..) => traffic == Traffic::Https,
    }
}

fn share(carrier: &Carrier, key: &PoolKey) -> Option<IdleUpstream> {
    let Carrier::Http2(connection, way) = carrier else { return None };
    Some(IdleUpstream { carrier: Carrier::Http2(connection.clone(), *way), key: key.clone() })
}
