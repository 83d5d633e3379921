//! Every change to a running proxy: runs, grants, answers, suspensions, the policy and the shutdown.
//!
//! Each command is one method of [`Controller`]. `rule.rs` holds the order that they all keep. Nothing here knows how
//! a command arrived.

mod controller;
pub mod descriptors;
mod environments;
mod error;
mod fleet;
mod following;
mod grants;
mod host;
pub mod messages;
mod moving;
mod pods;
mod policy;
mod questions;
mod rule;
mod runs;
mod shutdown;
mod starting;
mod status;
mod withdrawal;

pub use controller::Controller;
pub use error::{Error, ErrorKind};
pub use fleet::Fleet;
pub use host::{Host, Services};
pub use pods::Pod;
pub use policy::Reload;
