//! A list of registries, as `outgate registries --json` prints it and `--registries` takes it.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::wire::Target;

const VERSION: u32 = 1;

/// Each kind has a preset and a profile of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Npm,
    #[serde(alias = "pip")]
    Pypi,
    Cargo,
    Apt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub preset: Kind,
    pub url: Url,
    /// An index has the listings. Any other host only serves files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub index: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Document {
    version: u32,
    pub registries: Vec<Registry>,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Npm, Self::Pypi, Self::Cargo, Self::Apt];

    pub fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pypi => "pypi",
            Self::Cargo => "cargo",
            Self::Apt => "apt",
        }
    }

    /// This is the package manager whose settings name such registries.
    pub fn manager(self) -> &'static str {
        if self == Self::Pypi { "pip" } else { self.name() }
    }

    pub fn has_dates(self) -> bool {
        self != Self::Apt
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Registry {
    pub fn target(&self) -> Option<Target> {
        target_of(&self.url)
    }
}

impl Document {
    pub fn new(registries: Vec<Registry>) -> Self {
        Self { version: VERSION, registries }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str::<Self>(text).map_err(|error| without_values(&error))?.checked()
    }

    pub(super) fn checked(self) -> Result<Self, String> {
        if self.version != VERSION {
            return Err(format!("it has version {}, and this outgate reads version {VERSION}", self.version));
        }
        for (registry, number) in self.registries.iter().zip(1..) {
            check_url(&registry.url).map_err(|cause| format!("the URL of registry {number} {cause}"))?;
        }
        Ok(self)
    }
}

/// A registry's URL is shown and saved, so it may hold no login.
pub fn check_url(url: &Url) -> Result<(), &'static str> {
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err("has a login, a query or a fragment");
    }
    target_of(url).map(drop).ok_or("does not begin with https:// or http:// and a host")
}

pub fn target_of(url: &Url) -> Option<Target> {
    Target::parse(url.host_str()?, url.port_or_known_default())
        .ok()
        .filter(|_| matches!(url.scheme(), "http" | "https"))
}

/// A message about a value would quote it, and a URL may hold a login.
fn without_values(error: &serde_json::Error) -> String {
    let fault = if error.is_data() {
        "a missing or wrong `version`, `registries`, `preset` or `url`"
    } else {
        "invalid JSON"
    };
    format!("it has {fault} at line {}, column {}", error.line(), error.column())
}
