//! Keeping a request's body for as long as an origin of HTTP/2 may still turn its stream away.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::net::http::{Body, Kept};
use crate::state::Account;
use crate::wire::http::Framing;

/// An origin widens the window of no stream that it will refuse, and few begin with a wider one than this.
const MOST: usize = 1 << 20;
/// This is HTTP/2's own first window. It is kept even when the account has no room left.
const LEAST: usize = 64 << 10;
/// A refusal comes within a round trip, which a full uplink can stretch to seconds.
const KEEP_TIME: Duration = Duration::from_secs(10);

pub(super) struct Resend {
    kept: Kept,
    room: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Resend {
    pub fn prepare(body: &mut Body<'_>, account: &Account) -> Self {
        let wanted = match body.framing {
            _ if body.has_arrived() => 0,
            Framing::Length(length) => length.min(MOST as u64) as usize,
            _ => MOST,
        };
        let room = account.kept_bodies.clone().try_acquire_many_owned(wanted as u32).ok();
        let more = LEAST + room.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        Self { kept: body.keep(more), room: Mutex::new(room) }
    }

    pub fn give_up(&self) {
        self.kept.let_go();
        self.room.lock().take();
    }

    /// Gives up once a refusal would have come.
    pub async fn expire(&self) {
        tokio::time::sleep(KEEP_TIME).await;
        self.give_up();
    }
}
