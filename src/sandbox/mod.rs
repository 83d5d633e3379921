//! Confining a command, and proving the boundary.

pub mod client_variables;
#[cfg(target_os = "linux")]
pub mod exec;
pub mod fence;
#[cfg(target_os = "linux")]
mod netlink;
#[cfg(target_os = "linux")]
mod nftables;
pub mod probe;
pub mod proxy_client;

/// The exit status of `exec` when the sandbox could not be made, or did not hold.
pub const UNAVAILABLE: u8 = 125;
