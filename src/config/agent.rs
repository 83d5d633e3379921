//! The recipes in `agents/`, built into the binary, and what one of them asks of a sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::Serialize;

/// Each agent's name, and its recipe.
pub const RECIPES: [(&str, &str); 2] = [
    ("claude-code", include_str!("../../agents/claude-code.yaml")),
    ("codex", include_str!("../../agents/codex.yaml")),
];

/// The part of a recipe that is not a rule. Its rules have joined the policy's.
#[derive(Debug, Serialize)]
pub struct Agent {
    pub name: &'static str,
    pub key: Key,
    /// What to do about a saved login.
    pub login: String,
    pub variables: BTreeMap<String, String>,
    /// The text of each file that its home starts with, by its path there.
    pub files: BTreeMap<String, String>,
    pub avoid: Avoid,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// The text says where the key comes from, such as `the variable CODEX_API_KEY`.
    From(String),
    /// The variables that could have held it.
    Missing(Vec<String>),
}

/// Arguments with which the agent fails in a sandbox without saying so.
#[derive(Debug, Default, Serialize)]
pub struct Avoid {
    pub arguments: Vec<String>,
    pub because: String,
}

impl Avoid {
    /// The first that `command` has, alone or as the value in `NAME=VALUE`.
    pub fn found_in(&self, command: &[OsString]) -> Option<&str> {
        let words = command.iter().filter_map(|word| word.to_str()?.rsplit('=').next());
        let mut words = words.map(|word| word.trim_matches('"'));
        words.find_map(|word| self.arguments.iter().find(|argument| *argument == word)).map(String::as_str)
    }
}
