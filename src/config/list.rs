//! List files: one rule on each line, with an optional comment.

use crate::policy::Mark;

/// A line of a list file that holds a rule.
pub struct Entry<'a> {
    pub line: usize,
    pub rule: &'a str,
    pub marks: Vec<Mark>,
    /// The comment, without its marks.
    pub note: &'a str,
}

/// Each mark as a list file spells it.
const MARKS: [(&str, Mark); 2] = [("upload", Mark::Upload), ("relay", Mark::Relay)];

/// The rules of a list file. No host holds a `#`, so the first one always starts a comment.
pub fn entries(file: &str) -> impl Iterator<Item = Entry<'_>> {
    file.lines().zip(1..).filter_map(|(text, line)| {
        let (rule, comment) = text.split_once('#').unwrap_or((text, ""));
        let rule = Some(rule.trim()).filter(|rule| !rule.is_empty())?;
        let (marks, note) = leading_marks(comment.trim()).unwrap_or((Vec::new(), comment));
        Some(Entry { line, rule, marks, note: note.trim() })
    })
}

/// Splits `[upload, relay] note`. Brackets that hold anything else are part of the comment.
fn leading_marks(comment: &str) -> Option<(Vec<Mark>, &str)> {
    let (words, note) = comment.strip_prefix('[')?.split_once(']')?;
    let mark = |word: &str| {
        MARKS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim())).map(|&(_, mark)| mark)
    };
    Some((words.split(',').map(mark).collect::<Option<_>>()?, note))
}
