//! POSIX regexes and globs, which both tinyproxy and Squid use, as rules.

mod dialect;
mod narrow;
mod pattern;

pub use self::dialect::{Dialect, Syntax};
use self::dialect::{Flaw, Invalid, Parsed};
use self::narrow::{Narrowed, narrow};
use self::pattern::{Part, pruned};
use super::findings::{Findings, Kind};
use crate::config::Place;
use crate::policy::{Pattern, Rule, RuleError, address};

/// The longest pattern that is read, which bounds the parser's recursion.
pub const PATTERN_BYTES: usize = 511;

/// Translates the patterns on one line of a file.
pub struct Translator<'a> {
    pub syntax: Syntax,
    /// How notes name the dialect.
    pub dialect_name: &'static str,
    pub place: &'a Place,
    pub findings: &'a mut Findings,
}

pub struct Translated {
    pub rule: Rule,
    pub narrowed: bool,
}

/// Rules that match every name that `pattern` did, as a denial needs. `None` if that cannot be told.
pub fn widened(pattern: &[u8], syntax: Syntax) -> Option<Vec<Pattern>> {
    // The parser takes back-references and unknown escapes to match nothing, which only suits allowing.
    let is_doubtful =
        |pair: &[u8]| pair[0] == b'\\' && pair[1].is_ascii_alphanumeric() && !b"wWSbB".contains(&pair[1]);
    if pattern.windows(2).any(is_doubtful) {
        return None;
    }
    let Ok(parsed) = syntax.parse(pattern) else {
        // Outside brackets, what the parser refuses `regcomp` refuses too.
        return (!pattern.contains(&b'[')).then(Vec::new);
    };
    let mut patterns = Vec::new();
    for parts in pruned(parsed.branches) {
        let start = if parts.first() == Some(&Part::Start) { "" } else { "^.*" };
        let end = if parts.last() == Some(&Part::End) { "" } else { ".*$" };
        let whole = format!("{start}{}{end}", pattern::regex(&parts));
        let narrowed = narrow(parts);
        let exact = narrowed.rule.as_ref().filter(|_| !narrowed.is_loose());
        match Rule::parse(exact.unwrap_or(&whole), "".into()) {
            Ok((rule, _)) => patterns.push(rule.pattern),
            Err(RuleError::Dead(_)) => {}
            Err(_) => return None,
        }
    }
    Some(patterns)
}

impl Translator<'_> {
    /// Rules that match no name that `pattern` did not.
    pub fn rules(&mut self, pattern: &[u8]) -> Vec<Translated> {
        let shown = shown(pattern);
        let syntax @ Syntax { dialect, .. } = self.syntax;
        let name = self.dialect_name;
        let advice = || advice(pattern, syntax, [dialect, Dialect::Extended, Dialect::Glob, Dialect::Basic]);
        let Parsed { branches, flaw } = match syntax.parse(pattern) {
            Ok(parsed) => parsed,
            Err(Invalid) => {
                self.note(Kind::Dead, format_args!("{shown} cannot be read as {name}{}", advice()));
                return Vec::new();
            }
        };
        let branches = pruned(branches);
        match flaw {
            Some(flaw @ Flaw::BackReference) => {
                self.note(Kind::NotCarriedOver, format_args!("{shown}: {flaw}"))
            }
            Some(flaw) if branches.is_empty() => {
                self.note(Kind::Dead, format_args!("{shown} matched no name as {name}: {flaw}{}", advice()));
            }
            Some(flaw) => {
                self.note(Kind::Dead, format_args!("a part of {shown} matched no name as {name}: {flaw}"))
            }
            None => {}
        }
        branches.into_iter().filter_map(|parts| self.rule(narrow(parts), pattern)).collect()
    }

    fn rule(&mut self, narrowed: Narrowed, pattern: &[u8]) -> Option<Translated> {
        let shown = shown(pattern);
        let Some(text) = &narrowed.rule else {
            self.note(
                Kind::Loose,
                format_args!("{shown} names no host, and was left out; to allow every name, add '^.+$'"),
            );
            return None;
        };
        let (rule, warnings) = match Rule::parse(text, "".into()) {
            Ok(parsed) => parsed,
            Err(RuleError::Dead(fix)) if !narrowed.is_loose() => {
                let meant = as_rule(pattern).or(fix.rule().map(String::from));
                self.note(Kind::Dead, format_args!("{shown} matched no host name{}", offer(meant)));
                return None;
            }
            Err(error) => {
                self.note(Kind::NotCarriedOver, format_args!("{shown} would become `{text}`, but {error}"));
                return None;
            }
        };
        if narrowed.is_loose() {
            let cause = match (narrowed.open_start || narrowed.open_end, narrowed.bare_dot) {
                (true, true) => "is not anchored and has an unescaped dot",
                (true, false) => "is not anchored",
                (false, _) => "has an unescaped dot, which matches any character",
            };
            let example =
                narrowed.example().map(|name| format!(", so {} also allowed `{name}`", self.findings.proxy));
            self.note(
                Kind::Loose,
                format_args!("{shown} {cause}{}; narrowed to `{text}`", example.unwrap_or_default()),
            );
        }
        for warning in warnings {
            self.note(Kind::Loose, format_args!("{shown} is kept as `{text}`, but {warning}"));
        }
        if matches!(rule.pattern, Pattern::Address(own) if address::classify(own).is_some()) {
            self.note(
                Kind::Changed,
                format_args!("{text} is not a public address, so it also needs an entry under `exceptions`"),
            );
        }
        Some(Translated { rule, narrowed: narrowed.is_loose() })
    }

    fn note(&mut self, kind: Kind, message: impl std::fmt::Display) {
        self.findings.note_at(kind, self.place, message);
    }
}

/// Offers the rule that a dead pattern was most likely meant as: its first clean reading in `dialects`.
pub fn advice<const N: usize>(pattern: &[u8], syntax: Syntax, dialects: [Dialect; N]) -> String {
    let lower_case = pattern.to_ascii_lowercase();
    let reading = |dialect| {
        let parsed =
            Syntax { dialect, ..syntax }.parse(&lower_case).ok().filter(|parsed| parsed.flaw.is_none())?;
        let rules = pruned(parsed.branches)
            .into_iter()
            .map(|parts| narrow(parts).rule)
            .collect::<Option<Vec<_>>>()?;
        let all_load = rules.iter().all(|rule| Rule::parse(rule, "".into()).is_ok());
        (all_load && !rules.is_empty()).then(|| rules.join("', '"))
    };
    offer(dialects.into_iter().find_map(reading).or_else(|| as_rule(pattern)))
}

/// The rule for a line that was written in another proxy's style, or copied from a browser's address bar.
pub fn as_rule(line: &[u8]) -> Option<String> {
    match Rule::parse(crate::wire::text::decode(line).as_ref(), "".into()) {
        Ok((rule, _)) => Some(rule.to_string()),
        Err(RuleError::Url(fix)) => fix.rule().map(String::from),
        Err(_) => None,
    }
}

/// The end of a note about a dead line.
pub fn offer(rules: Option<String>) -> String {
    match rules {
        Some(rules) => format!("; left out, so add '{rules}' if you want it"),
        None => "; left out".into(),
    }
}

/// A pasted URL may hold a secret.
pub fn shown(pattern: &[u8]) -> String {
    let text = String::from_utf8_lossy(pattern);
    if text.contains(['/', '@', '=']) || text.len() > 100 {
        "this pattern".into()
    } else {
        format!("`{text}`")
    }
}
