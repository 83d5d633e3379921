//! The certificate authority for inspected hosts.
