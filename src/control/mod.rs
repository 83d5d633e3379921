//! Every change to a running proxy: runs, grants, answers, suspensions, the policy and the shutdown.
//!
//! A change is a [`Command`], and [`Controller::apply`] is the only way to make one. Nothing here
//! knows how a command arrived.

mod command;
mod controller;
pub mod descriptors;
mod error;
mod fleet;
mod grants;
mod host;
pub mod messages;
mod pods;
mod policy;
mod questions;
mod runs;
mod status;

pub use command::{Command, Reply};
pub use controller::Controller;
pub use error::{Error, ErrorKind};
pub use fleet::Fleet;
pub use host::{Host, Services};
pub use pods::Pod;
pub use policy::Reload;
