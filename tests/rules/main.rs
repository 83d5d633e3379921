//! Rules, the address guard and `outgate explain`.
//!
//! Nothing here dials: addresses go only to pure functions and to `explain`.
#![allow(clippy::unwrap_used)]

mod addresses;
mod decisions;
mod entries;
mod fixture;
mod forms;
mod guard;
mod identify;
mod manual;
mod naive;
mod properties;
mod regexes;
