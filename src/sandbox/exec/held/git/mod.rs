//! What git obeys in a repository: its settings, its hooks, and the files that lead it to those.

pub mod folder;
pub mod follower;
mod lock;
mod merge;
pub mod mirror;
mod parts;
mod progress;
mod records;
pub mod settings;
mod sparse;
pub mod submodules;
pub mod vacancy;

pub use parts::{
    Part, WAITING_POINTER, common_dir, git_dir_of, has_hooks, is_git_dir, is_harmless_hook, obeyed_by,
};
pub use progress::is_harmless_progress;
pub use sparse::Checkout;
