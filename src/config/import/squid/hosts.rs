//! Sets of hosts, and how they relate. Where a regex leaves that in doubt, each method says which way it errs.

use std::collections::HashSet;

use crate::config::Place;
use crate::policy::Pattern;
use crate::wire::{Host, Name};

#[derive(Clone, Default)]
pub struct Hosts {
    entries: Vec<Entry>,
    /// Each entry as a rule.
    written: HashSet<String>,
    regexes: Vec<Pattern>,
}

#[derive(Clone)]
pub struct Entry {
    pub pattern: Pattern,
    pub place: Place,
    pub narrowed: bool,
}

impl Hosts {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn has_regex(&self) -> bool {
        !self.regexes.is_empty()
    }

    /// Whether every host of `pattern` is in the set. In doubt it is not.
    pub fn covers(&self, pattern: &Pattern) -> bool {
        let has = |prefix: &str, domain: &str| self.written.contains(&format!("{prefix}{domain}"));
        let is_below = |name: &Name| {
            let mut parents = name.as_str().match_indices('.').map(|(dot, _)| &name.as_str()[dot + 1..]);
            has(".", name.as_str()) || parents.any(|parent| has(".", parent) || has("*.", parent))
        };
        let is_matched =
            |name: &Name| self.regexes.iter().any(|regex| regex.matches(&Host::Name(name.clone())));
        self.written.contains(&pattern.to_string())
            || match pattern {
                Pattern::Exact(name) => is_below(name) || is_matched(name),
                Pattern::Below(name) | Pattern::Domain(name) => is_below(name),
                Pattern::Address(_) | Pattern::Regex(_) => false,
            }
    }

    /// Whether `pattern` shares a host with an entry that it does not cover whole. In doubt it does.
    pub fn is_cut_by(&self, pattern: &Pattern) -> bool {
        match pattern {
            Pattern::Regex(_) => self.entries.iter().any(|entry| entry.pattern.is_wildcard()),
            _ => self.covers(pattern) || (pattern.is_wildcard() && self.has_regex()),
        }
    }

    /// Tells whether some host is in both sets. In doubt it says yes.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.entries.iter().any(|entry| other.covers(&entry.pattern))
            || other.entries.iter().any(|entry| self.is_cut_by(&entry.pattern))
    }

    /// The hosts that are surely in both.
    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = self.filtered(|pattern| other.covers(pattern));
        both.extend(other.filtered(|pattern| self.covers(pattern)).entries);
        both
    }

    pub fn filtered(&self, keep: impl Fn(&Pattern) -> bool) -> Self {
        self.entries.iter().filter(|entry| keep(&entry.pattern)).cloned().collect()
    }
}

impl Extend<Entry> for Hosts {
    fn extend<I: IntoIterator<Item = Entry>>(&mut self, entries: I) {
        for entry in entries {
            let is_regex = matches!(entry.pattern, Pattern::Regex(_));
            // A regex that only lists names is compared exactly once it is written as those names.
            if is_regex && !entry.pattern.is_wildcard() {
                let names = entry.pattern.names().into_iter().cloned().map(Pattern::Exact);
                self.extend(names.map(|pattern| Entry { pattern, ..entry.clone() }).collect::<Vec<_>>());
            } else if self.written.insert(entry.pattern.to_string()) {
                self.regexes.extend(is_regex.then(|| entry.pattern.clone()));
                self.entries.push(entry);
            }
        }
    }
}

impl FromIterator<Entry> for Hosts {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut hosts = Self::default();
        hosts.extend(entries);
        hosts
    }
}
