//! The `POLICY` arguments that several commands share.
