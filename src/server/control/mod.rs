//! The control API: HTTP and JSON on a Unix socket. `docs/reference/control-api.md` describes it.

mod actions;
pub mod api;
pub mod client;
mod routes;
mod socket;

pub use socket::SocketError;
pub(super) use socket::{Socket, serve};
