//! Sealing a command, and proving the boundary.
