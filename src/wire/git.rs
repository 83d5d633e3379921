//! Git's smart HTTP protocol, as far as a push must be read to judge it.
