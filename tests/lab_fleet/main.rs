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
mod evidence;
mod faults;
mod fleet;
mod kubernetes;
mod outage;
mod state;
mod store;
mod telemetry;

use std::path::{Path, PathBuf};

/// A file of this project.
fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
