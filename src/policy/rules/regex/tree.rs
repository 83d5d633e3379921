//! A parsed regex, cut down to what it can mean for a name: lower case, and 39 characters.

use std::ops::Range;

use regex_syntax::ast::{self, AssertionKind, Ast, Flag, RepetitionKind, RepetitionRange};
use regex_syntax::hir::{self, HirKind};

use crate::policy::rules::key::Chars;
use crate::policy::rules::problem::{Fix, MAX_DEPTH, MAX_LENGTH, MAX_SIZE, RuleError};

/// A class this small is a list of names, not a wildcard.
const SMALL_CLASS: u32 = 4;

pub struct Tree<'a> {
    pub text: &'a str,
    pub root: Node,
    /// The offset of each `.` that is not repeated, and so was most likely meant as `\.`.
    pub bare_dots: Vec<usize>,
    /// The first literal character that no name holds.
    pub foreign: Option<char>,
    ast: Ast,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    Start,
    End,
    /// `\b` and its kin.
    Boundary,
    Char(char),
    Class(Chars),
    Repeat {
        min: u32,
        max: Option<u32>,
        node: Box<Node>,
    },
    Sequence(Vec<Node>),
    /// With no alternatives, it matches nothing.
    Either(Vec<Node>),
}

impl<'a> Tree<'a> {
    pub fn parse(text: &'a str) -> Result<Self, RuleError> {
        if text.len() > MAX_LENGTH {
            return Err(RuleError::TooLarge);
        }
        let parsed = ast::parse::ParserBuilder::new().nest_limit(MAX_DEPTH).build().parse(text);
        let ast = parsed.map_err(|error| match error.kind() {
            ast::ErrorKind::NestLimitExceeded(_) => RuleError::TooLarge,
            kind => syntax(kind, error.span()),
        })?;
        let mut reader = Reader { text, bare_dots: Vec::new(), foreign: None };
        let root = reader.node(&ast, false)?;
        if size(&ast) > MAX_SIZE {
            return Err(RuleError::TooLarge);
        }
        Ok(Self { text, root, bare_dots: reader.bare_dots, foreign: reader.foreign, ast })
    }

    /// Each outermost alternative, as its parts in order with their places in the text.
    pub fn alternatives(&self) -> Vec<Vec<(&Node, Range<usize>)>> {
        match (&self.ast, &self.root) {
            (Ast::Alternation(outer), Node::Either(nodes)) => {
                outer.asts.iter().zip(nodes).map(parts).collect()
            }
            whole => vec![parts(whole)],
        }
    }
}

