//! From another proxy's configuration to a policy file. Nothing here does I/O.
//!
//! The result never allows a host that the other proxy refused. Whatever cannot be carried over exactly is
//! narrowed or left out, and gets a note. `docs/guides/tinyproxy.md` and `docs/guides/squid.md` have the rules.

mod draft;
mod findings;
mod posix;
pub mod squid;
pub mod tinyproxy;

pub use draft::Import;

/// A file's content, and the name that messages give it.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
}
