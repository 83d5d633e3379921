//! `.npmrc`, as npm's `ini` package reads it.

use super::Format;
use crate::config::ini::{is_comment, is_heading, npmrc_entries};
use crate::sandbox::exec::settings::sieve::Sieve;

/// The key of a list's item ends in `[]`.
#[derive(Default)]
pub struct Npmrc(pub Vec<(String, String)>);

impl Format for Npmrc {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        let mut kept = Vec::new();
        for (key, value) in npmrc_entries(text) {
            if let Some(value) = sieve.value(key.trim_end_matches("[]"), &value) {
                kept.push((sieve.text(&key), value));
            }
        }
        sieve.check_unread(text.split(['\r', '\n']).skip_while(|line| !is_heading(line)));
        sieve.check_unread(text.lines().filter(|line| is_comment(line)));
        Some(Self(kept))
    }

    fn merge(&mut self, later: Self) {
        let is_same = |one: &str, other: &str| one.trim_end_matches("[]") == other.trim_end_matches("[]");
        self.0.retain(|(key, _)| !later.0.iter().any(|(other, _)| is_same(key, other)));
        self.0.extend(later.0);
    }

    fn text(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{}={}\n", encode(key), encode(value))).collect()
    }
}

fn encode(text: &str) -> String {
    let is_bare = !text.contains(['\r', '\n', ';', '#', '\\', '"', '\'']) && text.trim() == text;
    if is_bare { text.into() } else { serde_json::Value::from(text).to_string() }
}
