//! A run as a line of a list, and a search among such lines.

use std::collections::BTreeMap;

use jiff::Timestamp;

#[derive(Clone, Default)]
pub struct Listing {
    pub run: String,
    pub kind: String,
    pub env: String,
    pub labels: BTreeMap<String, String>,
    pub started: Timestamp,
    pub last: Timestamp,
    /// The `why` of its end. None while it is open.
    pub ended: Option<String>,
    pub allowed: u64,
    pub refused: u64,
}

/// A run must meet every condition.
#[derive(Default)]
pub struct Search {
    /// The words are in lower case.
    pub terms: Vec<(Facet, String)>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub ended: Option<bool>,
    pub with_refusals: bool,
    pub skip: usize,
    pub most: usize,
}

/// Where a word is looked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Facet {
    Any,
    Id,
    Env,
    Label,
    Host,
}
