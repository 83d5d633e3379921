//! Inspection with real clients, under `exec`.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod canary;
mod git;
mod grpc;
mod job;
mod large_builds;
mod layouts;
mod models;
mod nginx;
mod packages;
mod shapes;
mod strict;
mod trust;
mod workflow;
