//! The console: one page, the parts that it keeps fetching, and the control API under the same tokens.
//!
//! A viewer only ever asks, and what it gets is read from the log and shared with the other viewers. So
//! nothing on the request path waits for one, or knows that there is one.

mod access;
mod cache;
mod listener;
mod parts;
mod routes;
mod views;

pub use super::logs::Logs;
pub use listener::{Console, Listener};
