//! YAML as a tree in which every value knows its line.
//!
//! Scalars stay text. Each key decides how to read its own value, so YAML's guesses (`no` as a
//! boolean, `0443` as octal) never apply.

use std::collections::HashMap;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::bounds;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

/// Cheap to clone, so that an alias shares what it names.
#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing at all, `~` or `null`.
    Empty,
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Keys and values in the file's order, duplicates included.
    Map(Rc<[(Node, Node)]>),
}

#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

/// Parses a file of one document. A file with none is [`Value::Empty`].
pub fn parse(text: &str) -> Result<Node, SyntaxError> {
    check_punctuation(text)?;
    let mut tree =
        Tree { text, parser: Parser::new_from_str(text), anchors: HashMap::new(), size: Size::default() };
    let mut root = Node { line: 1, value: Value::Empty };
    loop {
        match tree.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), line) => match (tree.node(0)?, &root.value) {
                (None | Some(Node { value: Value::Empty, .. }), _) => {}
                (Some(document), Value::Empty) => root = document,
                (Some(_), _) => {
                    return Err(error(line, "a second YAML document starts here; merge it into the first"));
                }
            },
            _ => {}
        }
    }
}

impl Node {
    /// Levels of lists and mappings in it.
    fn height(&self) -> usize {
        let below = match &self.value {
            Value::Empty | Value::Text(_) => None,
            Value::List(items) => items.iter().map(Self::height).max(),
            Value::Map(entries) => entries.iter().map(|(key, value)| key.height().max(value.height())).max(),
        };
        below.map_or(0, |below| below + 1)
    }
}

struct Tree<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, Size)>,
    size: Size,
}

/// What the document would hold with every alias written out.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

impl<'a> Tree<'a> {
    /// The next node, or `None` at the end of a list or mapping.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, SyntaxError> {
        let (event, line) = self.next()?;
        if depth > bounds::DEPTH {
            return Err(too_deep(line));
        }
        let before = self.size;
        let (value, anchor, tag) = match event {
            Event::Alias(anchor) => return self.alias(anchor, line, depth).map(Some),
            Event::Scalar(text, style, anchor, tag) => {
                self.size.bytes += text.len();
                let empty =
                    style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (if empty { Value::Empty } else { Value::Text(text.into()) }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth + 1)?, anchor, tag),
            _ => return Ok(None),
        };
        if tag.as_deref().is_some_and(|tag| !Tag::is_yaml_core_schema(tag)) {
            return Err(error(
                line,
                "`!` starts a YAML tag, which a policy has no use for; to refuse a host, list it under `deny`",
            ));
        }
        self.grow(Size { nodes: 1, bytes: 0 }, line)?;
        let node = Node { line, value };
        if anchor != 0 {
            let size = Size { nodes: self.size.nodes - before.nodes, bytes: self.size.bytes - before.bytes };
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(Some(node))
    }

    fn list(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut items = Vec::new();
        while let Some(item) = self.node(depth)? {
            items.push(item);
        }
        Ok(Value::List(items.into()))
    }

    fn map(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut entries = Vec::new();
        while let Some(key) = self.node(depth)? {
            // The parser places a missing value at whatever follows it.
            let value = self.node(depth)?.filter(|value| !matches!(value.value, Value::Empty));
            let value = value.unwrap_or(Node { line: key.line, value: Value::Empty });
            entries.push((key, value));
        }
        Ok(Value::Map(entries.into()))
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Node, SyntaxError> {
        let (node, size) = self.anchors.get(&anchor).cloned().ok_or_else(|| {
            error(line, "this alias stands inside the value that it names; move it outside")
        })?;
        self.grow(size, line)?;
        if depth + node.height() > bounds::DEPTH {
            return Err(too_deep(line));
        }
        Ok(node)
    }

    fn grow(&mut self, by: Size, line: usize) -> Result<(), SyntaxError> {
        self.size = Size { nodes: self.size.nodes + by.nodes, bytes: self.size.bytes + by.bytes };
        if self.size.nodes <= bounds::NODES && self.size.bytes <= bounds::FILE_BYTES {
            return Ok(());
        }
        let nodes = bounds::NODES;
        let mebibytes = bounds::FILE_BYTES >> 20;
        Err(error(
            line,
            format!(
                "with its aliases written out, the file passes the limit of {nodes} values or {mebibytes} MiB here; \
                 use fewer aliases, or move rules to `allowlists`"
            ),
        ))
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), SyntaxError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(cause)) => Err(explain(&cause, self.text)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }
}

/// The parser reads to the end of a bracketed list or mapping before it gives the first item, so its
/// memory has to be bounded beforehand. Each token in brackets stands next to one of these marks.
fn check_punctuation(text: &str) -> Result<(), SyntaxError> {
    let mut marks = text.bytes().enumerate().filter(|(_, byte)| b"[]{},:?*&!'\"#".contains(byte));
    let Some((offset, _)) = marks.nth(bounds::PUNCTUATION) else { return Ok(()) };
    let limit = bounds::PUNCTUATION;
    Err(error(
        text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1,
        format!("the file passes the limit of {limit} punctuation marks here; move rules to `allowlists`"),
    ))
}

/// Adds the likely fix to the parser's words, which never quote more than one character.
fn explain(cause: &ScanError, text: &str) -> SyntaxError {
    let line = cause.marker().line().clamp(1, text.lines().count().max(1));
    let source = text.lines().nth(line - 1).unwrap_or_default();
    let info = cause.info();
    if info.contains("recursion limit") {
        return too_deep(line);
    }
    let fix = if info.contains("alias") || info.contains("unknown anchor") {
        "YAML reads a leading `*` as an alias, so put a wildcard rule in single quotes: '*.example.com'"
    } else if info.contains("escape") || info.contains("hexadecimal") {
        "a backslash is special in double quotes, so put a regex in single quotes: '^api\\.example\\.com$'"
    } else if info.contains("tab") || source.starts_with('\t') {
        "indent with spaces, not tabs"
    } else if source.starts_with("```") {
        "remove the Markdown fence around the policy"
    } else if text.lines().take(line).any(|line| line.trim_start().starts_with("//")) {
        "start a comment with `#`, not `//`"
    } else if info.contains("quoted scalar") {
        "close the quote that opens here"
    } else if source.contains("]:") {
        "put an IPv6 address in quotes: '[::1]:8888'"
    } else if source.contains(['^', '\\']) {
        "put a regex in single quotes: '^api\\.example\\.com$'"
    } else if info.contains("flow") || info.contains("bracket") {
        "check the commas and brackets here and on the lines above"
    } else {
        "check the indentation, and the space after each `:` and `-`, here and on the line above"
    };
    error(line, format!("this is not valid YAML ({info}); {fix}"))
}

fn too_deep(line: usize) -> SyntaxError {
    error(line, format!("values are nested deeper than the limit of {}; check the brackets", bounds::DEPTH))
}

fn error(line: usize, message: impl Into<String>) -> SyntaxError {
    SyntaxError { line, message: message.into() }
}
