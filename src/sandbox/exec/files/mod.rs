//! Which files the command sees, and which it may change.

mod git;
mod guards;
mod home;
mod layout;
pub mod owners;
mod paths;
mod protect;
mod scratch;
mod stores;
mod toolchains;
mod versions;
mod watch;

pub use git::Repository;
pub use guards::Guards;
pub use layout::{Layout, View};
pub use paths::{Mounts, find_program, resolve, same_file, walk};
pub use scratch::Scratch;
pub use watch::Watch;
