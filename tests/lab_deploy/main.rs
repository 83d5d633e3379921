//! The Containerfile and the set-ups in deploy/, run as they are shipped.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod apt;
mod containers;
mod engine;
mod host;
mod image;
mod nftables;
mod package;
mod presets;
mod service;
mod side_by_side;
mod signals;

use std::path::{Path, PathBuf};

use support::lab::Lab;
use support::{Origin, Response};

const OK: &str = "ok.example.test";

/// A file of this project.
fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The text of a shipped file, with the one change that its user would make.
#[track_caller]
fn edited(path: &str, from: &str, to: &str) -> String {
    let text = std::fs::read_to_string(shipped(path)).unwrap();
    assert!(text.contains(from), "{path} no longer holds {from:?}");
    text.replace(from, to)
}

/// deploy/policy.yaml, allowing the lab's site alone.
fn policy() -> String {
    edited("deploy/policy.yaml", "presets: [developer]", &format!("allow: [{OK}]"))
}

/// `OK` over TLS, for probes, and over plain HTTP, for jobs.
fn site(lab: &Lab) -> [Origin; 2] {
    let secure = lab.https(OK, |_| Response::ok("hello"));
    let address = format!("{}:80", secure.address().ip());
    [secure, lab.in_world(|| Origin::at(address).http(|_| Response::ok("hello")))]
}
