//! Finds the regexes that match more, or less, than their writer meant.

use super::branch::Branch;
use super::tree::Node;
use crate::policy::rules::key::Chars;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Start,
    End,
}

/// Whether every match starts at the name's start or with a dot, and ends at the name's end.
pub fn is_anchored(root: &Node) -> bool {
    [Side::Start, Side::End].into_iter().all(|side| is_held([root].into_iter(), side))
}

/// Whether a sequence of nodes is anchored on one side.
pub fn is_held<'a>(nodes: impl DoubleEndedIterator<Item = &'a Node>, side: Side) -> bool {
    sequence_edge(nodes, side) == Edge::Held
}

/// Whether a stranger could register a name that the branch matches, where its writer named a domain.
pub fn reaches_outside(branch: &Branch) -> bool {
    let parts = branch.parts.iter().copied().filter(|part| **part != Node::Boundary).collect();
    let branch = Branch { parts };
    let (head, tail) = branch.split_tail();
    if matches!(head, [] | [Node::Start]) {
        return false;
    }
    let Some((glued, domain)) = tail.split_once('.') else {
        return true;
    };
    // `.*example\.com`, at any depth: the wildcard was meant to end at a dot.
    let crosses_labels = head.last().and_then(|part| part.as_run()).is_some_and(|chars| chars.contains(b'.'));
    if crosses_labels && glued.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return true;
    }
    // `^.+\.org$` says what it means, but `^example[0-9]+\.org$` only looks narrow.
    let looks_narrow = !glued.is_empty() || head.iter().any(|part| matches!(part, Node::Char(_)));
    looks_narrow && is_open_to_register(domain)
}

fn is_open_to_register(domain: &str) -> bool {
    psl::suffix(domain.as_bytes()).is_some_and(|suffix| {
        suffix.as_bytes() == domain.as_bytes() && suffix.typ() != Some(psl::Type::Private)
    })
}

/// What is met first on the way into a node from one side. Alternatives are as bad as their worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    /// There is always an anchor at this edge.
    Held,
    /// An anchor or nothing, so the next node decides.
    Undecided,
    /// A character with nothing to hold it.
    Loose,
}

fn edge(node: &Node, side: Side) -> Edge {
    match (node, side) {
        (Node::Start | Node::Char('.'), Side::Start) | (Node::End, Side::End) => Edge::Held,
        (Node::Start | Node::End | Node::Boundary, _) => Edge::Undecided,
        (Node::Char(_) | Node::Class(_), _) => Edge::Loose,
        // `.*\.example\.com$` admits no name that `\.example\.com$` does not.
        (Node::Repeat { .. }, Side::Start) if node.as_run() == Some(Chars::ALL) => Edge::Undecided,
        // This avoids `edge(…).max(Undecided)`, since Rust 1.95 (LLVM 22) miscompiles `max` around a tail
        // call.
        (Node::Repeat { min: 0, node, .. }, _) if edge(node, side) == Edge::Loose => Edge::Loose,
        (Node::Repeat { min: 0, .. }, _) => Edge::Undecided,
        (Node::Repeat { node, .. }, _) => edge(node, side),
        (Node::Sequence(nodes), _) => sequence_edge(nodes.iter(), side),
        (Node::Either(nodes), _) => nodes.iter().map(|node| edge(node, side)).max().unwrap_or(Edge::Held),
    }
}

fn sequence_edge<'a>(nodes: impl DoubleEndedIterator<Item = &'a Node>, side: Side) -> Edge {
    let mut edges = nodes.map(|node| edge(node, side)).filter(|edge| *edge != Edge::Undecided);
    let first = if side == Side::Start { edges.next() } else { edges.next_back() };
    first.unwrap_or(Edge::Undecided)
}
