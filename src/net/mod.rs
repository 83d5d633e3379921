//! The resolver, the one dialler, the relay and TLS.

pub mod ca;
