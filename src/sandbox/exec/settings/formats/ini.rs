//! `pip.conf`, as Python's `configparser` reads it.

use std::collections::BTreeMap;

use super::{Format, is_comment};
use crate::sandbox::exec::settings::sieve::Sieve;

/// The values, by section and key.
#[derive(Default)]
pub struct Ini(BTreeMap<String, BTreeMap<String, String>>);

impl Format for Ini {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        let mut kept = Self::default();
        for Entry { section, key, value, .. } in entries(text)? {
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

struct Entry<'a> {
    section: &'a str,
    key: String,
    value: String,
    indent: usize,
}

fn entries(text: &str) -> Option<Vec<Entry<'_>>> {
    let mut entries: Vec<Entry<'_>> = Vec::new();
    let mut section = None;
    for line in text.split(['\r', '\n']).filter(|line| !line.trim().is_empty() && !is_comment(line)) {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if let Some(last) =
            entries.last_mut().filter(|last| Some(last.section) == section && indent > last.indent)
        {
            last.value += &format!("\n{line}");
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            section = Some(name);
        } else {
            let (key, value) = line.split_once(['=', ':'])?;
            let key = key.trim().trim_start_matches("--").to_lowercase().replace('_', "-");
            entries.push(Entry { section: section?, key, value: value.trim().into(), indent });
        }
    }
    Some(entries)
}
