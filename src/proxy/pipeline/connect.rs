//! Connecting to an origin, or using a connection to it again.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::limits::Admitted;
use super::pool::{Pool, PoolKey, Turn};
use crate::net::{Carrier, Forwarding, Traffic, Upstream};
use crate::policy::{Permit, Route, Way};
use crate::proxy::PolicySnapshot;
use crate::wire::Reason;
use crate::wire::http::Destination;

/// A connection to an origin, with all that it takes to keep it or to make it again.
pub struct Origin {
    carrier: Carrier,
    is_reused: bool,
    /// It is narrowed to the address that answered.
    route: Route,
    traffic: Traffic,
    key: PoolKey,
    snapshot: Arc<PolicySnapshot>,
}

/// What the pool has for a request.
pub(super) struct Pooled<'p> {
    pool: &'p Pool,
    key: PoolKey,
    carrier: Option<Carrier>,
    _turn: Option<Turn<'p>>,
}

impl<'p> Pooled<'p> {
    pub async fn take(pool: &'p Pool, admitted: &Admitted<'_>, destination: &Destination) -> Self {
        let key = PoolKey {
            destination: destination.clone(),
            account: admitted.context.account.clone(),
            policy: admitted.context.snapshot.serial,
        };
        let (carrier, turn) = pool.take(&key).await;
        Self { pool, key, carrier, _turn: turn }
    }

    /// The connection's address meets the guard again, as each request's does. `None` if there is none to use.
    pub fn route(&mut self, admitted: &Admitted<'_>, permit: &Permit) -> Option<Route> {
        let way = self.carrier.as_ref()?.way();
        let route = admitted.judge(|judge| judge.route_again(permit.clone(), way)).ok();
        self.carrier.take_if(|_| route.is_none());
        route
    }
}

pub(super) async fn connect(
    admitted: &Admitted<'_>,
    mut route: Route,
    mut pooled: Pooled<'_>,
    traffic: Traffic,
) -> Result<Origin, Reason> {
    let context = admitted.context;
    context.client.proxy.check_log()?;
    context.left_to_parent.store(route.first().way() == Way::ParentByName, Ordering::Relaxed);
    // Fetching a credential takes time, in which the origin may have left.
    let open = pooled.carrier.take_if(|carrier| carrier.is_ready() && can_carry(carrier, traffic));
    // A handshake shows that a connection which was opened earlier is still alive.
    let needs_handshake =
        pooled.key.destination.secure && matches!(&open, Some(Carrier::Bytes(open)) if !open.is_tls());
    let is_reused = open.is_some() && !needs_handshake;
    let was_shared = matches!(open, Some(Carrier::Http2(..)));
    let carrier = reach(&context.snapshot, &route, open, &pooled.key.destination, traffic).await?;
    route.narrow_to(carrier.way());
    if !was_shared {
        pooled.pool.share(&carrier, &pooled.key);
    }
    // A head is addressed to the parent only if the first connection ends there, so any later one must be of its kind.
    let traffic = if traffic == Traffic::Requests && carrier.forwarding().is_none() {
        Traffic::Stream
    } else {
        traffic
    };
    Ok(Origin { carrier, is_reused, route, traffic, key: pooled.key, snapshot: context.snapshot.clone() })
}

impl Origin {
    /// The connection can be read and written only through a flow's meter.
    pub fn carrier_and_destination(&mut self) -> (&mut Carrier, &Destination) {
        (&mut self.carrier, &self.key.destination)
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub(super) fn route_and_carrier(&mut self) -> (&Route, &mut Carrier) {
        (&self.route, &mut self.carrier)
    }

    /// This is set if requests go to the parent proxy, which forwards them.
    pub fn forwarding(&self) -> Option<&Arc<Forwarding>> {
        self.carrier.forwarding()
    }

    /// Whether the connection has been idle, so that the origin may have closed it meanwhile.
    pub fn is_reused(&self) -> bool {
        self.is_reused
    }

    pub fn is_multiplexed(&self) -> bool {
        matches!(self.carrier, Carrier::Http2(..))
    }

    /// `None` for HTTP/2, which is never agreed on for a tunnel or an upgrade.
    pub fn into_upstream(self) -> Option<Upstream> {
        if let Carrier::Bytes(upstream) = self.carrier { Some(upstream) } else { None }
    }

    /// Gets another connection by the way that the decision names. Streams that lost theirs together share the new one.
    pub async fn reconnect(&mut self, pool: &Pool) -> Result<(), Reason> {
        let (open, _turn) = pool.take(&self.key).await;
        self.is_reused = false;
        match open {
            Some(shared @ Carrier::Http2(..)) if shared.way() == self.carrier.way() => self.carrier = shared,
            _ => {
                self.connect_for(self.traffic).await?;
                pool.share(&self.carrier, &self.key);
            }
        }
        Ok(())
    }

    /// The pool keeps no more than `most` connections.
    pub fn give_back(self, pool: &Pool, most: usize) {
        pool.give_back(self.carrier, self.key, most);
    }

    /// Leaves a tunnel's connection to the requests in it, which go on over TLS if the tunnel `is_secure`.
    pub(super) fn into_pool(mut self, is_secure: bool) -> Pool {
        let pool = Pool::default();
        self.key.destination.secure = is_secure;
        self.give_back(&pool, 1);
        pool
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

/// Dials unless there is a connection already, and opens TLS or HTTP/2 where the request needs it.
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
    if traffic == Traffic::PlainHttp2 {
        Box::pin(upstream.start_http2()).await.or(Err(Reason::UpstreamFailed))
    } else if *secure && !upstream.is_tls() {
        Box::pin(snapshot.connector.secure(upstream, target, traffic)).await
    } else {
        Ok(Carrier::Bytes(upstream))
    }
}

fn can_carry(carrier: &Carrier, traffic: Traffic) -> bool {
    match carrier {
        Carrier::Bytes(upstream) => traffic == Traffic::Requests || upstream.forwarding().is_none(),
        Carrier::Http2(..) => matches!(traffic, Traffic::Https | Traffic::PlainHttp2),
    }
}
