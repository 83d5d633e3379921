//! Which mutations a GraphQL request could run.

use std::collections::{BTreeSet, HashMap};

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, Selection, SelectionSet};

use super::json::Json;

const MAX_DEPTH: usize = 100;
/// This is for all the documents of a request together.
const MAX_TOKENS: usize = 50_000;

/// Each completes "The GraphQL request …".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unjudgeable {
    #[error(
        "must be JSON with one `query`, and besides only `variables` and `operationName`, or a list of such"
    )]
    Envelope,
    #[error("has a document that is malformed or too large")]
    Document,
    #[error("has a subscription")]
    Subscription,
}

/// Of every operation in every document, since servers differ on which one `operationName` picks.
pub fn mutations(body: &[u8]) -> Result<BTreeSet<String>, Unjudgeable> {
    let batch = match Json::parse(body, usize::MAX).or(Err(Unjudgeable::Envelope))? {
        Json::List(batch) if !batch.is_empty() => batch,
        single => vec![single],
    };
    let mut names = BTreeSet::new();
    let mut tokens_left = MAX_TOKENS;
    for request in &batch {
        add_mutations(document_of(request)?, &mut tokens_left, &mut names)?;
    }
    Ok(names)
}

/// Any other key could name a stored document, which a server might run in place of this one.
fn document_of<'a>(request: &'a Json<'_>) -> Result<&'a str, Unjudgeable> {
    let Json::Object(fields) = request else { return Err(Unjudgeable::Envelope) };
    let mut others = fields.iter().filter(|(key, _)| !matches!(&**key, "variables" | "operationName"));
    match (others.next(), others.next()) {
        (Some((key, Json::Text(document))), None) if key == "query" => Ok(document),
        _ => Err(Unjudgeable::Envelope),
    }
}

fn add_mutations(
    document: &str,
    tokens_left: &mut usize,
    names: &mut BTreeSet<String>,
) -> Result<(), Unjudgeable> {
    // Parsers differ on which of these end a comment.
    let is_disputed = |character: char| {
        (character.is_control() && !"\t\n".contains(character)) || "\u{2028}\u{2029}".contains(character)
    };
    if document.split("\r\n").any(|line| line.contains(is_disputed)) {
        return Err(Unjudgeable::Document);
    }
    let tree = Parser::new(document).recursion_limit(MAX_DEPTH).token_limit(*tokens_left).parse();
    *tokens_left = tokens_left.saturating_sub(tree.token_limit().high);
    if tree.errors().len() > 0 {
        return Err(Unjudgeable::Document);
    }

    let (mut roots, mut fragments) =
        (Vec::<SelectionSet>::new(), HashMap::<String, Vec<SelectionSet>>::new());
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => match operation.operation_type() {
                Some(kind) if kind.mutation_token().is_some() => roots.extend(operation.selection_set()),
                Some(kind) if kind.query_token().is_none() => return Err(Unjudgeable::Subscription),
                _ => {}
            },
            Definition::FragmentDefinition(fragment) => {
                let name =
                    fragment.fragment_name().and_then(|name| name.name()).ok_or(Unjudgeable::Document)?;
                fragments.entry(name.text().into()).or_default().extend(fragment.selection_set());
            }
            _ => return Err(Unjudgeable::Document),
        }
    }
    while let Some(root) = roots.pop() {
        for selection in root.selections() {
            match selection {
                Selection::Field(field) => {
                    _ = names.insert(field.name().ok_or(Unjudgeable::Document)?.text().into())
                }
                Selection::InlineFragment(fragment) => roots.extend(fragment.selection_set()),
                // Each fragment is followed once, so a circle ends.
                Selection::FragmentSpread(spread) => {
                    let name =
                        spread.fragment_name().and_then(|name| name.name()).ok_or(Unjudgeable::Document)?;
                    roots.append(fragments.get_mut(name.text().as_str()).ok_or(Unjudgeable::Document)?);
                }
            }
        }
    }
    names.remove("__typename");
    Ok(())
}
