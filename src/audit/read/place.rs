//! Where in the input something stands.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

/// A line of an input. Places sort in the order of reading.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    #[serde(skip)]
    pub(super) input: u32,
    pub source: Arc<str>,
    pub line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} line {}", self.source, self.line)
    }
}
