//! Keeping the project in the working folder out of `init --registries`. It may be untrusted, and what the
//! package managers ask for ends up allowed.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Whether `path` lies in the project. A relative one would, for the user's shell.
pub fn holds(path: &Path) -> bool {
    let is_in = |root: PathBuf| {
        path.starts_with(&root) || path.canonicalize().is_ok_and(|real| real.starts_with(root))
    };
    path.is_relative() || root().is_some_and(is_in)
}

/// `PATH` without the project's own programs, such as those of an activated virtual environment.
pub fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|folder| !holds(folder)).collect()
}

/// This process's variables, less those that point into the project or came from its settings.
pub fn user_variables() -> impl Iterator<Item = (OsString, OsString)> {
    // `npm run` hands a script the project's settings as variables.
    let is_npm_script = env::var_os("npm_lifecycle_event").is_some();
    env::vars_os().filter(move |(name, value)| {
        let points_inside = env::split_paths(value).any(|path| path.is_absolute() && holds(&path));
        !(points_inside || is_npm_script && name.as_encoded_bytes().starts_with(b"npm_"))
    })
}

/// The outermost git repository around the working folder, or else that folder. The home folder and those
/// above it are no project.
fn root() -> Option<PathBuf> {
    let here = env::current_dir().ok()?;
    let home = env::home_dir()?.canonicalize().ok()?;
    let mut folders = here.ancestors().take_while(|folder| !home.starts_with(folder));
    let innermost = folders.next()?;
    Some(folders.filter(|folder| folder.join(".git").exists()).last().unwrap_or(innermost).into())
}
