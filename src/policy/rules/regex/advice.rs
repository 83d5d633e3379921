//! Corrects a faulty regex, and finds a name that shows the fault.
//!
//! Both are guessed and then checked: a correction is parsed and linted, and an example is run against the
//! rule and its correction. So a poor guess can leave advice out, but cannot make it false.

use std::net::Ipv4Addr;

use super::branch::{Branch, exact_name};
use super::compile;
use super::lint::{self, Side};
use super::tree::{Node, Tree};
use crate::policy::rules::key::Chars;
use crate::policy::rules::plain::salvage;
use crate::policy::{Advice, Fix, RuleError, RuleWarning};
use crate::wire::Name;

/// Text for the wildcards of an example, in the order tried.
const FILLERS: [&str; 4] = ["evil", "evil.example", "", "1"];

/// Branches that examples are drawn from.
const MAX_SAMPLES: usize = 64;
/// No host name is longer than this.
const MAX_NAME: usize = 253;

/// Gives advice for a regex that lacks an anchor or an escape.
pub fn for_loose(tree: &Tree) -> Advice {
    match corrected(tree) {
        Some(text) => Advice { admits: admitted_only_by(tree, &text), fix: Fix::Write(text) },
        None => Advice { admits: None, fix: Fix::Unknown },
    }
}

pub fn for_wildcard(tree: &Tree) -> RuleWarning {
    let is_numeric = |text: &String| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if samples(tree, "evil").iter().all(is_numeric) {
        return RuleWarning::Address(Fix::Unknown);
    }
    if let Some(text) = corrected(tree).filter(|text| is_narrow(text)) {
        return RuleWarning::WideWildcard(Advice {
            admits: admitted_only_by(tree, &text),
            fix: Fix::Write(text),
        });
    }
    let regex = compile(tree.text);
    let names = |fillers: &'static [&str]| {
        let texts = fillers.iter().flat_map(|filler| samples(tree, filler));
        texts
            .filter(|text| text.contains('.') && regex.is_match(text.as_bytes()))
            .filter_map(|text| exact_name(&text))
    };
    let meant = names(&["", "com"]).find(|name| !name.as_str().ends_with(".x"));
    RuleWarning::WideWildcard(Advice {
        admits: names(&FILLERS).find(|name| Some(name) != meant.as_ref()),
        fix: meant.map_or(Fix::Unknown, |name| Fix::Like(name.to_string())),
    })
}

/// Gives advice for a regex that matches no name. One that spells an address is harmless, and loads.
pub fn for_dead(tree: &Tree) -> Result<RuleWarning, RuleError> {
    let mut spelt = Branch::unfiltered(&tree.root).map(|branch| branch.split_tail().1);
    if let Some(address) = spelt.find(|text| text.parse::<Ipv4Addr>().is_ok()) {
        return Ok(RuleWarning::Address(Fix::Write(address)));
    }
    match (unescaped(tree.text), tree.text.rsplit_once("$:")) {
        (Fix::Unknown, Some((_, port))) if port.parse::<u16>().is_ok() => Err(RuleError::RegexPort),
        (fix, _) => Err(RuleError::Dead(fix)),
    }
}

/// Adds a fix where the text is a plain rule with some regex marks on it, such as `*\.example\.com$`.
pub fn for_syntax(text: &str, error: RuleError) -> RuleError {
    match error {
        RuleError::Syntax { cause, column, .. } => RuleError::Syntax { cause, column, fix: unescaped(text) },
        other => other,
    }
}

fn unescaped(text: &str) -> Fix {
    let text =
        text.replace("https?:", "https:").replace(r"\.", ".").replace(r"\/", "/").replace(['^', '$'], "");
    if text.split('/').next().is_some_and(|host| host.contains('?')) { Fix::Unknown } else { salvage(&text) }
}

/// Escapes the bare dots, then mends both ends of each outermost alternative.
fn corrected(tree: &Tree) -> Option<String> {
    let mut escaped = tree.text.to_owned();
    for &offset in tree.bare_dots.iter().rev() {
        escaped.insert(offset, '\\');
    }
    let escaped = Tree::parse(&escaped).ok()?;
    let mended: Vec<_> =
        escaped.alternatives().iter().filter_map(|parts| mend(escaped.text, parts)).collect();
    let text = mended.join("|");
    let result = Tree::parse(&text).ok()?;
    let loads = lint::is_anchored(&result.root) && !Branch::all(&result.root).is_empty();
    // A rule is trimmed when it is read, which would make it another than the one that was checked.
    (loads && text != tree.text && text.trim() == text).then(|| text.clone())
}

