//! The inside of the `outgate` program.
//!
//! This library exists for the project's tests, benchmarks and fuzz targets. It is not an offered API.
//! Each module may import only the ones above it in `docs/internals/architecture.md`.
#![doc(hidden)]

pub mod audit;
pub mod cli;
pub mod config;
pub mod control;
pub mod net;
pub mod policy;
pub mod proxy;
pub mod report;
pub mod sandbox;
pub mod server;
pub mod state;
pub mod store;
pub mod wire;
