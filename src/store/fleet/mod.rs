//! A replica's side of a fleet: all that it does with the [`Database`] that the replicas share. No SQL, and no
//! clock but tokio's, so that `tests/simulation` runs this code. `docs/internals/fleet.md` says why it holds.
//!
//! Each duty is a loop of its own, so that none waits for another.

mod changes;
mod closing;
pub mod database;
mod following;
mod heartbeat;
mod leases;
mod list;
mod mirror;
mod pacing;
mod recovery;
mod replica;
mod retained;
mod spacing;
mod store;
mod timing;
mod writer;

pub use database::Database;
pub use replica::{Enforcer, Replica};
pub use timing::{CHANGE_TIME, DEAD_AFTER, PATIENCE, TERM};
