//! One rule, and sets of them. `docs/reference/rules.md` gives the forms.

mod key;
mod parse;
mod plain;
mod problem;
mod regex;
mod set;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::regex::Regex;
pub use problem::{Advice, Fix, RuleError, RuleWarning};
pub use set::{MAX_RULES, RuleSet, RuleSetError};

use super::address;
use crate::wire::{Host, Name};

#[derive(Clone, Debug)]
pub struct Rule {
    pub pattern: Pattern,
    /// Without ports, a rule allows the environment's ports, and denies or limits every port.
    pub ports: Option<Vec<u16>>,
    /// Its tunnels are relayed at once, whatever they carry.
    pub raw: bool,
    /// Where it was written, such as `allow.txt:2`.
    pub source: Arc<str>,
    pub marks: Vec<Mark>,
}

/// The hosts of a rule. Its `Display` form parses back to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// A rule such as `github.com` matches that name alone.
    Exact(Name),
    /// A rule such as `*.github.com` matches every name below the domain.
    Below(Name),
    /// `.github.com`: the name, and every name below it.
    Domain(Name),
    /// The only pattern that matches an address literal.
    Address(IpAddr),
    Regex(Regex),
}

/// A way in which an allowed host can carry data further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    /// The host stores what a client sends.
    Upload,
    /// It fetches from other hosts on a client's behalf.
    Relay,
}

impl Rule {
    pub fn matches_host(&self, host: &Host) -> bool {
        self.pattern.matches(host)
    }

    /// Whether the rule holds on `port` where it takes something away: in `deny`, `inspect` or a budget.
    pub fn restricts_port(&self, port: u16) -> bool {
        self.ports.as_ref().is_none_or(|ports| ports.contains(&port))
    }
}

/// The pattern and any ports, as in `github.com:22,443`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.pattern)?;
        for (index, port) in self.ports.iter().flatten().enumerate() {
            write!(f, "{}{port}", if index == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}

impl Pattern {
    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Address(own), Host::Address(other)) => address::unwrap(*own) == address::unwrap(*other),
            (Self::Address(_), Host::Name(_)) | (_, Host::Address(_)) => false,
            (Self::Exact(own), Host::Name(name)) => own == name,
            (Self::Below(domain), Host::Name(name)) => key::labels_before(name, domain).is_some(),
            (Self::Domain(domain), Host::Name(name)) => {
                domain == name || key::labels_before(name, domain).is_some()
            }
            (Self::Regex(regex), Host::Name(name)) => regex.matches(name),
        }
    }

    /// Whether it matches names that it does not spell out.
    pub fn is_wildcard(&self) -> bool {
        match self {
            Self::Exact(_) | Self::Address(_) => false,
            Self::Below(_) | Self::Domain(_) => true,
            Self::Regex(regex) => regex.is_wildcard(),
        }
    }

    /// Roughly how many plain rules take as much memory. A short regex can stand for hundreds of names.
    pub fn weight(&self) -> usize {
        match self {
            Self::Regex(regex) => regex.weight(),
            _ => 1,
        }
    }

    /// Whether it surely matches every host that `inner` does.
    pub fn covers(&self, inner: &Self) -> bool {
        let has_name = |name: &Name| self.matches(&Host::Name(name.clone()));
        match (self, inner) {
            _ if self == inner => true,
            (Self::Below(own) | Self::Domain(own), Self::Below(domain)) => own == domain || has_name(domain),
            (Self::Below(_) | Self::Domain(_), Self::Domain(domain)) => has_name(domain),
            (_, Self::Address(address)) => self.matches(&Host::Address(*address)),
            _ => !inner.is_wildcard() && inner.names().into_iter().all(has_name),
        }
    }

    /// A host that it matches.
    pub fn sample(&self) -> Option<Host> {
        match self {
            Self::Address(address) => Some(Host::Address(*address)),
            Self::Below(domain) | Self::Domain(domain) => format!("any-name.{domain}").parse().ok(),
            Self::Exact(_) | Self::Regex(_) => self.names().first().map(|&name| Host::Name(name.clone())),
        }
    }

    /// The names that it spells out and matches: none for `*.a.test`, two for `^(a|b)\.test$`.
    pub fn names(&self) -> Vec<&Name> {
        match self {
            Self::Exact(name) | Self::Domain(name) => vec![name],
            Self::Below(_) | Self::Address(_) => Vec::new(),
            Self::Regex(regex) => regex.names().collect(),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name.as_str()),
            Self::Below(domain) => write!(f, "*.{domain}"),
            Self::Domain(domain) => write!(f, ".{domain}"),
            Self::Address(address) => write!(f, "{}", Host::Address(*address)),
            Self::Regex(regex) => f.write_str(regex.as_str()),
        }
    }
}
