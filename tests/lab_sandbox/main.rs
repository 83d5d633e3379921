//! `probe` and `exec` in the lab. Each refusal has a control: the same attempt, succeeding outside the
//! sandbox, against a file or a socket that the test made.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

#[path = "../support/mod.rs"]
mod support;

mod capture;
mod confinement;
mod console;
mod container;
mod control;
mod detours;
mod everyday;
mod exhaustion;
mod files;
mod git;
mod git_config;
mod git_work;
mod held;
mod home;
mod job;
mod lifecycle;
mod log_file;
mod midstream;
mod names;
mod next_policy;
mod openings;
mod packages;
mod probe;
mod programs;
mod refused;
mod rotation;
mod saved;
mod settings;
mod sight;
mod stopped_openings;
mod terminal;
