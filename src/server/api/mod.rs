//! The control API: HTTP and JSON on a Unix socket. `docs/reference/control-api.md` describes it.

pub mod client;
mod routes;
mod socket;

pub(super) use socket::{Socket, serve};
