//! What git obeys in a repository: its settings, its hooks, and the files that lead it to those.

pub mod folder;
pub mod mirror;
mod parts;
pub mod settings;
pub mod submodules;
pub mod vacancy;

pub use parts::{
    Part, common_dir, git_dir_of, has_hooks, is_git_dir, is_harmless_hook, is_harmless_progress, obeyed_by,
};
