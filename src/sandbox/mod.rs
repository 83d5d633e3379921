//! Sealing a command, and proving the boundary.

pub mod probe;
