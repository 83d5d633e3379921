//! Inspection, through the real binary: TLS, request rules, credentials, git and profiles.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod authority;
mod background;
mod credentials;
mod entries;
mod fixture;
mod git;
mod minting;
mod profiles;
mod recipes;
mod requests;
mod streams;
mod transport;
