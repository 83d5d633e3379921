//! `.npmrc`, as npm's `ini` package reads it.

use super::{Format, is_comment};
use crate::sandbox::exec::settings::sieve::Sieve;

/// The key of a list's item ends in `[]`.
#[derive(Default)]
pub struct Npmrc(pub Vec<(String, String)>);

impl Format for Npmrc {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        let mut kept = Vec::new();
        for (key, value) in entries(text) {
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

/// What follows a heading belongs to that section, and npm has no setting in any.
pub fn entries(text: &str) -> Vec<(String, String)> {
    let lines = text.split(['\r', '\n']).take_while(|line| !is_heading(line));
    let entry = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        (decode(key), decode(value))
    };
    lines.filter(|line| !is_comment(line)).map(entry).filter(|(key, _)| !key.is_empty()).collect()
}

fn is_heading(line: &str) -> bool {
    line.starts_with('[') && line.trim_end().ends_with(']')
}

fn decode(text: &str) -> String {
    let text = text.trim();
    if let Some(inner) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return inner.into();
    }
    if text.starts_with('"') && text.ends_with('"') {
        return serde_json::from_str(text).unwrap_or_else(|_| text.into());
    }
    let mut decoded = String::new();
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next().filter(|letter| !";#".contains(*letter)) {
        let escaped = letters.next_if(|next| letter == '\\' && "\\;#".contains(*next));
        decoded.push(escaped.unwrap_or(letter));
    }
    decoded.trim().into()
}

fn encode(text: &str) -> String {
    let is_bare = !text.contains(['\r', '\n', ';', '#', '\\', '"', '\'']) && text.trim() == text;
    if is_bare { text.into() } else { serde_json::Value::from(text).to_string() }
}
