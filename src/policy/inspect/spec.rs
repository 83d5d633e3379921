//! An `inspect` entry as it was written, and what can be wrong with one.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use zeroize::Zeroizing;

use crate::policy::packages::PackageRules;

/// An entry's keys other than `host`.
#[derive(Clone, Default)]
pub struct Spec {
    pub profile: Option<Sourced>,
    /// The path under which a mirror serves the profile's API.
    pub base: Option<String>,
    pub strict: Option<bool>,
    pub allow_features: Vec<Sourced>,
    pub requests: Option<Vec<Sourced>>,
    pub background: Vec<Sourced>,
    pub deny: Vec<Sourced>,
    /// This is `None` if `git` has only `deny`, which limits no other request.
    pub git: Option<GitSpec>,
    pub git_deny: Vec<Sourced>,
    pub graphql: Option<GraphqlSpec>,
    pub credential: Option<CredentialSpec>,
    pub packages: PackageRules,
    pub is_preset: bool,
}

/// Some text of a policy, and where it stands, such as `policy.yaml:14`.
#[derive(Clone, Debug)]
pub struct Sourced {
    pub text: String,
    pub source: Arc<str>,
}

#[derive(Clone, Debug, Default)]
pub struct GitSpec {
    pub fetch: Vec<Sourced>,
    pub push: Vec<Sourced>,
    pub protect: Vec<Sourced>,
    /// Git LFS is allowed unless this is `false`.
    pub lfs: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct GraphqlSpec {
    pub source: Arc<str>,
    pub mutations: Vec<Sourced>,
    pub path: Option<String>,
}

/// It has no `Debug`, since people paste secrets into the wrong key.
#[derive(Clone, Default)]
pub struct CredentialSpec {
    pub header: Option<String>,
    pub value: Option<String>,
    /// The user name, where the secret is the password of Basic authentication.
    pub basic: Option<String>,
    pub from: Option<Source>,
    pub variable: Option<String>,
    pub stand_in: Option<String>,
    pub timeout: Option<Duration>,
}

/// Where a secret comes from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Env(String),
    File(PathBuf),
    /// A program and its arguments.
    Command(Vec<String>),
    Held(HeldSecret),
}

/// A secret that was read along with the policy. Two are the same if they have the same place.
#[derive(Clone)]
pub struct HeldSecret {
    pub place: SecretPlace,
    /// `None` if the place has none.
    pub text: Option<Arc<Zeroizing<String>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SecretPlace {
    /// The command was to get this variable.
    Passed(String),
    /// It is the login that the user's settings for a package manager have for one registry.
    Settings { manager: &'static str, registry: String },
}

/// A fault in an entry. It never quotes anything under `credential`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {message}")]
pub struct Problem {
    /// Such as `requests` or `credential.from`.
    pub key: &'static str,
    /// The item, if `key` holds a list.
    pub index: Option<usize>,
    pub message: String,
}

/// Gathers every fault of an entry, so that one run of `check` shows them all.
#[derive(Default)]
pub(super) struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(&mut self, key: &'static str, message: impl fmt::Display) {
        self.0.push(Problem { key, index: None, message: message.to_string() });
    }

    /// Parses each line of a list, and keeps those that are sound.
    pub fn parse_each<T>(
        &mut self,
        key: &'static str,
        lines: &[Sourced],
        parse: impl Fn(&Sourced) -> Result<T, String>,
    ) -> Vec<T> {
        let parsed = lines.iter().enumerate().filter_map(|(index, line)| {
            parse(line).map_err(|message| self.0.push(Problem { key, index: Some(index), message })).ok()
        });
        parsed.collect()
    }
}

/// Leaves out a command's arguments, which may hold a secret.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Command(words) => write!(f, "the command {}", words.first().map_or("", String::as_str)),
            Self::Held(held) => match &held.place {
                SecretPlace::Passed(name) => write!(f, "--pass-env {name}"),
                SecretPlace::Settings { manager, registry } => {
                    write!(f, "your {manager} settings for {registry}")
                }
            },
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for HeldSecret {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl Eq for HeldSecret {}

impl Hash for HeldSecret {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.place.hash(state);
    }
}
