//! The filter file, read byte for byte as tinyproxy reads it: a line that did nothing there, for
//! whatever small reason, must allow nothing here.

use std::collections::HashSet;

use crate::config::bounds;
use crate::config::import::draft::Imported;
use crate::config::import::findings::{Findings, Kind};
use crate::config::import::posix::{Dialect, PATTERN_BYTES, Syntax, Translated, Translator, advice};

/// tinyproxy reads this much of a line, and takes the rest for another.
const LINE_BYTES: usize = PATTERN_BYTES;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub fn translate(file: &[u8], syntax: Syntax, findings: &mut Findings) -> Vec<Imported> {
    if file.contains(&0) {
        findings.refuse(None, "this is UTF-16 or not text, which tinyproxy cannot read either; save it as UTF-8 with no byte order mark");
        return Vec::new();
    }
    let mut rules = Vec::new();
    let mut seen = HashSet::new();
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
            let message = format!(
                "tinyproxy took what follows the first {LINE_BYTES} bytes of this line for another pattern; \
                 split the line"
            );
            self.note(Kind::NotCarriedOver, message);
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
        let dialect_name = match self.syntax.dialect {
            Dialect::Basic => "a basic regex (`FilterType bre`, the default)",
            Dialect::Extended => "an extended regex (`FilterType ere`)",
            Dialect::Glob => "a glob (`FilterType fnmatch`)",
        };
        let place = &self.findings.file.at(self.number);
        let rules =
            Translator { syntax: self.syntax, dialect_name, place, findings: self.findings }.rules(pattern);
        let imported = |Translated { rule, narrowed }| {
            let comment =
                format!("{} filter line {}", if narrowed { "narrowed from" } else { "from" }, self.number);
            Imported { rule: rule.to_string(), ports: None, comment }
        };
        rules.into_iter().map(imported).collect()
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
