//! Telling whether a refused host is a registry of npm, pip, cargo or apt, which have no preset.
//!
//! These are guesses. They decide whether a line of advice is printed, and never what is allowed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::text;

pub const ADVICE: &str = "If a package manager was refused, `outgate init --registries` finds the hosts of your npm, pip, cargo and apt.";

const CLIENTS: [&str; 12] =
    ["npm", "npx", "pnpm", "yarn", "pip", "pip3", "pipx", "uv", "poetry", "cargo", "apt", "apt-get"];

/// Registries and their mirrors are nearly always named after what they serve.
const ECOSYSTEMS: [&str; 6] = ["npm", "yarn", "pypi", "python", "crates", "debian"];

const HOME_SETTINGS: [&str; 6] = [
    ".npmrc",
    ".yarnrc.yml",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".cargo/config.toml",
];
const SYSTEM_SETTINGS: [&str; 2] = ["/etc/pip.conf", "/etc/apt/sources.list"];
const APT_SOURCES: &str = "/etc/apt/sources.list.d";
const VARIABLE_PREFIXES: [&str; 4] = ["NPM_CONFIG_", "PIP_", "UV_", "CARGO_REGISTRIES_"];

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
    let in_home = env::home_dir().into_iter().flat_map(|home| HOME_SETTINGS.map(|file| home.join(file)));
    let apt = Path::new(APT_SOURCES).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files = in_home.chain(SYSTEM_SETTINGS.map(PathBuf::from)).chain(apt);
    // The command may have left a pipe under one of these names.
    let files = files.filter(|file| fs::metadata(file).is_ok_and(|file| file.is_file()));
    let variables = env::vars_os().filter(|(name, _)| {
        VARIABLE_PREFIXES.iter().any(|prefix| name.to_string_lossy().to_uppercase().starts_with(prefix))
    });
    let variables = variables.filter_map(|(_, value)| value.into_string().ok());
    files.filter_map(|file| text::read(&file).ok()).chain(variables).collect::<Vec<_>>().join("\n")
}
