//! The running proxy, seen from outside: real sockets on loopback, and the log that it writes.
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod fixtures;

mod activation;
mod api;
mod ask;
mod bad_requests;
mod balancer;
mod budgets;
mod capacity;
mod connect;
mod console;
mod control;
mod dns;
mod ending;
mod environments;
mod first_bytes;
mod forward;
mod framing;
mod grants;
mod identity;
mod intermediary;
mod limits;
mod log;
mod names;
mod operation;
mod order_of_checks;
mod parent;
mod proxy_command;
mod relay;
mod reloading;
mod repeats;
mod restart;
mod rules;
mod run_rules;
mod second_hello;
mod shipping;
mod socks5;
mod stored_state;
mod transparent;
mod tripwires;
mod trust_dir;
