//! The lists in `allowlists/`, built into the binary.

use super::diagnostic::{closest, quoted};
use super::list;
use crate::policy::Rule;

/// A built-in list file. Its first line describes it, and `Source:` and `Date:` lines follow.
pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
}

/// A rule of a preset, with what its comment says the host is for.
pub struct Entry {
    pub rule: Rule,
    pub note: &'static str,
}

/// No preset has this name. The message says what to do instead.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownPreset(String);

macro_rules! presets {
    ($($name:literal),* $(,)?) => {
        &[$(Preset { name: $name, text: include_str!(concat!("../../allowlists/", $name, ".txt")) }),*]
    };
}

pub const ALL: &[Preset] = presets![
    "alpine",
    "analysis",
    "anthropic",
    "claude-code",
    "claude-code-optional",
    "codex",
    "developer",
    "dockerhub",
    "gemini",
    "gemini-cli",
    "ghcr",
    "github",
    "github-packages",
    "gitlab",
    "gitlab-registry",
    "go",
    "gradle",
    "huggingface",
    "maven",
    "nuget",
    "nvd",
    "openai",
    "osv",
    "packagist",
    "rubygems",
    "rustup",
    "ubuntu",
    "ubuntu-ppa",
    "vertex",
];

/// Registries and their tools that have no preset on purpose, each with a command that would show its hosts.
const LEFT_OUT: [(&[&str], &str); 5] = [
    (&["npm", "node", "nodejs", "yarn", "pnpm", "bun", "javascript"], "npm ci"),
    (&["pypi", "pip", "pip3", "pipx", "python", "uv", "poetry"], "pip install -r requirements.txt"),
    (&["cargo", "crates", "crate", "rust"], "cargo fetch"),
    (&["debian", "apt", "apt-get", "deb"], "apt-get download PACKAGE"),
    (&["conda", "miniconda", "mamba", "micromamba", "pixi"], "conda create -p ./env PACKAGE"),
];

/// Names that people try for a preset, which no spelling check would find.
const SYNONYMS: [(&str, &str); 9] = [
    ("composer", "packagist"),
    ("php", "packagist"),
    ("java", "maven"),
    ("gem", "rubygems"),
    ("dotnet", "nuget"),
    ("golang", "go"),
    ("apk", "alpine"),
    ("hf", "huggingface"),
    ("chatgpt", "codex"),
];

/// The preset called `name`, in any case.
pub fn find(name: &str) -> Result<&'static Preset, UnknownPreset> {
    let name = name.trim().to_ascii_lowercase();
    ALL.iter().find(|preset| preset.name == name).ok_or_else(|| UnknownPreset::new(&name))
}

impl Preset {
    pub fn summary(&self) -> &'static str {
        self.header("").next().unwrap_or_default()
    }

    pub fn sources(&self) -> Vec<&'static str> {
        self.header("Source: ").collect()
    }

    /// When its hosts were collected.
    pub fn date(&self) -> &'static str {
        self.header("Date: ").next().unwrap_or_default()
    }

    /// Gives the preset's rules, with their marks.
    pub fn rules(&self) -> Vec<Rule> {
        self.entries().into_iter().map(|entry| entry.rule).collect()
    }

    pub fn entries(&self) -> Vec<Entry> {
        let entry = |list::Entry { line, rule, marks, note }| {
            let source = format!("preset:{}:{line}", self.name).into();
            let (rule, _) = Rule::parse(rule, source).expect("the tests load every preset");
            Entry { rule: Rule { marks, ..rule }, note }
        };
        list::entries(self.text).map(entry).collect()
    }

    /// Whether it only gathers the rules of other presets.
    pub fn is_bundle(&self) -> bool {
        self.text.contains("\n# From ")
    }

    fn header(&self, label: &'static str) -> impl Iterator<Item = &'static str> {
        self.text
            .lines()
            .map_while(|line| line.strip_prefix("# "))
            .filter_map(move |line| line.strip_prefix(label))
    }
}

impl UnknownPreset {
    fn new(name: &str) -> Self {
        let shown = quoted(name);
        if name.contains([',', ' ']) {
            return Self(format!(
                "{shown} reads as several presets; write a list, as [github, go], or repeat --preset"
            ));
        }
        let left_out =
            |(names, _): &&(&[&str], _)| name.split(['.', '-', '_']).any(|word| names.contains(&word));
        if let Some((_, command)) = LEFT_OUT.iter().find(left_out) {
            return Self(format!(
                "there is no preset for {shown}. To add the hosts of your registry or mirror, run one install that \
                 you trust as `outgate exec --learn allow.txt -- {command}`, then use `--allowlist allow.txt` \
                 or `allowlists: [allow.txt]`. For npm, pip, cargo and apt, `outgate init --registries` needs no project"
            ));
        }
        let synonym = SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map(|&(_, preset)| preset);
        Self(match synonym.or_else(|| closest(name, ALL.iter().map(|preset| preset.name))) {
            Some(preset) => format!("unknown preset {shown}; did you mean `{preset}`?"),
            None => format!("unknown preset {shown}; `outgate presets` lists them"),
        })
    }
}
