//! The path of a request.
//!
//! An [`inbound`] protocol turns what a client sends into a target, and the [`pipeline`] takes it from
//! there. A request that outgate reads then takes one [`exchange`]. Every open connection has a handle in [`conn`], through which the [`sweep`] can cut it.
#![warn(clippy::large_futures)]

pub mod conn;
mod connector;
mod core;
mod counters;
mod exchange;
mod inbound;
pub mod inspect;
mod opening;
pub mod pipeline;
mod proof;
mod snapshot;
mod sweep;

pub use self::core::Proxy;
pub use conn::{FindTarget, Listener, Owner, Party};
pub use connector::{ConnectorError, load_connector};
pub use inbound::accept;
pub use proof::{PROOF_CLIENT, PROOF_HOST, Proof};
pub use snapshot::{PolicySnapshot, SnapshotError};
pub use sweep::{DrainState, sweep, sweep_party, sweep_run};
