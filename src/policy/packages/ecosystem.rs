//! The kinds of package, and how each is named.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A purl escapes everything but these.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Ecosystem {
    Npm,
    Pypi,
    Cargo,
    Gem,
    Go,
    Maven,
    Deb,
    Apk,
    Nuget,
}

/// One version of a package.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Package {
    pub ecosystem: Ecosystem,
    /// For Maven this is `GROUP:ARTIFACT`.
    pub name: String,
    pub version: String,
}

impl Ecosystem {
    pub const ALL: [Self; 9] = [
        Self::Npm,
        Self::Pypi,
        Self::Cargo,
        Self::Gem,
        Self::Go,
        Self::Maven,
        Self::Deb,
        Self::Apk,
        Self::Nuget,
    ];

    pub fn purl_type(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pypi => "pypi",
            Self::Cargo => "cargo",
            Self::Gem => "gem",
            Self::Go => "golang",
            Self::Maven => "maven",
            Self::Deb => "deb",
            Self::Apk => "apk",
            Self::Nuget => "nuget",
        }
    }

    /// The others give no time of publication, or one that the author chooses.
    pub fn has_dates(self) -> bool {
        matches!(self, Self::Npm | Self::Pypi | Self::Cargo)
    }

    /// Gives one spelling for all the names that a registry may take for the same.
    pub fn fold(self, name: &str) -> String {
        let name = name.to_ascii_lowercase();
        match self {
            Self::Pypi => {
                name.split(['-', '_', '.']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
            }
            Self::Cargo => name.replace('_', "-"),
            _ => name,
        }
    }
}

impl Package {
    /// A purl of Debian's format names its vendor, which only the `host` of the repository tells.
    pub fn purl(&self, host: &str) -> String {
        let is_ubuntus = ["ubuntu", "launchpad"].iter().any(|word| host.contains(word));
        let vendor = match self.ecosystem {
            Ecosystem::Deb if is_ubuntus => Some("ubuntu"),
            Ecosystem::Deb => Some("debian"),
            Ecosystem::Apk => Some("alpine"),
            _ => None,
        };
        let parts = vendor.into_iter().chain(self.name.split(['/', ':']));
        let path: String = parts.map(|part| format!("/{}", utf8_percent_encode(part, ESCAPED))).collect();
        format!("pkg:{}{path}@{}", self.ecosystem.purl_type(), utf8_percent_encode(&self.version, ESCAPED))
    }

    /// Whether it has only characters that real packages have, so that it can stand in a message or a shell's word.
    pub fn is_plain(&self) -> bool {
        let is_plain = |text: &str| {
            (1..=256).contains(&text.len())
                && !text.starts_with('-')
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+~:/@!*".contains(&byte))
        };
        is_plain(&self.name) && is_plain(&self.version)
    }
}

/// This is how a rule names it.
impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.version)
    }
}
