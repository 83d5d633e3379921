//! The list as a CycloneDX 1.6 document. Its components are the files that came whole and have a name.

use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::list::{Fetched, Packages};
use crate::wire::text::printable;

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Value,
    #[serde(serialize_with = "components")]
    components: &'a [Fetched],
}

impl Packages {
    /// `warnings` are about the input. The same log always gives the same document.
    pub fn cyclonedx(&self, warnings: &[String]) -> impl Serialize {
        let mut properties = vec![property("recording", json!(self.recording).as_str().unwrap_or_default())];
        properties.extend(self.left_out.iter().map(|line| property("left_out", line)));
        properties.extend(warnings.iter().map(|line| property("warning", line)));
        let tool = json!({"type": "application", "name": "outgate", "version": env!("CARGO_PKG_VERSION")});
        let mut metadata = json!({
            "tools": {"components": [tool]},
            "component": {"type": "application", "bom-ref": "run", "name": self.scope(), "description": self.headline()},
            "properties": properties,
        });
        if let Some(last) = self.last {
            metadata["timestamp"] = format!("{last:.0}").into();
        }
        let aggregate = if self.complete { "complete" } else { "incomplete" };
        let head = json!({
            "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": metadata,
            "compositions": [{"aggregate": aggregate, "assemblies": ["run"]}],
        });
        Document { head, components: &self.packages }
    }
}

/// A file that came from two hosts is one component. Each is built as it is written, to spare memory.
fn components<S: Serializer>(files: &[Fetched], serializer: S) -> Result<S::Ok, S::Error> {
    let same = files.chunk_by(|a, b| (&a.file.purl, &a.file.sha256) == (&b.file.purl, &b.file.sha256));
    serializer.collect_seq(same.zip(1..).filter_map(|(copies, number)| component(copies, number)))
}

fn component(copies: &[Fetched], number: u64) -> Option<Value> {
    let file = &copies.first()?.file;
    let purl = file.purl.as_deref()?;
    let (_, path) = purl.split(['?', '#']).next()?.split_once('/').unwrap_or_default();
    let (group, last) = path.rsplit_once('/').unwrap_or(("", path));
    let (name, version) = last.split_once('@').unwrap_or((last, ""));

    let mut properties: Vec<_> = copies.iter().map(|copy| property("host", &copy.file.host)).collect();
    properties.push(property("count", &copies.iter().map(|copy| copy.count).sum::<u64>().to_string()));
    let mut component = json!({
        "type": "library",
        "bom-ref": format!("file-{number}"),
        "name": decoded(name),
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": file.sha256}],
        "properties": properties,
    });
    for (key, part) in [("group", group), ("version", version)] {
        if !part.is_empty() {
            component[key] = decoded(part).into();
        }
    }
    Some(component)
}

/// A part whose escapes hide what a terminal obeys keeps them.
fn decoded(part: &str) -> String {
    let text = percent_decode_str(part).decode_utf8().ok().filter(|text| printable(text) == *text);
    text.map_or_else(|| part.to_owned(), String::from)
}

fn property(name: &str, value: &str) -> Value {
    json!({"name": format!("outgate:{name}"), "value": value})
}
