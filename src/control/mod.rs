//! Every change to a running proxy: runs, grants, answers, suspensions, the policy and the shutdown.
//!
//! A change is a [`Command`], and [`Controller::apply`] is the only way to make one. Nothing here
//! knows how a command arrived.

mod command;
mod controller;
pub mod descriptors;
mod error;
mod grants;
pub mod messages;
mod policy;
mod questions;
mod runs;

pub use command::{Command, Reply};
pub use controller::{Controller, Services};
pub use error::{Error, ErrorKind};
pub use policy::Reload;