fn mend(text: &str, mut parts: &[(&Node, std::ops::Range<usize>)]) -> Option<String> {
    let is_anything = |node: &Node| node.as_run().is_some_and(|chars| chars.contains(b'.'));
    let mut start = "";
    if let [(Node::Start, _), rest @ ..] = parts {
        start = "^";
        parts = rest;
    }
    match parts {
        // `.*example\.com` stands for the domain and all below it.
        [(first, _), (Node::Char(next), _), ..] if is_anything(first) && next.is_ascii_alphanumeric() => {
            start = r"^(.*\.)?";
            parts = &parts[1..];
        }
        // `^*\.example\.com` is a glob between anchors, and is meant for every name below the domain.
        [(Node::Repeat { node, .. }, _), rest @ ..] if **node == Node::Start => {
            start = "^.+";
            parts = rest;
        }
        _ if !lint::is_held(parts.iter().map(|(node, _)| *node), Side::Start) => start = "^",
        _ => {}
    }
    if let [rest @ .., (Node::End, _)] = parts {
        parts = rest;
    }
    if let [.., (Node::Char('a'..='z' | '0'..='9'), _), (last, _)] = parts
        && is_anything(last)
    {
        parts = &parts[..parts.len() - 1];
    }
    let end = if lint::is_held(parts.iter().map(|(node, _)| *node), Side::End) { "" } else { "$" };
    let body = &text[parts.first()?.1.start..parts.last()?.1.end];
    (!body.is_empty()).then(|| format!("{start}{body}{end}"))
}

fn is_narrow(text: &str) -> bool {
    Tree::parse(text).is_ok_and(|tree| !Branch::all(&tree.root).iter().any(lint::reaches_outside))
}

/// A name that `tree` matches and its `correction` does not.
fn admitted_only_by(tree: &Tree, correction: &str) -> Option<Name> {
    let faulty = compile(tree.text);
    let sound = compile(correction);
    // Names near the intended ones make the clearest examples.
    let intended = samples(&Tree::parse(correction).ok()?, "www");
    let seeds = intended.into_iter().chain(FILLERS.into_iter().flat_map(|filler| samples(tree, filler)));
    let texts = seeds.flat_map(|seed| variations(&seed));
    texts
        .filter(|text| faulty.is_match(text.as_bytes()) && !sound.is_match(text.as_bytes()))
        .find_map(|text| exact_name(&text))
}

/// `seed`, and the names that a missing anchor or escape would let in beside it.
fn variations(seed: &str) -> Vec<String> {
    let seed = if seed.starts_with('.') { format!("www{seed}") } else { seed.to_owned() };
    let mut names = vec![format!("evil{seed}"), format!("{seed}.evil.example")];
    // A dot in front of the domain comes first: without it, the name is one that anybody can register.
    let dots: Vec<_> = seed.rmatch_indices('.').map(|(dot, _)| dot).collect();
    let dots = dots.iter().skip(1).chain(dots.first());
    names.extend(dots.map(|&dot| format!("{}x{}", &seed[..dot], &seed[dot + 1..])));
    names.extend(["evil.", "evil-", "evil_"].map(|prefix| format!("{prefix}{seed}")));
    names.extend([format!("{seed}evil.example"), format!("evil{seed}.evil.example"), seed]);
    names
}

/// Text for each branch, with `filler` in the wildcards that can hold it.
fn samples(tree: &Tree, filler: &str) -> Vec<String> {
    let sample = |branch: Branch| branch.parts.iter().map(|part| sample(part, filler)).collect();
    let samples = Branch::all(&tree.root).into_iter().take(MAX_SAMPLES).map(sample);
    samples.filter(|text: &String| text.len() <= MAX_NAME).collect()
}

fn sample(node: &Node, filler: &str) -> String {
    match node {
        Node::Start | Node::End | Node::Boundary => String::new(),
        Node::Char(character) => character.to_string(),
        Node::Class(chars) => chars.iter().take(1).collect(),
        Node::Repeat { min, max, node } => {
            let fits = |chars: Chars| {
                let length = filler.len() as u32;
                chars.spell(filler) && *min <= length && max.is_none_or(|max| length <= max)
            };
            match **node {
                Node::Class(chars) if fits(chars) => filler.to_owned(),
                _ => sample(node, filler).repeat((*min).max((!filler.is_empty()).into()) as usize),
            }
        }
        Node::Sequence(nodes) => nodes.iter().map(|node| sample(node, filler)).collect(),
        Node::Either(nodes) => nodes.first().map(|node| sample(node, filler)).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_holds_the_filler_only_where_it_fits() {
        let tree = Tree::parse("^[a-z]{2,4}-[a-z]{1,3}-[a-z]{5,}-[0-9]*$").unwrap();
        assert_eq!(samples(&tree, "evil"), ["evil-x-xxxxx-1"]);
        assert_eq!(samples(&tree, ""), ["xx-x-xxxxx-"]);
    }
}
