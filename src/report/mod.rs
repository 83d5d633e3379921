//! What the `log` commands make of records.
