//! Rules, the address guard and `outgate explain`.
//!
//! Nothing here dials: addresses go only to pure functions and to `explain`.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod decisions;
mod entries;
mod explain;
mod fixture;
mod forms;
mod guard;
mod identify;
mod manual;
mod naive;
mod properties;
mod regexes;
mod wire;
