//! The resolver, the one connector, the relay and TLS.

mod accept;
pub mod ca;
mod connector;
mod dns_responder;
mod head;
pub mod http;
mod interfaces;
mod link;
mod name_server;
mod relay;
pub mod resolv_conf;
mod resolver;
pub mod roots;
mod service;
#[cfg(target_os = "linux")]
mod splice;
mod stream;
mod trust;
pub mod trust_folder;

pub use accept::serve_each;
pub use connector::{Carrier, Connector, Forwarding, Traffic, Upstream, is_out_of_descriptors};
pub use dns_responder::{Zone, answer_dns};
pub use head::{HeadError, read_until};
pub use interfaces::{own_addresses, try_own_addresses};
pub use link::{Direction, Link, Meter, Moved, Reader, Writer};
pub use relay::{pump, relay, release_idle_pipes};
pub use resolver::{Resolver, ResolverError};
pub use service::{Service, ServiceError, send_over};
pub use trust::{Trust, TrustError, crypto_provider};
