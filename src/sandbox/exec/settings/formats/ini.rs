//! `pip.conf`, as Python's `configparser` reads it.

use std::collections::BTreeMap;

use super::Format;
use crate::config::ini::{PipEntry, is_comment, pip_entries};
use crate::sandbox::exec::settings::sieve::Sieve;

/// The values, by section and key.
#[derive(Default)]
pub struct Ini(BTreeMap<String, BTreeMap<String, String>>);

impl Format for Ini {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        let mut kept = Self::default();
        for PipEntry { section, key, value, .. } in pip_entries(text)? {
            if let Some(value) = sieve.value(&key, value.trim()) {
                kept.0.entry(section.into()).or_default().insert(key, value);
            }
        }
        sieve.check_unread(text.lines().filter(|line| is_comment(line)));
        Some(kept)
    }

    fn merge(&mut self, later: Self) {
        for (section, values) in later.0 {
            self.0.entry(section).or_default().extend(values);
        }
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (section, values) in &self.0 {
            text += &format!("[{section}]\n");
            for (key, value) in values {
                text += &format!("{key} = {}\n", value.replace('\n', "\n    "));
            }
        }
        text
    }
}
