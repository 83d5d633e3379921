//! Whatever mutation another parser finds at the root of a document, outgate has found too.
#![no_main]

use graphql_parser::query::{Definition, OperationDefinition, Selection, parse_query};

libfuzzer_sys::fuzz_target!(|document: &str| {
    let body = serde_json::json!({"query": document}).to_string();
    let Ok(found) = outgate::wire::graphql::mutations(body.as_bytes()) else { return };
    let Ok(parsed) = parse_query::<&str>(document) else { return };

    let mut open = Vec::from_iter(parsed.definitions.iter().filter_map(|definition| match definition {
        Definition::Operation(OperationDefinition::Mutation(mutation)) => Some(&mutation.selection_set),
        _ => None,
    }));
    let mut followed = Vec::new();
    while let Some(set) = open.pop() {
        for selection in &set.items {
            match selection {
                Selection::Field(field) => assert!(field.name == "__typename" || found.contains(field.name)),
                Selection::InlineFragment(fragment) => open.push(&fragment.selection_set),
                Selection::FragmentSpread(spread) if followed.contains(&spread.fragment_name) => {}
                Selection::FragmentSpread(spread) => {
                    followed.push(spread.fragment_name);
                    open.extend(parsed.definitions.iter().filter_map(|definition| match definition {
                        Definition::Fragment(fragment) if fragment.name == spread.fragment_name => {
                            Some(&fragment.selection_set)
                        }
                        _ => None,
                    }));
                }
            }
        }
    }
});
