//! Which files the command sees, and which it may change.

mod guards;
mod home;
mod layout;
mod paths;
mod protect;
mod scratch;
mod settings;
mod stores;
mod toolchains;
mod versions;
mod watch;

pub use guards::Guards;
pub use layout::{Layout, View};
pub use paths::{Mounts, find_program, walk};
pub use scratch::Scratch;
pub use watch::Watch;
