//! The faults that need root or other programs. See `docs/internals/faults.md` and
//! `docs/internals/threat-model.md`.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "tests connect, and fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "tests/faults uses the rest")]
#[path = "../faults/gauges.rs"]
mod gauges;
#[path = "../faults/outage.rs"]
mod outage;
#[allow(dead_code, reason = "tests/faults uses the rest")]
#[path = "../faults/site.rs"]
mod site;

mod channels;
mod clock;
mod dials;
mod disk;
mod download_channels;
mod full_disk;
mod hanging_disk;
mod power;
