//! A fleet's PostgreSQL. All SQL is in this folder.
//!
//! Each of a replica's steps is one statement, so that no lock is ever held while a replica is waited for.

mod archive;
mod connection;
mod error;
mod lanes;
mod prune;
mod rows;
mod schema;
mod search;
mod sql;
mod statements;
mod tls;

pub use archive::{Archive, Position};
pub use error::PostgresError;
pub use lanes::Postgres;
pub use prune::{Pruning, prune};
pub use search::search;
