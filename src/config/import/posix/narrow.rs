//! Turns one alternative of a pattern into a rule.
//!
//! Each step adds an anchor, drops something optional or fixes a wildcard to one of its values. So
//! the rule can match nothing that the line did not.

use std::net::Ipv4Addr;

use super::pattern::{Part, regex};
use crate::wire::Name;

pub struct Narrowed {
    /// `None` if nothing is left, as of `.*`.
    pub rule: Option<String>,
    /// It matched in the middle of a label.
    pub open_start: bool,
    /// It had no end, and so matched whatever followed.
    pub open_end: bool,
    /// A `.` that was most likely meant as `\.` matched any character.
    pub bare_dot: bool,
}

const DOT: Part = Part::Char('.');

pub fn narrow(mut parts: Vec<Part>) -> Narrowed {
    let bare_dot = escape_dots(&mut parts);
    let open_end = close_end(&mut parts);
    let open_start = close_start(&mut parts);
    let says_something =
        parts.iter().any(|part| ![Part::Start, Part::End, DOT, label_start()].contains(part));
    Narrowed { rule: says_something.then(|| spell(&parts)), open_start, open_end, bare_dot }
}

impl Narrowed {
    pub fn is_loose(&self) -> bool {
        self.open_start || self.open_end || self.bare_dot
    }

    /// A name that the line matched and the rule does not, where the rule is a plain one.
    pub fn example(&self) -> Option<String> {
        let rule = self.rule.as_deref()?.replace("*.", "www.");
        let name = rule.trim_start_matches('.').parse::<Name>().ok()?;
        match (self.open_end, self.open_start) {
            (true, _) => Some(format!("{name}.evil.example")),
            (_, true) => Some(format!("evil{name}")),
            _ => None,
        }
    }
}

fn escape_dots(parts: &mut [Part]) -> bool {
    let escape = |part: &mut Part| match part {
        Part::Any => {
            *part = DOT;
            true
        }
        Part::Group(branches) => branches.iter_mut().fold(false, |found, parts| escape_dots(parts) | found),
        Part::Repeat { part, .. } if **part != Part::Any => escape_dots(std::slice::from_mut(part)),
        _ => false,
    };
    parts.iter_mut().map(escape).fold(false, |found, escaped| found | escaped)
}

fn close_end(parts: &mut Vec<Part>) -> bool {
    let mut open = !is_held(parts, Side::End);
    let anchored = parts.pop_if(|last| *last == Part::End).is_some();
    // `example\.com.*` ends nowhere, anchor or not. In `^example\..*$` the wildcard is the point.
    if let [] | [.., Part::Start | Part::Char('a'..='z' | '0'..='9')] =
        parts.strip_suffix(&[Part::run(0)]).unwrap_or(&[DOT])
    {
        parts.pop();
        open = true;
    }
    if open || anchored {
        parts.push(Part::End);
    }
    open
}

fn close_start(parts: &mut Vec<Part>) -> bool {
    if parts.starts_with(&[Part::Start, Part::run(0)]) || parts.starts_with(&[Part::Start, Part::run(1)]) {
        parts.remove(0);
    }
    let (replaced, start, open) = match parts.as_slice() {
        [first, DOT, ..] if [Part::run(0), Part::run(1)].contains(first) => (0, vec![Part::Start], false),
        [first, Part::Char('a'..='z' | '0'..='9'), ..] if *first == Part::run(0) => {
            (1, vec![label_start()], true)
        }
        [first, Part::Char('a'..='z' | '0'..='9'), ..] if *first == Part::run(1) => (1, vec![DOT], true),
        [first, ..] if [Part::run(0), Part::run(1)].contains(first) => (0, vec![Part::Start], false),
        [first, ..] if any_labels().contains(first) => (0, vec![Part::Start], true),
        parts if is_held(parts, Side::Start) => return false,
        // Such a line served the names below it too, and its users may rely on that.
        _ => (0, vec![label_start()], true),
    };
    parts.splice(..replaced, start);
    open
}

#[derive(Clone, Copy)]
enum Side {
    Start,
    End,
}

/// Whether every match begins at a label, or ends at the name's end.
fn is_held(parts: &[Part], side: Side) -> bool {
    match (side, parts) {
        (Side::Start, [Part::Start | DOT, ..]) | (Side::End, [.., Part::End]) => true,
        (Side::Start, [Part::Group(branches), ..]) | (Side::End, [.., Part::Group(branches)]) => {
            branches.iter().all(|parts| is_held(parts, side))
        }
        _ => false,
    }
}

/// A plain rule where one means the same, and a regex otherwise.
fn spell(parts: &[Part]) -> String {
    plain(parts).unwrap_or_else(|| regex(parts))
}

fn plain(parts: &[Part]) -> Option<String> {
    let (prefix, rest) = match parts.strip_suffix(&[Part::End])? {
        [DOT, rest @ ..] => ("*.", rest),
        [first, rest @ ..] if *first == label_start() => (".", rest),
        [Part::Start, run, DOT, rest @ ..] if [Part::run(0), Part::run(1)].contains(run) => ("*.", rest),
        [Part::Start, labels, rest @ ..] if any_labels().contains(labels) => (".", rest),
        [Part::Start, rest @ ..] => ("", rest),
        _ => return None,
    };
    let character = |part: &Part| if let Part::Char(character) = part { Some(*character) } else { None };
    let host = rest.iter().map(character).collect::<Option<String>>().filter(|host| !host.ends_with('.'))?;
    match host.parse::<Ipv4Addr>() {
        Ok(_) if prefix != "*." => Some(host),
        _ => host.parse::<Name>().ok().map(|name| format!("{prefix}{name}")),
    }
}

/// Builds `(^|\.)`, which matches the start of a label.
fn label_start() -> Part {
    Part::Group(vec![vec![Part::Start], vec![DOT]])
}

/// `(.*\.)?`, `(.+\.)?`, and the same with `*` for `?`.
fn any_labels() -> [Part; 4] {
    [(0, Some(1)), (1, Some(1)), (0, None), (1, None)].map(|(least, max)| Part::Repeat {
        part: Box::new(Part::Group(vec![vec![Part::run(least), DOT]])),
        min: 0,
        max,
    })
}
