//! The API's routes, as `openapi.json` describes them. A request that it lacks is never carried out.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hyper::Method;
use serde::Deserialize;

pub const OPENAPI: &str = include_str!("openapi.json");

static DOCUMENT: LazyLock<Document> =
    LazyLock::new(|| serde_json::from_str(OPENAPI).expect("the tests read the description"));

#[derive(Deserialize)]
struct Document {
    paths: BTreeMap<String, BTreeMap<String, Operation>>,
}

#[derive(Deserialize)]
pub struct Operation {
    #[serde(rename = "operationId")]
    pub name: String,
    #[serde(default)]
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    r#in: String,
}

pub enum NoRoute {
    Path,
    /// The path takes only these methods.
    Method(Vec<String>),
}

/// Finds the operation for a request, and the segment of its path that is a parameter, if there is one.
pub fn find<'a>(method: &Method, path: &'a str) -> Result<(&'static Operation, &'a str), NoRoute> {
    let mut paths = DOCUMENT.paths.iter();
    let (methods, subject) = paths
        .find_map(|(template, methods)| Some((methods, subject(template, path)?)))
        .ok_or(NoRoute::Path)?;
    let others = || NoRoute::Method(methods.keys().map(|name| name.to_uppercase()).collect());
    Ok((methods.get(&method.as_str().to_lowercase()).ok_or_else(others)?, subject))
}

impl Operation {
    pub fn query_names(&self) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(|each| each.r#in == "query").map(|each| each.name.as_str())
    }
}

/// `None` if the path does not fit the template.
fn subject<'a>(template: &str, path: &'a str) -> Option<&'a str> {
    let Some((before, rest)) = template.split_once('{') else { return (template == path).then_some("") };
    let after = rest.split_once('}')?.1;
    path.strip_prefix(before)?.strip_suffix(after).filter(|subject| !subject.contains('/'))
}
