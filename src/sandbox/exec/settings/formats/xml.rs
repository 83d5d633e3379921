//! Maven's `settings.xml`.

use roxmltree::{Document, Node, ParsingOptions};

use super::Format;
use crate::sandbox::exec::settings::sieve::Sieve;

/// Maven's own elements go no deeper than half of this.
const MAX_DEPTH: usize = 16;

/// What stands inside `<settings>`.
#[derive(Default)]
pub struct Xml(String);

impl Format for Xml {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(text.trim_start(), options).ok()?;
        // The file that comes with Maven has examples of logins in its comments, so those cannot count.
        Some(Self(children(document.root_element(), "", 0, sieve)))
    }

    /// Maven reads one file of the user's.
    fn merge(&mut self, later: Self) {
        *self = later;
    }

    fn text(&self) -> String {
        format!("<settings>\n{}</settings>\n", self.0)
    }
}

fn children(parent: Node<'_, '_>, path: &str, depth: usize, sieve: &mut Sieve<'_>) -> String {
    let mut kept = String::new();
    for element in parent.children().filter(|node| node.is_element() && depth < MAX_DEPTH) {
        let name = element.tag_name().name();
        let path = if path.is_empty() { name.into() } else { format!("{path}.{name}") };
        let content = if element.children().any(|node| node.is_element()) {
            Some(children(element, &path, depth + 1, sieve)).filter(|inner| !inner.is_empty())
        } else {
            let text: String =
                element.children().filter(Node::is_text).filter_map(|node| node.text()).collect();
            sieve.value(&path, text.trim()).map(|value| value.replace('&', "&amp;").replace('<', "&lt;"))
        };
        if let Some(content) = content {
            kept += &format!("<{name}>{content}</{name}>\n");
        }
    }
    kept
}
