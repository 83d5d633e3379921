//! Rows by destination, of bounded number even if a client asks for endless new names.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

/// Rows of one class that keep their own host. Later hosts share a row for each domain.
pub const MAX_HOSTS: usize = 10_000;
/// Rows of one class that stand for a domain. Later hosts share one last row.
const MAX_DOMAINS: usize = 2_000;

/// A host and a port as a record has them, or `*.DOMAIN` or `*` for hosts that were condensed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Destination {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

/// What a row is about. Each `class` has bounds of its own, so a flood in one hides nothing in another.
pub struct Key<'a> {
    pub class: u8,
    pub kind: [&'a str; 2],
    pub host: Option<&'a str>,
    pub port: Option<u16>,
}

pub struct Groups<Row> {
    pub rows: Vec<Row>,
    /// Whether any hosts had to share a row.
    pub condensed: bool,
    index: HashMap<Vec<u8>, usize>,
    filled: HashMap<u8, usize>,
    /// Reused, so that finding a row allocates nothing.
    spelled: Vec<u8>,
}

impl<Row> Groups<Row> {
    pub fn row(&mut self, key: Key<'_>, new: impl FnOnce(Destination) -> Row) -> &mut Row {
        let position = self.position(key, new);
        &mut self.rows[position]
    }

    /// The index into `rows` of the key's row, which `new` makes if there is none.
    pub fn position(&mut self, key: Key<'_>, new: impl FnOnce(Destination) -> Row) -> usize {
        if let Some(position) = self.find(&key) {
            return position;
        }
        let filled = self.filled.get(&key.class).copied().unwrap_or(0);
        let mut destination = Destination { host: key.host.map(str::to_owned), port: key.port };
        if let (Some(host), MAX_HOSTS..) = (key.host, filled) {
            self.condensed = true;
            let mut shared = format!("*.{}", domain(host));
            let mut found = self.find(&Key { host: Some(&shared), port: None, ..key });
            if found.is_none() && filled >= MAX_HOSTS + MAX_DOMAINS {
                shared = "*".into();
                found = self.find(&Key { host: Some(&shared), port: None, ..key });
            }
            if let Some(position) = found {
                return position;
            }
            destination = Destination { host: Some(shared), port: None };
        }
        self.filled.insert(key.class, filled + 1);
        self.index.insert(self.spelled.clone(), self.rows.len());
        self.rows.push(new(destination));
        self.rows.len() - 1
    }

    /// Leaves the key in `spelled`.
    fn find(&mut self, key: &Key<'_>) -> Option<usize> {
        self.spelled.clear();
        self.spelled.push(key.class);
        self.spelled.extend(key.port.unwrap_or(0).to_be_bytes());
        for part in key.kind.into_iter().chain(key.host) {
            self.spelled.extend_from_slice(part.as_bytes());
            self.spelled.push(0);
        }
        self.index.get(&self.spelled).copied()
    }
}

impl<Row> Default for Groups<Row> {
    fn default() -> Self {
        let index = HashMap::new();
        let filled = HashMap::new();
        Self { rows: Vec::new(), condensed: false, index, filled, spelled: Vec::new() }
    }
}

impl Destination {
    pub fn is_condensed(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.starts_with('*'))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.host.as_deref().unwrap_or("(no valid target)"))?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// The part of a name that one owner registered, by the Public Suffix List. An address is its own.
pub fn domain(host: &str) -> &str {
    if is_address(host) { host } else { psl::domain_str(host).unwrap_or(host) }
}

pub fn is_address(host: &str) -> bool {
    host.starts_with('[') || host.parse::<std::net::Ipv4Addr>().is_ok()
}

/// The sentence for a report whose groups were condensed.
pub fn condensed_note() -> String {
    let most = crate::audit::read::thousands(MAX_HOSTS as u64);
    format!(
        "After {most} rows of one kind, further hosts are counted as *.DOMAIN or *. The totals are exact."
    )
}
