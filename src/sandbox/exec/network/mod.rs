//! The sandbox's network: capture, and the openings that the user asks for.
//!
//! The helper sets the namespace up and opens the [`sockets`] in it. outgate then serves them from outside.
//! Every route still ends on the loopback interface, so capture adds no way out: it only brings to the proxy
//! what would otherwise have failed unseen.

mod host_ports;
pub mod local_names;
mod options;
mod publish;
mod redirect;
mod routes;
mod services;
pub mod sockets;
mod ssh_agent;
mod stand_ins;
mod traffic;
mod zone;

pub use options::{NetworkOptions, Publish};
pub use publish::make_socket;
pub use services::{Network, Services};
