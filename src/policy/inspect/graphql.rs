//! An entry's `graphql`: any query, and only the mutations that it names.

use std::sync::Arc;

use serde_json::json;

use super::spec::{GraphqlSpec, Problems};
use crate::policy::Denial;
use crate::wire::graphql;
use crate::wire::path::{Path, Segment};

#[derive(Clone, Debug)]
pub struct GraphqlRules {
    pub source: Arc<str>,
    pub(super) mutations: Vec<String>,
    pub(super) paths: Vec<String>,
}

impl GraphqlRules {
    pub(super) fn new(GraphqlSpec { source, mutations, path }: GraphqlSpec, problems: &mut Problems) -> Self {
        let mutations = problems.parse_each("graphql.mutations", &mutations, |line| {
            is_mutation_name(&line.text)
                .then(|| line.text.clone())
                .ok_or("write a mutation's name alone, such as createPullRequest".into())
        });
        if path.as_deref().is_some_and(|path| !is_plain_path(path)) {
            problems.add(
                "graphql.path",
                "write the endpoint's path alone and as a client sends it, such as /v1/graphql",
            );
        }
        Self {
            source,
            mutations,
            paths: path.map_or(vec!["/graphql".into(), "/api/graphql".into()], |path| vec![path]),
        }
    }

    /// Errs towards yes: an odd spelling of the endpoint must not slip past these rules to a broad request rule.
    pub(super) fn concern(&self, path: &Path<'_>) -> bool {
        // Rails reads `name.json` as `name` with a format.
        let stem =
            |piece: &[u8]| piece.split(|&byte| byte == b'.').next().unwrap_or_default().to_ascii_lowercase();
        let stems = |path: &Path<'_>| -> Vec<_> {
            path.segments()
                .iter()
                .flat_map(Segment::pieces)
                .filter(|piece| !piece.is_empty())
                .map(stem)
                .collect()
        };
        let asked = stems(path);
        self.paths.iter().filter_map(|own| Path::parse(own).ok()).any(|own| asked.starts_with(&stems(&own)))
    }

    /// Web frameworks let a query string override a body's fields.
    pub(super) fn check_head(&self, method: &str, target: &str) -> Result<(), Denial> {
        match method == "POST" && self.paths.iter().any(|path| path == target) {
            true => Ok(()),
            false => Err(Self::in_own_form(Denial::request(
                "Send GraphQL by POST, to the endpoint's plain path, with no query string.",
            ))),
        }
    }

    /// Says whether the request changes anything.
    pub fn check_body(&self, body: &[u8]) -> Result<bool, Denial> {
        let asked =
            graphql::mutations(body).map_err(|why| Denial::request(format!("The GraphQL request {why}.")))?;
        match asked.iter().find(|name| !self.mutations.contains(name)) {
            Some(name) => Err(Denial::request(format!(
                "The mutation {name:.64} is not allowed. The operator can add it to `graphql.mutations`."
            ))
            .by_rule(&self.source)),
            None => Ok(!asked.is_empty()),
        }
    }

    /// After a status other than 200, gh shows `message`, and other clients look for `errors`.
    pub fn in_own_form(denial: Denial) -> Denial {
        denial.in_json(|message| json!({"message": message, "errors": [{"message": message}]}))
    }

    /// Whether these rules allow every request that the `earlier` ones did.
    pub(super) fn upholds(&self, earlier: Option<&Self>) -> bool {
        earlier.is_some_and(|earlier| earlier.mutations.iter().all(|name| self.mutations.contains(name)))
    }
}

/// A name starts with no digit (GraphQL §2.1.9).
fn is_mutation_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A request's target is compared with it byte for byte, and no target holds a space.
fn is_plain_path(path: &str) -> bool {
    Path::parse(path).is_ok() && !path.contains(['*', '?', ' '])
}
