//! Which files the command sees, and which it may change.

pub mod accounts;
mod git;
mod guards;
pub mod hints;
mod home;
mod layout;
mod named;
pub mod owners;
mod paths;
mod protect;
mod scratch;
mod stores;
mod system;
pub mod thrown_away;
mod toolchains;
mod versions;
mod watch;

pub use git::Repository;
pub use guards::Guards;
pub use home::users_homes;
pub use layout::{Layout, View};
pub use named::TEMPORARY;
pub use paths::{entries, find_program, join, remove_tree, same_file, walk};
pub use scratch::{Scratch, run_remover};
pub use watch::Watch;