impl Node {
    /// The characters of `[…]*` or `[…]+`.
    pub fn as_run(&self) -> Option<Chars> {
        match self {
            Self::Repeat { min: 0 | 1, max: None, node } => match **node {
                Self::Class(chars) => Some(chars),
                _ => None,
            },
            Self::Sequence(nodes) if nodes.len() == 1 => nodes.first()?.as_run(),
            _ => None,
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    bare_dots: Vec<usize>,
    foreign: Option<char>,
}

impl Reader<'_> {
    fn node(&mut self, ast: &Ast, repeated: bool) -> Result<Node, RuleError> {
        Ok(match ast {
            Ast::Empty(_) => Node::Sequence(Vec::new()),
            Ast::Flags(set) => check_flags(&set.flags).map(|()| Node::Sequence(Vec::new()))?,
            Ast::Literal(literal) => self.literal(literal)?,
            Ast::Dot(span) => {
                if !repeated {
                    self.bare_dots.push(span.start.offset);
                }
                Node::Class(Chars::ALL)
            }
            Ast::Assertion(assertion) => match assertion.kind {
                // A name has no line ends, so `(?m)` changes nothing.
                AssertionKind::StartLine | AssertionKind::StartText => Node::Start,
                AssertionKind::EndLine | AssertionKind::EndText => Node::End,
                _ => Node::Boundary,
            },
            Ast::ClassUnicode(_) | Ast::ClassPerl(_) | Ast::ClassBracketed(_) => self.class(ast)?,
            Ast::Repetition(repetition) => {
                let (min, max) = bounds(&repetition.op.kind);
                Node::Repeat { min, max, node: Box::new(self.node(&repetition.ast, true)?) }
            }
            Ast::Group(group) => {
                group.flags().map(check_flags).transpose()?;
                // The wrapper keeps a group's parts from being taken for the outermost ones.
                match self.node(&group.ast, repeated)? {
                    class @ Node::Class(_) => class,
                    other => Node::Sequence(vec![other]),
                }
            }
            Ast::Alternation(alternation) => Node::Either(self.nodes(&alternation.asts)?),
            Ast::Concat(concat) => Node::Sequence(self.nodes(&concat.asts)?),
        })
    }

    fn nodes(&mut self, asts: &[Ast]) -> Result<Vec<Node>, RuleError> {
        let mut nodes = Vec::with_capacity(asts.len());
        for ast in asts {
            nodes.push(self.node(ast, false)?);
        }
        Ok(nodes)
    }

    fn literal(&mut self, literal: &ast::Literal) -> Result<Node, RuleError> {
        if !literal.c.is_ascii() {
            return Err(syntax("names are matched in their ASCII `xn--` form", &literal.span));
        }
        let character = literal.c.to_ascii_lowercase();
        if Chars::ALL.contains(character as u8) {
            return Ok(Node::Char(character));
        }
        self.foreign.get_or_insert(character);
        Ok(Node::Either(Vec::new()))
    }

    /// Negation, ranges and case interact, so a class is left to the translator that compiling uses.
    fn class(&self, ast: &Ast) -> Result<Node, RuleError> {
        let mut translator = hir::translate::TranslatorBuilder::new()
            .case_insensitive(true)
            .unicode(false)
            .utf8(false)
            .build();
        let class =
            translator.translate(self.text, ast).map_err(|error| syntax(error.kind(), error.span()))?;
        let chars = Chars::matching(|byte| match class.kind() {
            HirKind::Literal(literal) => *literal.0 == [byte],
            HirKind::Class(hir::Class::Bytes(class)) => {
                class.iter().any(|range| (range.start()..=range.end()).contains(&byte))
            }
            _ => false,
        });
        Ok(match chars.len() {
            ..=SMALL_CLASS => Node::Either(chars.iter().map(Node::Char).collect()),
            _ => Node::Class(chars),
        })
    }
}

fn parts<'a>(alternative: (&Ast, &'a Node)) -> Vec<(&'a Node, Range<usize>)> {
    let place = |ast: &Ast| ast.span().start.offset..ast.span().end.offset;
    match alternative {
        (Ast::Concat(outer), Node::Sequence(nodes)) => {
            nodes.iter().zip(outer.asts.iter().map(place)).collect()
        }
        (ast, node) => vec![(node, place(ast))],
    }
}

/// Refuses the two flags that would make the compiled regex differ from its tree.
fn check_flags(flags: &ast::Flags) -> Result<(), RuleError> {
    if flags.flag_state(Flag::CaseInsensitive) == Some(false) {
        return Err(syntax("names have no case, so `i` cannot be turned off", &flags.span));
    }
    if flags.flag_state(Flag::Unicode) == Some(true) {
        return Err(syntax("names are ASCII, so `u` cannot be turned on", &flags.span));
    }
    Ok(())
}

fn bounds(kind: &RepetitionKind) -> (u32, Option<u32>) {
    match *kind {
        RepetitionKind::ZeroOrOne => (0, Some(1)),
        RepetitionKind::ZeroOrMore => (0, None),
        RepetitionKind::OneOrMore => (1, None),
        RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
        RepetitionKind::Range(RepetitionRange::AtLeast(min)) => (min, None),
        RepetitionKind::Range(RepetitionRange::Bounded(min, max)) => (min, Some(max)),
    }
}

fn size(ast: &Ast) -> u64 {
    let total = |asts: &[Ast]| asts.iter().map(size).fold(0, u64::saturating_add);
    match ast {
        Ast::Repetition(repetition) => {
            let (min, max) = bounds(&repetition.op.kind);
            size(&repetition.ast).saturating_mul(max.unwrap_or(min).max(1).into())
        }
        Ast::Group(group) => size(&group.ast),
        Ast::Alternation(alternation) => total(&alternation.asts),
        Ast::Concat(concat) => total(&concat.asts),
        _ => 1,
    }
}

fn syntax(cause: impl ToString, span: &ast::Span) -> RuleError {
    RuleError::Syntax { cause: cause.to_string(), column: span.start.column, fix: Fix::Unknown }
}
