//! Which files the command sees, and which it may change.

mod guards;
mod layout;
mod paths;
mod protect;
mod stores;
mod versions;
mod watch;

pub use guards::Guards;
pub use layout::{Layout, View};
pub use paths::{find_program, walk};
pub use watch::Watch;
