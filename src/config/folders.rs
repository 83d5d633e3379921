//! outgate's folders for one user, by the XDG Base Directory Specification.

use std::env;
use std::path::PathBuf;

/// Gives the folder that holds the saved set-up.
pub fn config() -> Option<PathBuf> {
    below("XDG_CONFIG_HOME", ".config")
}

/// It holds the logs of `exec`, and what outgate remembers of its sandboxes.
pub fn state() -> Option<PathBuf> {
    below("XDG_STATE_HOME", ".local/state")
}

/// It holds the homes that are kept for projects.
pub fn data() -> Option<PathBuf> {
    below("XDG_DATA_HOME", ".local/share")
}

/// The policy that `exec` uses when it is given none.
pub fn saved_policy() -> Option<PathBuf> {
    Some(config()?.join("policy.yaml"))
}

fn below(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("outgate"))
}
