//! The imports, held against the real proxies.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "../support/mod.rs"]
mod support;

mod squid;
mod squid_bump;
mod tinyproxy;
