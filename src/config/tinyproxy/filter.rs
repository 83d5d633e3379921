//! The filter file, read byte for byte as tinyproxy reads it: a line that did nothing there, for
//! whatever small reason, must allow nothing here.

use std::collections::HashSet;

use super::dialect::{Dialect, Flaw, Invalid, Parsed, Syntax};
use super::findings::{Findings, Kind};
use super::narrow::{Narrowed, narrow};
use super::pattern::pruned;
use crate::config::bounds;
use crate::policy::{Pattern, Rule, RuleError, address};

/// tinyproxy reads this much of a line, and takes the rest for another.
const LINE_BYTES: usize = 511;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Imported {
    pub rule: String,
    pub line: usize,
    pub narrowed: bool,
}

pub fn translate(file: &[u8], syntax: Syntax, findings: &mut Findings) -> Vec<Imported> {
    if file.contains(&0) {
        findings.refuse(None, "this is UTF-16 or not text, which tinyproxy cannot read either; save it as UTF-8 with no byte order mark");
        return Vec::new();
    }
    let (mut rules, mut seen) = (Vec::new(), HashSet::new());
    for (text, number) in file.split(|&byte| byte == b'\n').zip(1..) {
        let imported = FilterLine { number, syntax, findings }.translate(text);
        rules.extend(imported.into_iter().filter(|each| seen.insert(each.rule.clone())));
        if rules.len().max(findings.notes.len()) > bounds::IMPORTED_RULES {
            findings.refuse(
                number,
                format_args!(
                    "the filter passes the limit of {} rules here; import it in parts",
                    bounds::IMPORTED_RULES
                ),
            );
            break;
        }
    }
    rules
}

struct FilterLine<'a> {
    number: usize,
    syntax: Syntax,
    findings: &'a mut Findings,
}

impl FilterLine<'_> {
    fn translate(&mut self, text: &[u8]) -> Vec<Imported> {
        let (read, unread) = text.split_at(text.len().min(LINE_BYTES));
        let (pattern, rest) = split_pattern(read);
        if !unread.trim_ascii().is_empty() {
            self.note(Kind::NotCarriedOver, format_args!("tinyproxy took what follows the first {LINE_BYTES} bytes of this line for another pattern; split the line"));
            if rest.is_empty() {
                return Vec::new();
            }
        }
        // A lone carriage return ends no line for tinyproxy, so a comment goes on past it.
        let is_ignored = |part: &[u8]| !matches!(part.trim_ascii(), [] | [b'#', ..]);
        if rest.split(|&byte| byte == b'\r').any(is_ignored) {
            self.note(Kind::Dead, "tinyproxy ignored what follows the first space or carriage return; give each pattern a line of its own");
        }
        match pattern.strip_prefix(BYTE_ORDER_MARK) {
            Some([]) => {}
            Some(meant) => {
                let advice = advice(meant, self.syntax, [self.syntax.dialect]);
                self.note(
                    Kind::Dead,
                    format_args!(
                        "tinyproxy took the file's byte order mark for a part of this pattern{advice}"
                    ),
                );
            }
            None if pattern.is_empty() => {}
            None => return self.pattern(pattern),
        }
        Vec::new()
    }

    fn pattern(&mut self, pattern: &[u8]) -> Vec<Imported> {
        let (shown, syntax @ Syntax { dialect, .. }) = (shown(pattern), self.syntax);
        let advice = || advice(pattern, syntax, [dialect, Dialect::Extended, Dialect::Glob, Dialect::Basic]);
        let Parsed { branches, flaw } = match syntax.parse(pattern) {
            Ok(parsed) => parsed,
            Err(Invalid) => {
                self.note(Kind::Dead, format_args!("{shown} cannot be read as {dialect}{}", advice()));
                return Vec::new();
            }
        };
        let branches = pruned(branches);
        match flaw {
            Some(flaw @ Flaw::BackReference) => {
                self.note(Kind::NotCarriedOver, format_args!("{shown}: {flaw}"))
            }
            Some(flaw) if branches.is_empty() => {
                self.note(
                    Kind::Dead,
                    format_args!("{shown} matched no name as {dialect}: {flaw}{}", advice()),
                );
            }
            Some(flaw) => {
                self.note(Kind::Dead, format_args!("a part of {shown} matched no name as {dialect}: {flaw}"))
            }
            None => {}
        }
        branches.into_iter().filter_map(|parts| self.rule(narrow(parts), pattern)).collect()
    }

    fn rule(&mut self, narrowed: Narrowed, pattern: &[u8]) -> Option<Imported> {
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
                let meant = Rule::parse(&String::from_utf8_lossy(pattern), "".into()).ok();
                let meant = meant.map(|(rule, _)| rule.to_string()).or(fix.rule().map(String::from));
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
            let example = narrowed.example().map(|name| format!(", so tinyproxy also allowed `{name}`"));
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
        Some(Imported { rule: text.clone(), line: self.number, narrowed: narrowed.is_loose() })
    }

    fn note(&mut self, kind: Kind, message: impl std::fmt::Display) {
        self.findings.note(kind, self.number, message);
    }
}

/// A pattern ends at white space, or at a `#` with no backslash before it.
fn split_pattern(line: &[u8]) -> (&[u8], &[u8]) {
    let is_space = |byte: &u8| byte.is_ascii_whitespace() || *byte == 0x0b;
    let (_, line) = line.split_at(line.iter().take_while(|byte| is_space(byte)).count());
    let previous = std::iter::once(&b' ').chain(line);
    let end = line
        .iter()
        .zip(previous)
        .position(|(byte, before)| is_space(byte) || (*byte == b'#' && *before != b'\\'));
    line.split_at(end.unwrap_or(line.len()))
}

/// Offers the rule that a dead pattern was most likely meant as: its first clean reading in `dialects`.
fn advice<const N: usize>(pattern: &[u8], syntax: Syntax, dialects: [Dialect; N]) -> String {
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
    // A line may also have been copied from Squid, or from a browser's address bar.
    let as_rule = || match Rule::parse(&String::from_utf8_lossy(pattern), "".into()) {
        Ok((rule, _)) => Some(rule.to_string()),
        Err(RuleError::Url(fix)) => fix.rule().map(String::from),
        Err(_) => None,
    };
    offer(dialects.into_iter().find_map(reading).or_else(as_rule))
}

fn offer(rules: Option<String>) -> String {
    match rules {
        Some(rules) => format!("; left out, so add '{rules}' if you want it"),
        None => "; left out".into(),
    }
}

/// A pasted URL may hold a secret.
fn shown(pattern: &[u8]) -> String {
    let text = String::from_utf8_lossy(pattern);
    if text.contains(['/', '@', '=']) || text.len() > 100 {
        "this pattern".into()
    } else {
        format!("`{text}`")
    }
}
