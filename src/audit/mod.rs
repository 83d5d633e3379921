//! The log: records, the chain, the writer and the reader.

pub mod keys;
pub mod read;
