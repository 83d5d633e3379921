//! What `outgate exec --preset developer` lets through, and what it does not.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod incidents;
mod registries;
mod releases;
mod work;

use support::lab::mirror::{self, Mirror};
use support::lab::{self, Lab};

const PRESET: &str = "--preset developer";
/// What an incident tries to get out or in.
const MARKER: &str = "marker5e1f0c77";

#[track_caller]
fn with_mirror(programs: &[&str], test: impl FnOnce(&Lab, &Mirror<'_>)) {
    lab::run(&[mirror::PROGRAMS, programs].concat(), |lab| test(lab, &Mirror::start(lab)));
}
