//! Java's properties, of which the `NAME=value` lines of Go's `env` file are a part.

use std::collections::BTreeMap;

use super::Format;
use crate::sandbox::exec::settings::sieve::Sieve;

#[derive(Default)]
pub struct Properties(BTreeMap<String, String>);

impl Format for Properties {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        let mut kept = BTreeMap::new();
        let mut lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
        while let Some(first) = lines.next() {
            if first.is_empty() || first.starts_with(['#', '!']) {
                sieve.check_unread([first]);
                continue;
            }
            let mut line = String::from(first);
            while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
                line.pop();
                line += lines.next().unwrap_or_default();
            }
            let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
            let rest = rest.trim_start();
            // Java writes `https\://`. Other escapes mean the same when they are written back.
            let value = rest
                .strip_prefix(['=', ':'])
                .unwrap_or(rest)
                .trim_start()
                .replace("\\:", ":")
                .replace("\\=", "=");
            if value.is_empty() && !line.contains(['=', ':']) {
                sieve.check_unread([key]);
            } else if let Some(value) = sieve.value(key, &value) {
                kept.insert(key.into(), value);
            }
        }
        Some(Self(kept))
    }

    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    fn text(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{key}={value}\n")).collect()
    }
}
