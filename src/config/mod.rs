//! From files and flags to a policy.
