//! Ed25519 keys and their PEM files.
