//! A fleet's PostgreSQL: the connection, the schema, and the log in it. `docs/internals/fleet.md` says why it holds.
//!
//! Each step is one statement, so that no lock is ever held while a replica is waited for.

mod archive;
mod closing;
mod connection;
mod places;
mod prune;
mod replicas;
mod schema;
mod writer;

pub use archive::{Archive, Position};
pub use closing::{close_crashed_chains, close_runs, totals_if_closed};
pub use connection::{Database, DatabaseError, PATIENCE};
pub use places::{Following, Places};
pub use prune::{Pruning, prune};
pub use schema::migrate;
pub use writer::write_log;
