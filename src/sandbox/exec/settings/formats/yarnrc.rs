//! Yarn 1's `.yarnrc`: a key and a value on each line, either of which may be in quotes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Format;
use crate::sandbox::exec::settings::sieve::Sieve;

#[derive(Default)]
pub struct Yarnrc(BTreeMap<String, String>);

impl Format for Yarnrc {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        let mut kept = BTreeMap::new();
        for line in text.lines().map(str::trim) {
            let Some((key, value)) = entry(line) else {
                sieve.check_unread([line]);
                continue;
            };
            // `--install.frozen-lockfile true` gives one command a flag.
            let name = key.strip_prefix("--").and_then(|flag| flag.rsplit('.').next()).unwrap_or(&key);
            if let Some(value) = sieve.value(name, &value) {
                kept.insert(sieve.text(&key), value);
            }
        }
        Some(Self(kept))
    }

    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    fn text(&self) -> String {
        let line = |(key, value): (&String, &String)| {
            let is_bare = value.parse::<bool>().is_ok() || value.parse::<u64>().is_ok();
            let value = if is_bare { value.clone() } else { Value::from(value.as_str()).to_string() };
            format!("{} {value}\n", Value::from(key.as_str()))
        };
        self.0.iter().map(line).collect()
    }
}

fn entry(line: &str) -> Option<(String, String)> {
    let (key, rest) = word(line)?;
    // Yarn reads the file as YAML if it is not in its own syntax, so a colon may follow the key.
    let (value, _) = word(rest.trim_start_matches(':').trim_start())?;
    Some((key.trim_end_matches(':').into(), value))
}

/// The first word, and what follows it.
fn word(text: &str) -> Option<(String, &str)> {
    if text.is_empty() || text.starts_with('#') {
        return None;
    }
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let word = strings.next()?.ok()?;
        return Some((word, &text[strings.byte_offset()..]));
    }
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    Some((word.trim_matches('\'').into(), rest))
}
