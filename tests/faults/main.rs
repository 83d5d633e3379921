//! The promises under faults, floods and bad input, through the real binary. See `docs/internals/faults.md`.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "tests connect, and fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod crash;
mod descriptors;
mod dns;
mod floods;
mod gauges;
mod limits;
mod log_outage;
mod log_pipe;
mod manual;
mod order;
mod origins;
mod outage;
#[cfg(debug_assertions)]
mod panic;
mod reloads;
mod site;
