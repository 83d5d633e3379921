//! Request paths, as an origin could read them.
