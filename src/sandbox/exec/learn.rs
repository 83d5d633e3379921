//! `--learn`: adding to a list the rules that a run turned out to need.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// A rule, and the comment for its line.
pub type Line = (String, Option<String>);

/// Makes the list if there is none, and checks that lines can be added, before a run is spent on it.
pub fn prepare(list: &Path) -> io::Result<()> {
    File::options().append(true).create(true).open(list)?;
    read(list).map(drop)
}

/// Adds the rules that the list lacks, and returns them. What it held stays as it is.
pub fn add(list: &Path, suggestions: Vec<Line>) -> io::Result<Vec<String>> {
    let (addition, rules) = addition(&read(list)?, suggestions);
    File::options().append(true).open(list)?.write_all(addition.as_bytes())?;
    Ok(rules)
}

fn read(list: &Path) -> io::Result<String> {
    let text = String::from_utf8(fs::read(list)?).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| io::Error::other("it is not UTF-8; save it as UTF-8, or name a new file"))
}

fn addition(text: &str, suggestions: Vec<Line>) -> (String, Vec<String>) {
    let listed = |rule: &str| {
        let mut rules =
            text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_whitespace().next());
        rules.any(|listed| listed.eq_ignore_ascii_case(rule))
    };
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let (mut lines, mut rules) = (String::new(), Vec::new());
    for (rule, comment) in suggestions.into_iter().filter(|(rule, _)| !listed(rule)) {
        lines += &comment
            .map_or_else(|| format!("{rule}{line_end}"), |comment| format!("{rule}  # {comment}{line_end}"));
        rules.push(rule);
    }
    if !lines.is_empty() && !text.is_empty() && !text.ends_with('\n') {
        lines.insert_str(0, line_end);
    }
    (lines, rules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_rules_are_added_and_each_gets_a_line_of_its_own() {
        let suggestions = || ["a.test", "b.test"].map(|rule| (rule.into(), None)).into();
        assert_eq!(addition("", suggestions()).0, "a.test\nb.test\n");
        assert_eq!(addition("\u{feff}A.test # old\r\n# b.test", suggestions()).0, "\r\nb.test\r\n");
        assert_eq!(addition("a.test\nb.test", suggestions()).0, "");
    }
}
