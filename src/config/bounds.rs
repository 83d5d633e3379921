//! Every bound on what the loader reads. `docs/reference/limits.md` lists them for users.

use std::time::Duration;

/// One policy or list file may be this large, as it is stored.
pub const FILE_BYTES: usize = 16 << 20;

/// A policy file and its lists together. A list counts each time that it is named.
pub const TOTAL_BYTES: usize = 64 << 20;

/// One rule, key or other value may be this long.
pub const VALUE_BYTES: usize = 16 << 10;

/// Lists and mappings inside one another. The deepest key of a policy is at 7.
pub const DEPTH: usize = 32;

/// Keys and values in a policy file, with each alias counted as what it stands for.
pub const NODES: usize = 500_000;

/// Brackets, commas, quotes and YAML's other marks in a policy file.
pub const PUNCTUATION: usize = 1_000_000;

/// Rules in all environments together.
pub const RULES: usize = 250_000;

pub const ENVIRONMENTS: usize = 1_000;

/// Names under one `allowlists` or `presets`.
pub const LISTS: usize = 256;

/// One `listen` may have this many addresses.
pub const LISTENERS: usize = 32;

/// Items under a key whose items are compared with one another or scanned for a request, such as
/// `exceptions`, `inspect` or `clients`.
pub const ITEMS: usize = 10_000;

/// Lines of a configuration that is imported, comments aside.
pub const DIRECTIVES: usize = 2_000;

/// Rules from one import, and values in one of Squid's ACLs.
pub const IMPORTED_RULES: usize = 100_000;

/// Client ranges, kinds of client and ports that a Squid configuration tells apart. Each kind is judged on each port.
pub const IMPORTED_RANGES: usize = 2_000;
pub const IMPORTED_ENVIRONMENTS: usize = 64;
pub const IMPORTED_PORTS: usize = 256;

/// At most this many errors are reported at once. A file with more is probably the wrong file.
pub const ERRORS: usize = 200;

/// Keeps every deadline far from overflow.
pub const DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);
