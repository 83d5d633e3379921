//! Settings without their logins. Package managers keep the address of a mirror in the same file as its login.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use regex::Regex;

use crate::wire::text;

/// The files that a new home folder gets, if the user's has them.
const FOR_NEW_HOME: [&str; 10] = [
    ".gitconfig",
    ".config/git/config",
    ".npmrc",
    ".yarnrc.yml",
    ".pip/pip.conf",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".config/go/env",
    ".cargo/config.toml",
    ".m2/settings.xml",
];

#[derive(Default)]
pub struct Settings {
    /// Files for the sandbox's home, by their path below it (each tool's default place). They are written afresh
    /// at each start, also in a kept home.
    pub files: BTreeMap<PathBuf, String>,
    /// Variables to set, without logins.
    pub variables: BTreeMap<String, OsString>,
    /// Real paths of the host's settings files that were read and hold a login, with their text without logins,
    /// which stands in if the file is in sight.
    pub stand_ins: BTreeMap<PathBuf, String>,
    /// Real paths of the host that the settings name and need, to be shown read-only. Never a key or a login.
    pub needed: Vec<PathBuf>,
}

impl Settings {
    pub fn of_user(working_folder: &Path) -> Self {
        let mut settings = Self::default();
        let Some(home) = env::home_dir() else { return settings };
        let config = env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
        for name in FOR_NEW_HOME {
            let path =
                name.strip_prefix(".config/").map_or_else(|| home.join(name), |rest| config.join(rest));
            let Ok(real) = path.canonicalize() else { continue };
            if !real.is_file() || real.starts_with(working_folder) {
                continue;
            }
            let text = without_logins(&path);
            if [".npmrc", ".yarnrc.yml", "pip.conf", "settings.xml"].iter().any(|name| path.ends_with(name)) {
                settings.stand_ins.insert(real, text.clone());
            }
            let name = if name == ".gitconfig" { ".config/git/config" } else { name };
            settings.files.entry(name.into()).or_default().push_str(&text);
        }
        settings
    }
}

fn without_logins(path: &Path) -> String {
    let read = || text::decode(&fs::read(path).unwrap_or_default()).into_owned();
    let keep = |keys: &[&str]| keep_settings(&read(), '=', keys);
    match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        ".gitconfig" => git_identity(&read()),
        "config" if path.ends_with("git/config") => git_identity(&read()),
        ".npmrc" => keep(&["registry"]),
        ".yarnrc.yml" => {
            let top_level: Vec<_> =
                read().lines().filter(|line| !line.starts_with(' ')).map(String::from).collect();
            keep_settings(&top_level.join("\n"), ':', &["npmRegistryServer"])
        }
        "pip.conf" => keep(&["index-url", "index_url", "extra-index-url", "trusted-host"]),
        "uv.toml" => keep(&["index-url", "name", "url", "default", "explicit"]),
        "env" if path.ends_with("go/env") => {
            keep(&["GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB"])
        }
        "config.toml" => keep(&["replace-with", "registry", "index", "default", "protocol"]),
        "settings.xml" => maven_mirrors(&read()),
        _ => String::new(),
    }
}

/// The section headings and the named settings of a file that has one on each line.
fn keep_settings(text: &str, separator: char, keys: &[&str]) -> String {
    let keep = |line: &str| {
        if line.starts_with('[') && line.ends_with(']') {
            return Some(format!("{}\n", without_users(line)));
        }
        let (key, value) = line.split_once(separator)?;
        // npm writes a scope's registry as `@scope:registry`.
        let name =
            key.strip_prefix('@').and_then(|scoped| scoped.split_once(':')).map_or(key, |(_, name)| name);
        let space = if separator == ':' { " " } else { "" };
        keys.contains(&name.trim())
            .then(|| format!("{}{separator}{space}{}\n", key.trim(), without_users(value)))
    };
    text.lines().map(str::trim).filter_map(keep).collect()
}

fn git_identity(text: &str) -> String {
    let sections = format!("\n{}", keep_settings(text, '=', &["name", "email"]));
    let identities =
        sections.split("\n[").filter(|section| section.to_ascii_lowercase().starts_with("user]"));
    identities.map(|section| format!("[{}\n", section.trim_end())).collect()
}

fn maven_mirrors(text: &str) -> String {
    static PARTS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)<!--.*?-->|(<mirror>.*?</mirror>)").expect("the pattern is valid"));
    let mirrors = PARTS.captures_iter(text).filter_map(|part| part.get(1));
    let field = |mirror: &str, name: &str| {
        let (value, _) = mirror.split_once(&format!("<{name}>"))?.1.split_once('<')?;
        Some(format!("<{name}>{}</{name}>", without_users(value)))
    };
    let mirrors = mirrors.map(|mirror| {
        let fields =
            ["id", "mirrorOf", "url", "blocked"].iter().filter_map(|name| field(mirror.as_str(), name));
        format!("<mirror>{}</mirror>", fields.collect::<String>())
    });
    format!("<settings><mirrors>{}</mirrors></settings>\n", mirrors.collect::<String>())
}

/// Cuts `user:password@` out of each URL.
fn without_users(text: &str) -> String {
    let without_user = |word: &str| match (word.split_once("://"), word.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => word.to_owned(),
    };
    text.split_whitespace().map(without_user).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_kept_and_its_login_is_not() {
        let npmrc = "registry = https://me:p@ss@mirror.example.com/npm/\r\n//mirror.example.com/:_authToken=t\n\
                     @acme:registry=https://acme.example.com/\n_auth=x\n";
        assert_eq!(
            keep_settings(npmrc, '=', &["registry"]),
            "registry=https://mirror.example.com/npm/\n@acme:registry=https://acme.example.com/\n"
        );
        let maven = "<settings><server><password>p</password></server><!-- <mirror><id>old</id></mirror> -->\n\
                     <mirror>\n<id>m</id><url>https://me:p@mirror.example.com/</url><mirrorOf>*</mirrorOf></mirror>";
        assert_eq!(
            maven_mirrors(maven),
            "<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>https://mirror.example.com/</url>\
             </mirror></mirrors></settings>\n"
        );
    }

    #[test]
    fn only_the_name_and_the_address_are_kept_of_gits_settings() {
        let config = "[url \"https://t@example.com/\"]\n\tinsteadOf = x\n[User]\n\tname = A B\n\tsigningkey = k\n\
                      \temail = a@example.com\n[author]\n\tname = C\n";
        assert_eq!(git_identity(config), "[User]\nname=A B\nemail=a@example.com\n");
    }
}
