//! The user's settings for git and the package managers, without their logins.
//!
//! Only files and variables are read, and no tool is run. `docs/reference/exec-settings.md` repeats the lists.

mod carrier;
pub mod formats;
pub mod logins;
pub mod rules;
pub mod sieve;
#[cfg(test)]
mod tests;
mod tools;
pub mod user;

use std::path::Path;

use carrier::Carrier;
pub use carrier::Settings;
use user::User;

impl Settings {
    pub fn of_user(working_folder: &Path) -> Self {
        let user = User::of_process(working_folder);
        let carrier = gather(&user);
        for warning in &carrier.warnings {
            tracing::warn!("{warning}");
        }
        carrier.settings
    }
}

fn gather(user: &User) -> Carrier<'_> {
    let mut carrier = Carrier::new(user);
    for carry in tools::ALL {
        carry(&mut carrier);
    }
    carrier.settings.needed.sort();
    carrier.settings.needed.dedup();
    carrier.warnings.sort();
    carrier.warnings.dedup();
    carrier
}
