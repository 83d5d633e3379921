//! Reading logs as people collect them.
