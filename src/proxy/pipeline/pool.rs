//! The connections to origins that one client connection may use again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::net::Carrier;
use crate::state::Account;
use crate::wire::http::Destination;

/// A stream waits this long for the one that connects, to learn whether that connection can serve them all.
const TURN_TIME: Duration = Duration::from_secs(1);

/// Only the pipeline can take a connection out of it.
#[derive(Default)]
pub struct Pool {
    idle: Mutex<Vec<Idle>>,
    /// This is set if the client has many requests under way at once.
    sharing: Option<Box<Sharing>>,
    aside: OnceLock<Box<Pool>>,
}

#[derive(Default)]
struct Sharing {
    turn: tokio::sync::Mutex<()>,
    /// The origin speaks HTTP/1, so each request needs a connection of its own.
    is_in_vain: AtomicBool,
}

/// While a request holds this, the others wait for the connection that it makes.
pub(super) type Turn<'a> = tokio::sync::MutexGuard<'a, ()>;

struct Idle {
    carrier: Carrier,
    key: PoolKey,
}

/// A connection serves another request only if all of this is the same.
#[derive(Clone)]
pub(super) struct PoolKey {
    pub destination: Destination,
    pub account: Arc<Account>,
    /// Another policy may trust other roots, or resolve the name in another way.
    pub policy: u64,
}

impl Pool {
    pub fn shared_by_streams(self) -> Self {
        Self { sharing: Some(Box::default()), ..self }
    }

    /// Gives the pool for outgate's own requests to another origin, which would drive the client's connections out.
    pub fn aside(&self) -> &Self {
        self.aside.get_or_init(|| Box::new(Self::default().shared_by_streams()))
    }

    /// Gives a connection that can serve `key`. If that is not one that all can share, the caller may get the turn to
    /// make one.
    pub(super) async fn take(&self, key: &PoolKey) -> (Option<Carrier>, Option<Turn<'_>>) {
        let mut turn = None;
        if let Some(sharing) = &self.sharing
            && !sharing.is_in_vain.load(Ordering::Relaxed)
        {
            if let Some(shared) = self.take_ready(key, true) {
                return (Some(shared), None);
            }
            turn = Box::pin(tokio::time::timeout(TURN_TIME, sharing.turn.lock())).await.ok();
            turn.take_if(|_| sharing.is_in_vain.load(Ordering::Relaxed));
        }
        let carrier = self.take_ready(key, false);
        turn.take_if(|_| matches!(carrier, Some(Carrier::Http2(..))));
        (carrier, turn)
    }

    /// Takes note of the connection that a request is about to use. One that speaks HTTP/2 serves the others meanwhile.
    pub(super) fn share(&self, carrier: &Carrier, key: &PoolKey) {
        if let Carrier::Http2(connection, way) = carrier {
            *self.idle.lock() =
                vec![Idle { carrier: Carrier::Http2(connection.clone(), *way), key: key.clone() }];
        }
        if let Some(sharing) = &self.sharing {
            sharing.is_in_vain.store(matches!(carrier, Carrier::Bytes(_)), Ordering::Relaxed);
        }
    }

    /// It keeps no more than `most`, since only the client's own connection and streams count against a limit.
    pub(super) fn give_back(&self, carrier: Carrier, key: PoolKey, most: usize) {
        if let Carrier::Bytes(_) = carrier {
            let mut idle = self.idle.lock();
            idle.truncate(most.saturating_sub(1));
            idle.push(Idle { carrier, key });
        }
    }

    /// Call it whenever a stream ends, with the number of those that were open.
    pub fn trim(&self, most: usize) {
        self.idle.lock().truncate(most);
    }

    /// It drops the connections that it finds to be of no more use.
    fn take_ready(&self, key: &PoolKey, only_shared: bool) -> Option<Carrier> {
        let mut all = self.idle.lock();
        while let Some(idle) = all.last_mut() {
            if idle.key != *key || !idle.carrier.is_ready() {
                all.pop();
                continue;
            }
            return match &idle.carrier {
                Carrier::Http2(connection, way) => Some(Carrier::Http2(connection.clone(), *way)),
                Carrier::Bytes(_) if only_shared => None,
                Carrier::Bytes(_) => all.pop().map(|idle| idle.carrier),
            };
        }
        None
    }
}

impl PartialEq for PoolKey {
    fn eq(&self, other: &Self) -> bool {
        self.destination == other.destination
            && Arc::ptr_eq(&self.account, &other.account)
            && self.policy == other.policy
    }
}
