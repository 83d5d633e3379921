//! The user's variables and folders, and how far a path from them may be followed.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::links::resolve;
use crate::config::logins;

/// What `HOME` stands for if the user has none. Nothing is found below it.
const NO_HOME: &str = "/dev/null/home";

pub struct User {
    pub home: PathBuf,
    pub working_folder: PathBuf,
    /// The repository around the working folder, or else that folder. An earlier command may have written it.
    project: PathBuf,
    /// Empty ones are left out, since the tools take them for unset.
    pub variables: BTreeMap<String, String>,
    /// The values of the variables that hold logins, which may stand in any other setting too.
    pub secrets: Vec<String>,
}

/// Who chose a path or a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    User,
    /// It gets none of the user's variables, and no file outside the project.
    Project,
}

pub enum Found {
    /// Its real path, and who may have written it.
    At(PathBuf, Author),
    Nothing,
    /// The project leads to it, but it lies outside.
    OutOfBounds,
}

impl User {
    pub fn of_process(working_folder: &Path) -> Self {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::new(env::home_dir(), working_folder, env::vars_os().filter_map(as_text).collect())
    }

    pub fn new(
        home: Option<PathBuf>,
        working_folder: &Path,
        mut variables: BTreeMap<String, String>,
    ) -> Self {
        let home = home.filter(|home| home.is_absolute()).and_then(|home| home.canonicalize().ok());
        let home = home.unwrap_or_else(|| NO_HOME.into());
        let working_folder = working_folder.canonicalize().unwrap_or_else(|_| working_folder.into());
        // The outermost counts, since a command can make a repository inside another.
        let around = working_folder.ancestors().take_while(|folder| !home.starts_with(folder));
        let repository = around.filter(|folder| folder.join(".git").exists()).last();
        let project = repository.unwrap_or(&working_folder).to_owned();

        variables.retain(|_, value| !value.is_empty());
        let secrets = variables.iter().filter(|(name, value)| logins::is_secret_variable(name, value));
        let secrets = secrets.map(|(_, value)| value.clone()).collect();
        Self { home, working_folder, project, variables, secrets }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.variable(variable).map(|text| self.path(text))
    }

    /// Takes a leading `~` for the home folder.
    pub fn path(&self, text: &str) -> PathBuf {
        Path::new(text).strip_prefix("~").map_or_else(|_| text.into(), |rest| self.home.join(rest))
    }

    /// A path below the folder that holds the user's settings.
    pub fn in_config(&self, name: &str) -> PathBuf {
        let moved = self.path_in("XDG_CONFIG_HOME").filter(|folder| folder.is_absolute());
        moved.unwrap_or_else(|| self.home.join(".config")).join(name)
    }

    /// A path below each folder that holds the system's settings.
    pub fn in_system_config(&self, name: &str) -> Vec<PathBuf> {
        let folders = env::split_paths(self.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg"));
        folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name)).collect()
    }

    /// A path below each folder above the project, the outermost first. The home folder is left out, and
    /// so is a file of another user's, who could have put it in /tmp.
    pub fn above_project(&self, name: &str) -> Vec<PathBuf> {
        let folders = self.project.ancestors().skip(1).filter(|folder| *folder != self.home);
        let mut paths: Vec<_> = folders.map(|folder| folder.join(name)).collect();
        paths.retain(|path| is_own(path));
        paths.reverse();
        paths
    }

    /// A path below each folder from the project's top down to the one that holds the working folder.
    pub fn above_in_project(&self, name: &str) -> Vec<PathBuf> {
        let folders = self.working_folder.ancestors().skip(1).take_while(|folder| self.is_in_project(folder));
        let mut paths: Vec<_> = folders.map(|folder| folder.join(name)).collect();
        paths.reverse();
        paths
    }

    pub fn is_in_project(&self, path: &Path) -> bool {
        path.starts_with(&self.project)
    }

    /// The folder whose `bin` holds the program that `PATH` leads to. One in the project does not count.
    pub fn installation_of(&self, program: &str) -> Option<PathBuf> {
        let places = env::split_paths(self.variable("PATH")?).map(|folder| folder.join(program));
        let real = places.filter(|place| place.is_file()).find_map(|place| {
            match self.find(&place, Author::User) {
                Found::At(real, Author::User) => Some(real),
                _ => None,
            }
        })?;
        Some(real.parent()?.parent()?.into())
    }

    pub fn find(&self, path: &Path, named_by: Author) -> Found {
        let path = self.working_folder.join(path);
        // Most settings files are missing, and one call tells that.
        if !path.exists() {
            return Found::Nothing;
        }
        let Some(resolved) = resolve(&path).ok().filter(|resolved| resolved.exists) else {
            return Found::Nothing;
        };
        if self.is_in_project(&resolved.real) {
            Found::At(resolved.real, Author::Project)
        } else if named_by == Author::Project
            || resolved.links.iter().any(|link| self.is_in_project(&link.path))
        {
            Found::OutOfBounds
        } else {
            Found::At(resolved.real, Author::User)
        }
    }
}

/// Whether the file and its folder belong to the user or to root.
pub fn is_own(path: &Path) -> bool {
    let owners = [0, rustix::process::geteuid().as_raw()];
    let mut both = path.ancestors().take(2);
    both.all(|path| path.symlink_metadata().is_ok_and(|found| owners.contains(&found.uid())))
}
