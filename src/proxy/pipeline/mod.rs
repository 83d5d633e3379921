//! The steps that every request takes, whatever protocol brought it.
//!
//! Each step returns a value that only it can build and that the next one needs, so skipping one does
//! not compile. [`steps`] has them in their order.

mod ask;
mod client;
mod connect;
mod first_bytes;
mod identify;
mod limits;
mod lookup;
mod payload;
mod pool;
mod record;
mod repeats;
mod request;
mod resolve;
mod steps;
mod tripwire;
mod tunnel;

pub use client::Client;
pub use connect::Origin;
pub(super) use first_bytes::{FirstBytes, check_hello, is_tls, read_first_bytes};
pub use identify::Claim;
pub use lookup::look_up_records;
pub use pool::Pool;
pub use record::{Allowed, OpenFlow};
pub use request::Incoming;
pub use steps::{Caller, reject};
pub use tunnel::{Intercepted, InterceptedTunnel, Opened, Tunnel};
