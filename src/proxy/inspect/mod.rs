//! What happens to a request for an inspected host.
