//! The rules that one run has beside those of its environment, as they are asked for, stored and logged.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Not;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRules {
    /// Each decision repeats this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub presets: Vec<String>,
    /// The environment's hosts are closed, unless `allow` or `presets` has them too.
    #[serde(skip_serializing_if = "Not::not")]
    pub only: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: RunBudgets,
    /// Versions of packages that were published on this date or later are withheld.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_on: Option<Tripwires>,
}

/// Each is a size, such as `10MiB`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunBudgets {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub upload_per_host: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download: Option<String>,
}

/// A `stop_on` as it is written. It has no command, since a caller of the API must not choose one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tripwires {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusals: Option<u32>,
}

impl RunRules {
    /// A decision gives this as its rule if the run's own rules leave the host out.
    pub const ONLY: &str = "run:only";

    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

impl Tripwires {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

impl fmt::Display for Tripwires {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hosts, rules, reasons, refusals } = self;
        let count = refusals.map(|number| format!("refusal number {number}"));
        f.write_str(
            &Vec::from_iter(hosts.iter().chain(rules).chain(reasons).chain(&count).map(String::as_str))
                .join(", "),
        )
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
