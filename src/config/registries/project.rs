//! Keeping the project in the working folder out of the search for registries. It may be untrusted, and what the
//! package managers ask for ends up allowed.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

pub struct Project {
    root: Option<PathBuf>,
}

impl Project {
    pub fn here() -> Self {
        Self { root: root() }
    }

    /// Whether `path` lies in the project. A relative one would, for the user's shell.
    pub fn holds(&self, path: &Path) -> bool {
        let is_in =
            |root| path.starts_with(root) || path.canonicalize().is_ok_and(|real| real.starts_with(root));
        path.is_relative() || self.root.as_ref().is_some_and(is_in)
    }

    /// `PATH` without the project's own programs, such as those of an activated virtual environment.
    pub fn search_path(&self) -> Vec<PathBuf> {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|folder| !self.holds(folder))
            .collect()
    }

    /// This process's variables, less those that point into the project or came from its settings.
    pub fn user_variables(&self) -> BTreeMap<String, String> {
        // `npm run` hands a script the project's settings as variables.
        let is_npm_script = env::var_os("npm_lifecycle_event").is_some();
        let texts =
            env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let is_users = |(name, value): &(String, String)| {
            let points_inside = value
                .split([' ', ':', '=', '"'])
                .chain([&**value])
                .map(Path::new)
                .any(|path| path.is_absolute() && self.holds(path));
            !(points_inside || is_npm_script && name.starts_with("npm_"))
        };
        texts.filter(is_users).collect()
    }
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
