//! From a route to a connection: directly, or through the parent proxy.

mod direct;
mod dispatch;
mod fault;
mod forward;
mod parent;
mod parent_address;
mod upstream;

pub use direct::is_out_of_descriptors;
pub use dispatch::{Connector, Traffic};
pub use forward::Forwarding;
pub use upstream::{Carrier, Upstream};
