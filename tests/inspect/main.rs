//! Inspection, through the real binary: TLS, request rules, credentials, git and profiles.
#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "tests connect, and fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod authority;
mod background;
mod credentials;
mod downloads;
mod entries;
mod exchange;
mod fetches;
mod fixture;
mod forbidden;
mod git;
mod graphql;
mod http2;
mod links;
mod minting;
mod misses;
mod models;
mod neighbours;
mod packages;
mod presets;
mod profiles;
mod recipes;
mod requests;
mod scrubbing;
mod shared_host;
mod streams;
mod tokens;
mod transport;
mod versions;
