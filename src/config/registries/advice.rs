//! Telling whether a refused host is a registry of npm, pip, cargo or apt, whose presets would allow it.
//!
//! These are guesses. They decide whether a line of advice is printed, and never what is allowed.

use std::ffi::OsString;

use super::document::Kind;
use super::settings::Settings;

pub const ADVICE: &str = "If a package manager was refused: the presets npm, pypi, cargo and apt allow the registries of your own \
    settings, and `outgate registries` looks for those again. Add one that only the project names to your settings, or give it an \
    entry like those of `outgate init --registries`.";

const CLIENTS: [&str; 12] =
    ["npm", "npx", "pnpm", "yarn", "pip", "pip3", "pipx", "uv", "poetry", "cargo", "apt", "apt-get"];

/// Registries and their mirrors are nearly always named after what they serve.
const ECOSYSTEMS: [&str; 6] = ["npm", "yarn", "pypi", "python", "crates", "debian"];

pub fn is_named_like_one(host: &str) -> bool {
    host.split(['.', '-'])
        .any(|word| CLIENTS.contains(&word) || ECOSYSTEMS.iter().any(|name| word.contains(name)))
}

/// Whether the refusal of `hosts` calls for [`ADVICE`], where `command` ran on this machine as this user.
pub fn were_refused(hosts: &[&str], command: &[OsString]) -> bool {
    let runs_client = |argument: &OsString| {
        argument.to_string_lossy().split([' ', '\n', ';', '&', '/']).any(|word| CLIENTS.contains(&word))
    };
    let in_settings = || {
        let settings = user_settings();
        let mut named = settings.split(|c: char| c.is_whitespace() || "/:@\"'".contains(c));
        named.any(|word| hosts.iter().any(|host| host.eq_ignore_ascii_case(word)))
    };
    !hosts.is_empty()
        && (command.iter().any(runs_client)
            || hosts.iter().any(|host| is_named_like_one(host))
            || in_settings())
}

/// The text of every file and variable in which the user may have named a mirror.
fn user_settings() -> String {
    let mut texts = Vec::new();
    for settings in Kind::ALL.map(Settings::read) {
        texts.extend(settings.own_variables().map(|(_, value)| value.to_owned()));
        texts.extend(settings.files.into_iter().map(|file| file.text));
    }
    texts.join("\n")
}
