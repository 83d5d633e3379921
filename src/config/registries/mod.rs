//! What the presets `npm`, `pypi`, `cargo` and `apt` stand for: this user's registries.

pub mod advice;
mod document;
pub mod entries;
mod finding;
mod indexes;
pub mod login;
mod lookup;
pub mod project;
mod saved;
pub mod settings;

pub use document::{Document, Kind, Registry, check_url};
pub use finding::{Finding, Gap, Inside, Searcher, WayOut};
pub use lookup::{Finder, Lookup};
