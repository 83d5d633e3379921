//! From the text of a regex to its keys and clues, or to what is wrong with it.

use super::branch::{self, Branch};
use super::tree::Tree;
use super::{Regex, advice, lint};
use crate::policy::rules::key::{Chars, Key, Reach};
use crate::policy::{RuleError, RuleWarning};

impl Regex {
    pub(in crate::policy::rules) fn parse(text: &str) -> Result<(Self, Vec<RuleWarning>), RuleError> {
        if let Some(keys) = common_form(text) {
            return Ok((Self::new(text, keys, Vec::new()), Vec::new()));
        }
        let tree = Tree::parse(text).map_err(|error| advice::for_syntax(text, error))?;
        let branches = Branch::all(&tree.root);
        let warnings = check(&tree, &branches)?;
        let mut keys = Vec::new();
        let mut clues = Vec::new();
        for branch in &branches {
            match branch.key() {
                Some(key) => keys.push(key),
                None => clues.push(branch.clues()),
            }
        }
        Ok((Self::new(text, keys, clues), warnings))
    }
}

fn check(tree: &Tree, branches: &[Branch]) -> Result<Vec<RuleWarning>, RuleError> {
    if branches.is_empty() {
        return advice::for_dead(tree).map(|warning| vec![warning]);
    }
    if !lint::is_anchored(&tree.root) {
        return Err(RuleError::Unanchored(advice::for_loose(tree)));
    }
    let mut warnings = Vec::new();
    // One correction mends both faults, so one warning is enough.
    if !tree.bare_dots.is_empty() {
        warnings.push(RuleWarning::UnescapedDot(advice::for_loose(tree)));
    } else if branches.iter().any(lint::reaches_outside) {
        warnings.push(advice::for_wildcard(tree));
    }
    warnings.extend(tree.foreign.map(RuleWarning::DeadPart));
    Ok(warnings)
}

/// Reads the forms that long lists are made of, several times as fast as the regex parser would.
fn common_form(text: &str) -> Option<Vec<Key>> {
    const BELOW: Reach = Reach::Below(Chars::ALL);
    const NO_UNDERSCORE: Reach = Reach::Below(Chars::of("abcdefghijklmnopqrstuvwxyz0123456789.-"));
    const FORMS: [(&str, &[Reach]); 7] = [
        (r"^[a-z0-9.-]+\.", &[NO_UNDERSCORE]),
        (r"^(.*\.)?", &[Reach::Itself, BELOW]),
        (r"(^|\.)", &[Reach::Itself, BELOW]),
        (r"^.+\.", &[BELOW]),
        (r"^.*\.", &[BELOW]),
        (r"\.", &[BELOW]),
        ("^", &[Reach::Itself]),
    ];
    let body = text.strip_suffix('$')?;
    let (escaped, reaches) =
        FORMS.iter().find_map(|(start, reaches)| Some((body.strip_prefix(start)?, reaches)))?;
    let mut name = String::with_capacity(escaped.len());
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        name.push(match character {
            '\\' => characters.next().filter(|escaped| *escaped == '.')?,
            '.' => return None,
            other => other,
        });
    }
    let domain = branch::exact_name(&name)?;
    Some(reaches.iter().map(|&reach| Key { domain: domain.clone(), reach }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_common_form_gives_the_keys_that_the_parser_would() {
        for start in [r"^[a-z0-9.-]+\.", r"^(.*\.)?", r"(^|\.)", r"^.+\.", r"^.*\.", r"\.", "^"] {
            let text = format!(r"{start}A-1\.test$");
            let tree = Tree::parse(&text).unwrap();
            let parsed: Vec<_> = Branch::all(&tree.root).iter().map(|branch| branch.key().unwrap()).collect();
            assert_eq!(common_form(&text), Some(parsed), "{text}");
        }
    }
}
