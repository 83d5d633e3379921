//! An environment's `projects` and `sandbox`, which say where and how `exec` uses it.

use std::path::{Path, PathBuf};

use serde::Serialize;

/// The one environment of a policy that has no file, and the one for a folder that is no project of another.
pub const DEFAULT_ENVIRONMENT: &str = "default";

/// What the flags of `exec` would say. A relative path starts at the working folder, as a flag's does.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Setup {
    /// The real paths of the folders in which the environment is chosen.
    pub projects: Vec<PathBuf>,
    pub home: Option<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    /// Each is `NAME` or `NAME=VALUE`.
    #[serde(serialize_with = "names_only")]
    pub pass_env: Vec<String>,
    /// Each is the host's port and the sandbox's.
    pub publish: Vec<(u16, u16)>,
    pub host_ports: Vec<u16>,
    pub agent: Option<String>,
    pub image: Option<String>,
}

impl Setup {
    /// Gives only the names in `pass_env`, since their values may be secret.
    pub fn variable_names(&self) -> Vec<&str> {
        self.pass_env.iter().map(|variable| name_of(variable)).collect()
    }
}

/// The environment for `folder`: the one with the innermost project around it, or else `default`, or else the only
/// one, unless that is for other projects.
pub fn choose<'a>(setups: &[(&'a str, Setup)], folder: &Path) -> Option<&'a str> {
    let projects =
        setups.iter().flat_map(|(name, setup)| setup.projects.iter().map(move |path| (*name, path)));
    let innermost = projects.filter(|(_, path)| folder.starts_with(path)).max_by_key(|(_, path)| *path);
    match (innermost, setups) {
        (Some((name, _)), _) => Some(name),
        (None, [(only, setup)]) if setup.projects.is_empty() => Some(only),
        (None, _) => setups.iter().map(|(name, _)| *name).find(|name| *name == DEFAULT_ENVIRONMENT),
    }
}

pub(super) fn name_of(variable: &str) -> &str {
    variable.split_once('=').map_or(variable, |(name, _)| name)
}

fn names_only<S: serde::Serializer>(variables: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(variables.iter().map(|variable| name_of(variable)))
}
