//! The programs, files and variables that decide where a user's package managers go.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use super::document::Kind;
use super::project::Project;
use crate::config::ledger::Ledger;
use crate::config::text;

/// These make a manager load code from the paths that they name.
const CODE_VARIABLES: [&str; 7] =
    ["NODE_OPTIONS", "NODE_PATH", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "LD_PRELOAD", "LD_LIBRARY_PATH"];

/// It has no `Debug`, since settings hold logins.
#[derive(Clone)]
pub struct Settings {
    pub kind: Kind,
    /// Each program that is installed, under its usual name.
    pub programs: Vec<(&'static str, PathBuf)>,
    /// Among the files of one syntax, a later one wins.
    pub files: Vec<SettingsFile>,
    /// These are all of the user's variables, since a file may refer to any.
    pub variables: BTreeMap<String, String>,
    pub search_path: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct SettingsFile {
    pub syntax: Syntax,
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Npm,
    Pnpm,
    Yarn,
    Pip,
    Uv,
    Cargo,
    Netrc,
    Apt,
}

impl Settings {
    /// Everything of the project's is passed over.
    pub fn read(kind: Kind) -> Self {
        let project = Project::here();
        let search_path = project.search_path();
        let find = |name: &str| {
            search_path
                .iter()
                .map(|folder| folder.join(name))
                .find(|program| program.is_file() && !project.holds(program))
        };
        let programs = programs(kind)
            .iter()
            .filter_map(|names| Some((names[0], names.iter().find_map(|name| find(name))?)));
        let mut settings = Self {
            kind,
            programs: programs.collect(),
            files: Vec::new(),
            variables: project.user_variables(),
            search_path,
        };
        // A pipe under one of these names would never end.
        let files = settings.paths().into_iter().filter(|(_, path)| path.is_file() && !project.holds(path));
        settings.files = files
            .filter_map(|(syntax, path)| Some(SettingsFile { syntax, text: text::read(&path).ok()?, path }))
            .collect();
        settings
    }

    /// Gives these settings without the places from which a manager could load what a sandbox has written.
    pub(super) fn guarded(&self, ledger: &Ledger) -> Self {
        let mut guarded = self.clone();
        let is_touched =
            |folder: &PathBuf| in_folder(folder).any(|program| ledger.may_have_written(&program));
        guarded.search_path.retain(|folder| !(ledger.was_ever_writable(folder) && is_touched(folder)));
        guarded.variables.retain(|name, value| {
            let mut paths =
                value.split([' ', ':', '=', '"']).map(Path::new).filter(|path| path.is_absolute());
            !(CODE_VARIABLES.contains(&name.as_str()) && paths.any(|path| ledger.was_ever_writable(path)))
        });
        guarded
    }

    /// npm reads its variables in any case.
    pub fn variable(&self, wanted: &str) -> Option<&str> {
        let mut named = self.variables.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
        named.next_back().map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    pub fn texts(&self, syntax: Syntax) -> impl Iterator<Item = &str> {
        self.files.iter().filter(move |file| file.syntax == syntax).map(|file| file.text.as_str())
    }

    /// Gives the variables that are settings of this kind.
    pub fn own_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let prefixes: &[&str] = match self.kind {
            Kind::Npm => &["NPM_CONFIG_", "YARN_"],
            Kind::Pypi => &["PIP_", "UV_"],
            Kind::Cargo => &["CARGO_REGISTR"],
            Kind::Apt => &["APT_CONFIG"],
        };
        let all = self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        all.filter(|(name, _)| prefixes.iter().any(|prefix| name.to_ascii_uppercase().starts_with(prefix)))
    }

    pub fn fingerprint(&self) -> String {
        let files: Vec<_> = self.files.iter().map(|file| (&file.path, &file.text)).collect();
        fingerprint(&format!("{:?}", (&self.programs, files, Vec::from_iter(self.own_variables()))))
    }

    pub fn cargo_home(&self) -> PathBuf {
        self.variable("CARGO_HOME").map_or_else(|| in_home(".cargo"), PathBuf::from)
    }

    fn paths(&self) -> Vec<(Syntax, PathBuf)> {
        let named = |variable, usual: PathBuf| self.variable(variable).map_or(usual, PathBuf::from);
        let config = named("XDG_CONFIG_HOME", in_home(".config"));
        match self.kind {
            Kind::Npm => vec![
                (Syntax::Npm, "/etc/npmrc".into()),
                (Syntax::Npm, named("NPM_CONFIG_GLOBALCONFIG", self.node_prefix().join("etc/npmrc"))),
                (Syntax::Npm, named("NPM_CONFIG_USERCONFIG", in_home(".npmrc"))),
                (Syntax::Pnpm, config.join("pnpm/rc")),
                (Syntax::Yarn, in_home(".yarnrc")),
                (Syntax::Yarn, in_home(".yarnrc.yml")),
            ],
            Kind::Pypi => vec![
                (Syntax::Pip, "/etc/xdg/pip/pip.conf".into()),
                (Syntax::Pip, "/etc/pip.conf".into()),
                (Syntax::Pip, in_home(".pip/pip.conf")),
                (Syntax::Pip, config.join("pip/pip.conf")),
                (Syntax::Pip, named("PIP_CONFIG_FILE", PathBuf::new())),
                (Syntax::Uv, "/etc/uv/uv.toml".into()),
                (Syntax::Uv, named("UV_CONFIG_FILE", config.join("uv/uv.toml"))),
                (Syntax::Netrc, named("NETRC", in_home(".netrc"))),
            ],
            Kind::Cargo => {
                let names = ["config.toml", "config", "credentials.toml", "credentials"];
                names.map(|name| (Syntax::Cargo, self.cargo_home().join(name))).into()
            }
            Kind::Apt => {
                let mut paths = vec![
                    (Syntax::Apt, "/etc/apt/sources.list".into()),
                    (Syntax::Netrc, "/etc/apt/auth.conf".into()),
                ];
                paths.push((Syntax::Apt, named("APT_CONFIG", PathBuf::new())));
                paths.extend(in_folder("/etc/apt/sources.list.d").map(|path| (Syntax::Apt, path)));
                paths.extend(in_folder("/etc/apt/auth.conf.d").map(|path| (Syntax::Netrc, path)));
                paths
            }
        }
    }

    fn node_prefix(&self) -> PathBuf {
        let node = self.search_path.iter().find_map(|folder| folder.join("node").canonicalize().ok());
        let of_node = node.as_deref().and_then(|node| node.ancestors().nth(2));
        self.variable("NPM_CONFIG_PREFIX").map(Path::new).or(of_node).map(PathBuf::from).unwrap_or_default()
    }
}

pub(super) fn fingerprint(text: &str) -> String {
    format!("{:.32}", hex::encode(digest(&SHA256, text.as_bytes())))
}

/// Gives the names of each program. The first program is the one that the kind is known by.
fn programs(kind: Kind) -> &'static [&'static [&'static str]] {
    match kind {
        Kind::Npm => &[&["npm"], &["yarn", "yarnpkg"]],
        Kind::Pypi => &[&["pip", "pip3"], &["uv"]],
        Kind::Cargo => &[&["cargo"]],
        Kind::Apt => &[&["apt-get"]],
    }
}

/// Without a home the path is relative, and so counts as the project's.
fn in_home(path: &str) -> PathBuf {
    env::home_dir().unwrap_or_default().join(path)
}

fn in_folder(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let mut paths: Vec<_> =
        folder.as_ref().read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}
