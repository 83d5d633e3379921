//! The control API: HTTP and JSON on a Unix socket. `docs/reference/control-api.md` describes it.

pub mod client;
mod description;
mod discovery;
mod listen;
mod query;
mod routes;
mod socket;

pub use discovery::RuntimeFolder;
pub(super) use listen::serve;
pub(super) use routes::Api;
pub use socket::Socket;
