//! The lists in `allowlists/`, built into the binary.

pub mod downloads;
pub mod tokens;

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
    /// This is the preset that the rule comes from, which in a bundle is not the bundle.
    pub part: &'static str,
}

/// No preset has this name. The message says what to do instead.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownPreset(String);

macro_rules! presets {
    ($($name:literal),* $(,)?) => {
        &[$(Preset { name: $name, text: include_str!(concat!("../../../allowlists/", $name, ".txt")) }),*]
    };
}

pub const ALL: &[Preset] = presets![
    "alpine",
    "analysis",
    "anthropic",
    "apt",
    "cargo",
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
    "npm",
    "nuget",
    "nvd",
    "openai",
    "osv",
    "packagist",
    "pypi",
    "rubygems",
    "rustup",
    "ubuntu",
    "ubuntu-ppa",
    "vertex",
];

/// Conda has no preset, since its channels are each user's own.
const CONDA: [&str; 5] = ["conda", "miniconda", "mamba", "micromamba", "pixi"];

/// Names that people try for a preset, which no spelling check would find.
const SYNONYMS: [(&str, &[&str]); 12] = [
    ("npm", &["npm", "node", "nodejs", "yarn", "pnpm", "bun", "javascript"]),
    ("pypi", &["pypi", "pip", "pip3", "pipx", "python", "uv", "poetry"]),
    ("cargo", &["cargo", "crates", "crate", "rust"]),
    ("apt", &["apt", "debian", "deb"]),
    ("packagist", &["composer", "php"]),
    ("maven", &["java"]),
    ("rubygems", &["gem"]),
    ("nuget", &["dotnet"]),
    ("go", &["golang"]),
    ("alpine", &["apk"]),
    ("huggingface", &["hf"]),
    ("codex", &["chatgpt"]),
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
        let parts: Vec<_> = self.headings().collect();
        let entry = |list::Entry { line, rule, marks, note }| {
            let source = format!("preset:{}:{line}", self.name).into();
            let (rule, _) = Rule::parse(rule, source).expect("the tests load every preset");
            let part = parts.iter().rfind(|(start, _)| *start < line).map_or(self.name, |(_, part)| part);
            Entry { rule: Rule { marks, ..rule }, note, part }
        };
        list::entries(self.text).map(entry).collect()
    }

    /// Whether it only gathers the rules of other presets.
    pub fn is_bundle(&self) -> bool {
        self.headings().next().is_some()
    }

    /// Gives its own name, and those of the presets that it gathers.
    pub fn parts(&self) -> impl Iterator<Item = &'static str> {
        self.headings().map(|(_, part)| part).chain([self.name])
    }

    fn headings(&self) -> impl Iterator<Item = (usize, &'static str)> {
        (1..)
            .zip(self.text.lines())
            .filter_map(|(number, line)| Some((number, line.strip_prefix("# From ")?)))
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
        let has_any = |words: &[&str]| name.split(['.', '-', '_']).any(|word| words.contains(&word));
        if has_any(&CONDA) {
            return Self(format!(
                "there is no preset for {shown}. To add the hosts of your channels, run one install that you trust as \
                 `outgate exec --learn allow.txt -- conda create -p ./env PACKAGE`, then use `--allowlist allow.txt` \
                 or `allowlists: [allow.txt]`"
            ));
        }
        let synonym = SYNONYMS.iter().find(|(_, words)| has_any(words)).map(|&(preset, _)| preset);
        Self(match synonym.or_else(|| closest(name, ALL.iter().map(|preset| preset.name))) {
            Some(preset) => format!("unknown preset {shown}; did you mean `{preset}`?"),
            None => format!("unknown preset {shown}; `outgate presets` lists them"),
        })
    }
}
