//! Replicas on a real PostgreSQL, behind a real HAProxy and on a real Kubernetes, and the log on its way out.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the proxy's tests use the rest")]
#[path = "../proxy/fixtures.rs"]
mod fixtures;

mod budgets;
mod cluster;
mod commands;
mod evidence;
mod failover;
mod faults;
mod fleet;
mod kubernetes;
mod load;
mod outage;
mod shipping;
mod state;
mod store;
mod tampering;
mod telemetry;
mod upgrade;

use std::path::{Path, PathBuf};

/// A file of this project.
fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
