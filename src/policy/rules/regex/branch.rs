//! A regex with its alternatives multiplied out, so that each way through it can be read as a line.

use super::tree::Node;
use crate::policy::rules::key::{Chars, Key, Reach};
use crate::wire::Name;

/// Past this many branches, the remaining alternatives stay whole and count as wildcards.
const MAX_BRANCHES: usize = 512;

/// One way through a regex. Its parts are anchors, characters, and wildcards of any other kind.
pub struct Branch<'a> {
    pub parts: Vec<&'a Node>,
}

impl<'a> Branch<'a> {
    /// The branches of `root`, less those that plainly match no name.
    pub fn all(root: &'a Node) -> Vec<Self> {
        Self::unfiltered(root).filter(|branch| !branch.is_dead()).collect()
    }

    pub fn unfiltered(root: &'a Node) -> impl Iterator<Item = Self> {
        expand(root).into_iter().map(|mut parts| {
            parts.reverse();
            parts.dedup_by(|a, b| a == b && matches!(a, Node::Start | Node::End));
            Self { parts }
        })
    }

    /// The look-up that means exactly what this branch does, if there is one.
    pub fn key(&self) -> Option<Key> {
        let (head, tail) = self.split_tail();
        let below = |chars| Some((tail.strip_prefix('.')?, Reach::Below(chars)));
        // A name never starts with a dot, so before one `*` and `+` mean the same.
        let (domain, reach) = match head {
            _ if self.parts.last() != Some(&&Node::End) => None,
            [Node::Start] => Some((tail.as_str(), Reach::Itself)),
            [Node::Start, run] => below(run.as_run()?),
            [] => below(Chars::ALL),
            _ => None,
        }?;
        Some(Key { domain: exact_name(domain)?, reach })
    }

    /// The stretches of plain text, which every name of this branch holds.
    pub fn clues(&self) -> Vec<String> {
        let stretches = self.parts.split(|part| !matches!(part, Node::Char(_)));
        stretches.filter(|stretch| !stretch.is_empty()).map(spell).collect()
    }

    /// Splits off the plain text at the end, and drops the final anchor.
    pub fn split_tail(&self) -> (&[&'a Node], String) {
        let parts = self.parts.strip_suffix(&[&Node::End]).unwrap_or(&self.parts);
        let length = parts.iter().rev().take_while(|part| matches!(part, Node::Char(_))).count();
        let (head, tail) = parts.split_at(parts.len() - length);
        (head, spell(tail))
    }

    fn is_dead(&self) -> bool {
        let impossible = |pair: &[&Node]| {
            matches!(
                pair,
                [Node::Char(_), Node::Start]
                    | [Node::End, Node::Char(_)]
                    | [Node::Start | Node::Char('.'), Node::End | Node::Char('.')]
            )
        };
        let (head, tail) = self.split_tail();
        let is_whole = head == [&Node::Start] && self.parts.last() == Some(&&Node::End);
        self.parts.windows(2).any(impossible) || (is_whole && exact_name(&tail).is_none())
    }
}

/// Parses a name without dropping a final dot, which a regex would look for in vain.
pub fn exact_name(text: &str) -> Option<Name> {
    text.parse().ok().filter(|_| !text.ends_with('.'))
}

fn spell(parts: &[&Node]) -> String {
    parts
        .iter()
        .filter_map(|part| if let Node::Char(character) = part { Some(character) } else { None })
        .collect()
}

/// Each branch's parts, last first: working from the end spends [`MAX_BRANCHES`] on the domain.
fn expand(node: &Node) -> Vec<Vec<&Node>> {
    let branches: Vec<_> = match node {
        Node::Sequence(nodes) => nodes.iter().rev().fold(vec![Vec::with_capacity(nodes.len())], extend),
        Node::Either(nodes) => nodes.iter().flat_map(expand).take(MAX_BRANCHES + 1).collect(),
        Node::Repeat { min: 0, max: Some(1), node } => [Vec::new()].into_iter().chain(expand(node)).collect(),
        // The last round of a repeated group is written out, to show the dot in `([a-z]+\.)*`. The repeat
        // stays in front of it, so such a branch is never taken for a key.
        Node::Repeat { min, max: None | Some(1..), node: group } if matches!(**group, Node::Sequence(_)) => {
            let rounds = expand(group).into_iter().map(|last| [last, vec![node]].concat());
            (*min == 0).then(Vec::new).into_iter().chain(rounds).collect()
        }
        _ => vec![vec![node]],
    };
    if branches.len() > MAX_BRANCHES { vec![vec![node]] } else { branches }
}

fn extend<'a>(mut branches: Vec<Vec<&'a Node>>, node: &'a Node) -> Vec<Vec<&'a Node>> {
    if matches!(node, Node::Sequence(_) | Node::Either(_) | Node::Repeat { .. }) {
        let ways = expand(node);
        if ways.len() * branches.len() <= MAX_BRANCHES {
            let joined = |way: &Vec<&'a Node>, branch: &Vec<&'a Node>| [branch.as_slice(), way].concat();
            return ways.iter().flat_map(|way| branches.iter().map(|branch| joined(way, branch))).collect();
        }
    }
    branches.iter_mut().for_each(|branch| branch.push(node));
    branches
}

#[cfg(test)]
mod tests {
    use super::super::tree::Tree;
    use super::*;

    #[test]
    fn a_branch_has_a_key_only_if_it_runs_to_the_end_of_the_name() {
        let key = |text| Branch::all(&Tree::parse(text).unwrap().root)[0].key().map(|key| key.reach);
        assert_eq!((key(r"^a\.test$"), key(r"^a\.test")), (Some(Reach::Itself), None));
    }
}
