//! The user's settings for git and the package managers, without their logins.
//!
//! Only files and variables are read, and no tool is run. `docs/reference/exec-settings.md` repeats the lists.

mod archives;
mod carrier;
mod commands;
pub mod formats;
pub mod rules;
pub mod sieve;
#[cfg(test)]
mod tests;
mod tools;
pub mod user;
mod workspaces;

use std::path::{Path, PathBuf};

use carrier::Carrier;
pub use carrier::Settings;
use user::User;

impl Settings {
    /// What can be known before the sandbox's files are laid out: the variables, and what must be covered.
    pub fn of_user(working_folder: &Path) -> Self {
        gather(&User::of_process(working_folder), &|_| true).settings
    }

    /// Adds what makes up for the paths that are out of the command's sight, and warns of what is lost.
    pub fn for_command(&self, working_folder: &Path, is_in_sight: &dyn Fn(&Path) -> bool) -> Self {
        let user = User::of_process(working_folder);
        let mut carrier = gather(&user, is_in_sight);
        if let Some(bundle) = &self.npm_bundle {
            // Of two lines with one key, the later counts.
            *carrier.settings.files.entry(".npmrc".into()).or_default() += &format!("cafile={bundle}\n");
        }
        for warning in &carrier.warnings {
            tracing::warn!("{warning}");
        }
        carrier.settings
    }

    /// Makes the sandbox's git ignore these paths, each of which starts at the top of its repository.
    pub fn ignore_in_git(&mut self, names: &[PathBuf]) {
        tools::git::ignore(self, names);
    }
}

fn gather<'a>(user: &'a User, is_in_sight: &'a dyn Fn(&Path) -> bool) -> Carrier<'a> {
    let mut carrier = Carrier::new(user, is_in_sight);
    for carry in tools::ALL {
        carry(&mut carrier);
    }
    carrier.settings.needed.sort();
    carrier.settings.needed.dedup();
    carrier.warnings.sort();
    carrier.warnings.dedup();
    carrier
}
